"""The run folder, and the one loop that submits, watches and retries."""
