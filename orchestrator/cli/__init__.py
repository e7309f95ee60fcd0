"""The commands. They are thin, and import late so that start-up stays quick."""
