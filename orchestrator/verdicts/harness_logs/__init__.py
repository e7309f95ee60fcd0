"""Judging the logs that TensorRT-LLM's own harness leaves."""
