"""The client. It reports STANDIN_RATE as its output rate, and waits while the file STANDIN_HOLD exists."""

import argparse
import http.client
import json
import os
import time
from pathlib import Path

from tensorrt_llm import misbehave, read_input, record

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("--host", "--result-dir", "--result-filename"):
    parser.add_argument(flag, required=True)
for flag, default in {"--port": None, "--num-prompts": None, "--random-output-len": 8192}.items():
    parser.add_argument(flag, type=int, default=default)
parser.add_argument("--dataset-path")
args, _ = parser.parse_known_args()
if args.dataset_path:
    read_input(args.dataset_path)

connection = http.client.HTTPConnection(args.host, args.port)
connection.request("GET", "/health")
assert connection.getresponse().status == 200
name = os.environ["STAGECTL_STEP"]
misbehave(name, "prepare", args=args)
if "STANDIN_QUIET" not in os.environ:
    print("Skipping initial test run. Starting main benchmark run...")
record(name)
Path(".traffic").touch()
misbehave(name, "traffic", args=args)
while (hold := os.environ.get("STANDIN_HOLD")) and Path(hold).exists():
    time.sleep(0.05)

read, generated = args.num_prompts * 131072, args.num_prompts * args.random_output_len
duration = generated / float(os.environ.get("STANDIN_RATE", 1550))
result = {
    "num_prompts": args.num_prompts,
    "completed": args.num_prompts,
    "duration": duration,
    "total_input_tokens": read,
    "total_output_tokens": generated,
    "request_throughput": args.num_prompts / duration,
    "output_throughput": generated / duration,
    "total_token_throughput": (read + generated) / duration,
}
misbehave(name, "result", result=result)
Path(args.result_dir, args.result_filename).write_text(json.dumps(result))
