"""The first day at a site: writing a cluster profile from what Slurm says, and proving it with a job."""
