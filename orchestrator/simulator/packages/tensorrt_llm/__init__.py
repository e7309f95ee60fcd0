"""What `import tensorrt_llm` finds under the simulator's `python`."""

__version__ = "simulated"

print(f"[TensorRT-LLM] TensorRT LLM version: {__version__}", flush=True)
