"""Answers `/bot` comments on pull requests."""
