"""The one loop that submits, watches and retries."""
