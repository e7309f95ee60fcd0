"""Small stages of any engine, frontend and client."""

import json

ROLES = {"disaggregated": {"ctx": {}, "gen": {}}, "aggregated": {"agg": {}}}
LOAD = {"concurrency": 2, "rounds": 2, "input_tokens": 32, "output_tokens": 16}


def write(folder, engine, frontend="engine", benchmark=(), **keys):
    """Without roles among the keys, it has one ctx and one gen worker."""
    stage = {
        "version": 1,
        "name": "small",
        "hardware": {"gpu": "GB300", "gpus_per_node": 1},
        "engine": engine,
        "model": "org/model",
        "frontend": {"kind": frontend} if isinstance(frontend, str) else frontend,
        "benchmark": {**LOAD, **dict(benchmark)},
        "gate": False,
        **({} if keys.keys() & {"ctx", "gen", "agg"} else ROLES["disaggregated"]),
        **keys,
    }
    path = folder / "stage.yaml"
    path.write_text(json.dumps(stage))
    return path


def log(run, name):
    [path] = run.rglob(f"logs/{name}.log")
    return path.read_text()
