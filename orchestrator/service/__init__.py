"""What the commands do, on this machine or on a login node."""
