"""The one loop that submits, watches and retries.

- `loop` takes a run to its end, a step at a time.
- `tracker` follows one stage through its attempts. It reads their folders, and takes in the job's state.
- `dispatcher` decides when the scheduler is called. The state itself is read in `schedulers`, by `query`.
- `admission` holds the limits on jobs and GPUs, and `retries` says which stage gets another job.
- `results` turns attempts into the results of stages and of the run, which `recording` publishes.
- `pull_requests` gets a pull request's stage the further jobs that its gates need. `shared_base` has its
  merge base measured, and `side_jobs` gates it by what those jobs have left.
- `stopping` cancels jobs where the loop cannot: from another process, or without the run folder.
"""
