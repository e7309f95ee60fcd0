"""Reads the logs that TensorRT-LLM's own harness leaves, so that the same checks can judge them."""
