"""A pure function from a stage and a cluster to a plan."""
