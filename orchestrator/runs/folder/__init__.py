"""The run folder, which is the only state that a run has, and the index that finds it."""
