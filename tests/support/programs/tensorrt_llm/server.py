"""`trtllm-serve`, as a worker or as the frontend. It has no --report_addr."""

import argparse
import http.client
import os
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from tensorrt_llm import has_traffic, misbehave, read_input, record


class Handler(BaseHTTPRequestHandler):
    health = 200

    def do_GET(self):
        self.send_response(self.health if self.path == "/health" else 404)
        self.end_headers()

    def log_message(self, *args):
        pass


def is_healthy(address):
    connection = http.client.HTTPConnection(address, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False


def await_traffic(name):
    while "STANDIN_FAULTS" in os.environ and not has_traffic():
        time.sleep(0.05)
    misbehave(name, "traffic", Handler=Handler)


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--config", "-c", required=True)
    for flag in ("--backend", "--host", "--port", "-t", "-r"):
        parser.add_argument(flag)
    args = parser.parse_args()
    name = f"{os.environ['STAGECTL_STEP']}.server"
    misbehave(name, "start")
    config = yaml.safe_load(Path(args.config).read_text())
    if args.model == "disaggregated":
        address = config["hostname"], config["port"]
        for worker in config["context_servers"]["urls"] + config["generation_servers"]["urls"]:
            while not is_healthy(worker):
                time.sleep(0.05)
    else:
        read_input(f"{args.model}/config.json")
        address = args.host, int(args.port)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    server = ThreadingHTTPServer(address, Handler)
    record(name, config=config, port=address[1])
    print("INFO:     Application startup complete.")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    threading.Thread(target=await_traffic, args=[name], daemon=True).start()
    signal.sigwait([signal.SIGTERM])
    misbehave(name, "stop")
    print("INFO:     Shutting down\nINFO:     Application shutdown complete.")


main()
