"""The simulator's programs, started as a job starts them, from a copy of their folder."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection

from tests.support.command import until
from tests.support.needs import ROOT

SHARED = {
    "print_iter_log": True,
    "cache_transceiver_config": {"backend": "NIXL"},
    "speculative_config": {"decoding_type": "MTP", "num_nextn_predict_layers": 1},
}
CTX = SHARED | {
    "pipeline_parallel_size": 4,
    "max_batch_size": 1,
    "max_num_tokens": 131104,
    "kv_cache_config": {"free_gpu_memory_fraction": 0.3},
}
GEN = SHARED | {"tensor_parallel_size": 8, "enable_attention_dp": True, "max_batch_size": 16}
SMALL = SHARED | {"tensor_parallel_size": 2, "max_batch_size": 16}
CLIENT = "python -m tensorrt_llm.serve.scripts.benchmark_serving"


class Deployment:
    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(ROOT / "orchestrator" / "simulator", folder / "the simulator")
        (folder / "wrapper").write_text('echo $$ >"$STAGECTL_STEP.pid"; exec "$@"\n')
        self.parameters = {"speedup": 1e6, "load_s": 0, "input_tokens": 131072, "output_tokens": 8192}
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")} | {
            "PATH": f"{folder / 'the simulator' / 'bin'}:{os.environ['PATH']}",
            "STAGECTL_PYTHON": sys.executable,
            "TLLM_LOG_LEVEL": "INFO",
        }
        self.steps = {}

    def start(self, step, command, ranks=1, **env):
        for rank in range(ranks):
            own = {"STAGECTL_STEP": step, "SLURM_PROCID": str(rank), "SLURM_NTASKS": str(ranks)}
            with (self.folder / f"{step}-{rank}.log").open("w") as log:
                process = subprocess.Popen(
                    command,
                    cwd=self.folder,
                    env=self.env | {"STAGECTL_SIMULATOR": json.dumps(self.parameters)} | own | env,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            self.steps.setdefault(step, []).append(process)
        return process

    def worker(self, step, config, ranks=None, **env):
        (self.folder / f"{step}.yml").write_text(json.dumps(config))
        command = (
            "trtllm-llmapi-launch sh wrapper numactl -m 0,1 trtllm-serve MODEL --backend pytorch "
            f"--config {step}.yml --host 127.0.0.1 --port 0 --report_addr {step}.addr"
        )
        ranks = ranks or config.get("tensor_parallel_size", 1) * config.get("pipeline_parallel_size", 1)
        self.start(step, command.split(), ranks, **env)

    def frontend(self, start_s=600, request_s=600, **env):
        config = {"hostname": "127.0.0.1", "port": 0}
        for key, role in (("context_servers", "ctx"), ("generation_servers", "gen")):
            urls = [self.address(step) for step in self.steps if step.startswith(role)]
            config[key] = {"num_instances": len(urls), "urls": urls}
        (self.folder / "frontend.yml").write_text(json.dumps(config))
        command = f"sh wrapper trtllm-serve disaggregated -c frontend.yml -t {start_s} -r {request_s}"
        return self.start("frontend", [*command.split(), "--report_addr", "frontend.addr"], **env)

    def disaggregated(self, ctx=SMALL, gen=SMALL, **gen_env):
        self.worker("ctx0", ctx)
        self.worker("gen0", gen, **gen_env)
        self.frontend()
        self.ready("frontend")

    def client(self, requests, concurrency, *flags, server="frontend"):
        host, port = self.address(server).split(":")
        command = (
            f"{CLIENT} --model MODEL --tokenizer MODEL --num-prompts {requests} "
            f"--max-concurrency {concurrency} --percentile-metrics ttft,tpot,itl,e2el --ignore-eos "
            "--dataset-name trtllm_custom --dataset-path absent.json --backend openai --trust-remote-code "
            f"--host {host} --port {port} --save-result --result-filename result.json"
        )
        return self.start("client", [*command.split(), "--result-dir", str(self.folder), *flags])

    def result(self, client):
        assert client.wait(60) == 0, self.log("client")
        return json.loads((self.folder / "result.json").read_text())

    def benchmark(self, *args, **options):
        return self.result(self.client(*args, **options))

    def address(self, step):
        until((self.folder / f"{step}.addr").exists, what=f"the address of {step}")
        return (self.folder / f"{step}.addr").read_text().strip()

    def ask(self, step, path, body=None):
        """The status and text of the answer; None if the connection is refused."""
        with (
            suppress(ConnectionRefusedError),
            closing(HTTPConnection(self.address(step), timeout=30)) as link,
        ):
            link.request("POST" if body else "GET", path, body)
            response = link.getresponse()
            return response.status, response.read()
        return None, b""

    def health(self, step):
        return self.ask(step, "/health")[0]

    def ready(self, step):
        until(lambda: self.health(step) == 200, what=f"{step} to be ready")

    def log(self, step, rank=0):
        return (self.folder / f"{step}-{rank}.log").read_bytes().decode()

    def signal(self, step, number):
        """Signal the server alone."""
        os.kill(int((self.folder / f"{step}.pid").read_text()), number)

    def kill(self):
        for process in (process for ranks in self.steps.values() for process in ranks):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
