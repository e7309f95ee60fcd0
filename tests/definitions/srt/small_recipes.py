"""Small recipes of any topology."""

import yaml

ONE_FRONTEND = {"enable_multiple_frontends": False}
COLOCATED = {
    "type": "vllm",
    "allow_prefill_decode_colocation": True,
    "allow_prefill_decode_colocation_across_nodes": True,
}


def role(nodes, workers, **keys):
    return {"nodes": nodes, "workers": workers, **keys}


def write(folder, benchmark=(), **keys):
    """A recipe. By default two prefill workers share a node, and two decode workers have two nodes each."""
    recipe = {
        "name": "job",
        "model": {"path": "/models/Tiny", "container": "", "precision": "fp8"},
        "resources": {"gpu_type": "gb300", "gpus_per_node": 4},
        "dynamo": {"install": False},
        "roles": {"prefill": role(1, 2), "decode": role(4, 2)},
        "benchmark": {"type": "sa-bench", "isl": 32, "osl": 16, "concurrencies": 2, **dict(benchmark)},
        **keys,
    }
    return folder.write("job.yaml", yaml.safe_dump(recipe))
