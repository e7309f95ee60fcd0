"""The inference engines, one module each."""
