"""The code under test: its identity in git, and working copies of it. The user's repository is only read."""

from orchestrator.sources.checkout import check_out
from orchestrator.sources.repository import Repository, identify, named_only

__all__ = ["Repository", "check_out", "identify", "named_only"]
