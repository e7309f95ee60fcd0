"""The `stagectl` command: options and printing.

`--help` loads a command's module, and shell completion loads them all. So these modules import the rest of
stagectl late, inside the commands.
"""
