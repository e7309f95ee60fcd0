"""What `import vllm` finds under the simulator's `python`."""

__version__ = "simulated"
