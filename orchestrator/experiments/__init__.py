"""Attributing a regression: experiments between two arms, and hunts along a line of commits."""
