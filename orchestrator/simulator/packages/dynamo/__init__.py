"""Hides an installed Dynamo from the simulator's `python`."""
