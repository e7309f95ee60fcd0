"""Hunts: the search along first parents for the commits behind a loss."""
