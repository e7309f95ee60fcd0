"""Users' files to frozen, typed values: stages, cluster profiles, overlays and experiments.

`catalogue` finds the stages in a folder as drafts, and `selection` chooses and builds them. `srt/` and
`trtllm/` rewrite other harnesses' files as native documents, so `native/` checks and builds every stage.
"""
