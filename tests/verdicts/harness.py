"""Writes a folder of logs as TensorRT-LLM's harness leaves it after the reference stage."""

SELECTOR = "disagg_upload-e2e-gb300_deepseek-r1-fp4_128k8k_con256_ctx1_pp4_gen1_dep8_eplb0_mtp1_ccb-NIXL"
CONSENSUS = (
    "[TensorRT-LLM][INFO] Enable asynchronous context-transfer consensus version 1 for PP group of size 4; "
    "in-flight cancellation=disabled.\n"
)
STARTED = "INFO:     Started server process [7]\nINFO:     Application startup complete.\n"
STOPPED = "INFO:     Shutting down\nINFO:     Application shutdown complete.\n"
CLEAN_UP = (
    "slurmstepd: error: *** STEP 7.1 ON node1 CANCELLED AT 2026-08-04T19:08:13 ***\n"
    "srun: error: node1: tasks 0-3: Killed\n"
)
CLIENT, GEN_HTTP = f"{SELECTOR}/trtllm-benchmark.0.0.log", f"{SELECTOR}/trtllm-serve.GEN_0.0.log"
CTX, GEN = "ctx_server_0.log", "gen_server_0.log"


def table(succeeded=512, **changes):
    duration, read, generated = 5251.87, succeeded * 131072, succeeded * 8192
    rows = {
        "Total requests": 512,
        "Successful requests": succeeded,
        "Failed requests": 512 - succeeded,
        "Benchmark duration (s)": duration,
        "Total input tokens": read,
        "Total generated tokens": generated,
        "Request throughput (req/s)": f"{succeeded / duration:.2f}",
        "Output token throughput (tok/s)": f"{generated / duration:.2f}",
        "Total Token throughput (tok/s)": f"{(read + generated) / duration:.2f}",
        "P99 TTFT (ms)": "2500000.00",
        **changes,
    }
    body = "".join(f"{label + ':':<40} {value:<10}\n" for label, value in rows.items())
    return f"\rBenchmarking: 100%|##| 512/512\n{' Serving Benchmark Result ':=^50}\n{body}{'=' * 50}\n"


def write(folder, changes=None):
    """A change replaces a file's text, or with None leaves the file out."""
    files = {
        "job-output.log": "Total runtime: 6000 seconds\n",
        CTX: "\x1b[32mtllm_mpi_size: 4\x1b[0m\n" + CONSENSUS * 4 + CLEAN_UP,
        GEN: "tllm_mpi_size: 8\n" + CLEAN_UP,
        "disagg_server.log": "",
        **{
            f"{SELECTOR}/trtllm-serve.{r}.0.log": STARTED + STOPPED
            for r in ("CTX_0", "GEN_0", "DISAGG_SERVER")
        },
        CLIENT: table(),
    }
    for name, text in (files | (changes or {})).items():
        if text is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, newline="")
    return folder
