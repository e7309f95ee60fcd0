"""What `import dynamo.mocker` finds under the simulator's `python`."""

__version__ = "simulated"
