"""Reads logs and holds them against rules. Standard library only, since the supervisor uses it too."""
