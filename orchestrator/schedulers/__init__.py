"""Where a job runs: Slurm, through submitit, or this machine."""
