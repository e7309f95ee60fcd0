"""`bisect --narrow`: the fewest changes of a culprit whose taking back restores the speed."""
