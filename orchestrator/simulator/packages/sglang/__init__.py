"""What `import sglang` finds under the simulator's `python`."""

__version__ = "simulated"
