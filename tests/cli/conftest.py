from tests.runs.scene import here

__all__ = ["here"]
