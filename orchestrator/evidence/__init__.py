"""Rules against logs. Standard library only, so that the supervisor and the judge share it."""
