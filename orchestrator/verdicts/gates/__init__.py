"""Whether a valid measurement is fast enough."""
