"""The benchmark clients, one module each."""
