"""Runs a plan inside the allocation. Standard library only, and it knows no engine."""
