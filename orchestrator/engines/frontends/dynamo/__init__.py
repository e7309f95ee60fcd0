"""NVIDIA Dynamo: its frontend, the services through which that finds workers, and its workers."""
