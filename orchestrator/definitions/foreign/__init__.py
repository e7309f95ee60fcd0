"""Readers of other tools' files. Each yields native documents, which the one builder then checks."""
