"""Stands in for an engine's programs. Standard library only: the folder is copied and run elsewhere."""
