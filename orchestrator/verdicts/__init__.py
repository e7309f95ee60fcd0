"""From what a job left to a result. Every decision is made here, and nothing here writes or asks anyone.

`judge` decides whether a case is valid, by running `checks/` on its `facts`. Those are read from a run folder
(`run_facts`) or from another harness's logs (`harness_logs/`). `causes/` says why a censored case failed, and
`gates/` holds the valid measurements against their references.
"""
