"""The command line of `trtllm-serve`."""

from argparse import ArgumentParser
from pathlib import Path

from . import frontend, worker
from .output import say
from .parameters import read_mapping, read_parameters
from .web import Server


def main(arguments: list[str]) -> None:
    say("trtllm-serve (simulated): no model is loaded and no GPU is used")
    parser = ArgumentParser("trtllm-serve", allow_abbrev=False)
    parser.add_argument("--report_addr", type=Path)
    if arguments[:1] == ["disaggregated"]:
        _frontend(parser, arguments[1:])
    else:
        _worker(parser, arguments)


def _frontend(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("-c", "--config", "--config_file", type=Path, required=True)
    parser.add_argument("-t", "--server_start_timeout", type=int, default=180)
    parser.add_argument("-r", "--request_timeout", type=int, default=180)
    options = parser.parse_args(arguments)
    config, parameters = read_mapping(options.config), read_parameters()
    server = Server(config.get("hostname", "localhost"), config.get("port", 8000), options.report_addr)
    frontend.run(server, config, parameters, options.server_start_timeout, options.request_timeout)


def _worker(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("model")
    parser.add_argument("--backend")
    parser.add_argument("--config", "--extra_llm_api_options", type=Path)
    parser.add_argument("--host", default="localhost")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--trust_remote_code", action="store_true")
    options = parser.parse_args(arguments)
    config, parameters = read_mapping(options.config) if options.config else {}, read_parameters()
    worker.run(Server(options.host, options.port, options.report_addr), options.host, config, parameters)
