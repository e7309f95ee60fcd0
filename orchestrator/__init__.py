"""The code behind the `stagectl` command. Every module is private: only the command is an interface."""

__version__ = "0.1.0"
