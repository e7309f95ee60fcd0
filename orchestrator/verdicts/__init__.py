"""From a run folder to a result: checks, causes and fixed gates."""
