"""TensorRT-LLM's workloads, test lists, waives and stage table."""
