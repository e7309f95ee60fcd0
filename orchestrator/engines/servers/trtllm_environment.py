"""The environment that TensorRT-LLM's own harness gives its servers.

All of it is a default: the `env` of a stage or a profile wins, and none of it enters a fingerprint.
"""

from __future__ import annotations

import dataclasses

from orchestrator.engines import arguments
from orchestrator.model.placement import WorkerPlacement
from orchestrator.model.plan import Program
from orchestrator.model.stage import Case, Frontend, Role

_AUTH_KEY = "internal_request_auth_key"

# Every rank runs this, so it starts no Python.
_FIND_PACKAGE = """\
# The package lies on PYTHONPATH, or where pip put its programs. Its libraries come first.
stagectl_program=$(command -v trtllm-llmapi-launch) IFS=:
for stagectl_folder in $PYTHONPATH "${stagectl_program%/bin/*}"/lib/python3*/*-packages; do
    [ -d "$stagectl_folder/tensorrt_llm" ] || continue
    export STAGECTL_TRTLLM="$stagectl_folder/tensorrt_llm"
    case :$LD_LIBRARY_PATH: in *:"$STAGECTL_TRTLLM/libs":*) break ;; esac
    export LD_LIBRARY_PATH="$STAGECTL_TRTLLM/libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    break
done
unset IFS
"""
_OWN_HF_HOME = """\
# Jobs must not share a model's remote code while they write it. Downloads and the token stay where they were.
if [ -z "$HF_HOME" ]; then
    stagectl_folder=${XDG_CACHE_HOME:-$HOME/.cache}/huggingface
    export HF_HUB_CACHE="${HF_HUB_CACHE:-${HUGGINGFACE_HUB_CACHE:-$stagectl_folder/hub}}"
    export HF_TOKEN_PATH="${HF_TOKEN_PATH:-$stagectl_folder/token}" HF_HOME="$STAGECTL_HF_HOME"
fi
"""
_WITHOUT_INJECTED_TCP = """\
# A site sets this for MPI between hosts. NIXL then cannot register GPU memory.
[ "$UCX_TLS" != tcp ] || unset UCX_TLS
"""
_WITH_AUTH_KEY = f"""\
# The command gets a copy of its config with the run's key, if the build takes one.
[ -e "$STAGECTL_TRTLLM/serve/disagg_auth.py" ] || return 0
for word; do
    shift
    if [ "$word" = "$STAGECTL_CONFIG" ]; then
        word=$STAGECTL_STATE.yaml
        (umask 077; sed '1s/^{{/{{"{_AUTH_KEY}": "${{run.secret}}",/' "$STAGECTL_CONFIG" >"$word") || exit
    fi
    set -- "$@" "$word"
done
"""


def of_worker(case: Case, worker: WorkerPlacement, program: Program) -> Program:
    """The worker's program in that environment."""
    # A step's /tmp is its own only in a container. Elsewhere it is every user's.
    scratch = "/tmp" if case.image else "${case.dir}/state"
    env = {
        "PMIX_MCA_gds": "hash",  # through shared memory, Open MPI can lose the UCX addresses of other nodes
        "FLASHINFER_JIT_DIR": f"{scratch}/flashinfer_jit_cache_{worker.name}_${{env.STAGECTL_RANK}}",
        "STAGECTL_HF_HOME": f"{scratch}/hf_home",
        # Workers on one node would otherwise share the expert balancer's memory.
        "TRTLLM_EPLB_SHM_NAME": f"moe_shared_${{job.id}}_{worker.name}",
    }
    script = _FIND_PACKAGE + _OWN_HF_HOME
    if arguments.variable(case, worker.role, "UCX_TLS") is None:
        script += _WITHOUT_INJECTED_TCP
    return _with_prelude(dataclasses.replace(program, env={**env, **program.env}), worker.role, script)


def of_frontend(program: Program) -> Program:
    """The frontend's program in that environment."""
    return _with_prelude(program, "frontend", _FIND_PACKAGE)


def _with_prelude(program: Program, role: str, script: str) -> Program:
    name = f"config/{role}.env.sh"
    return dataclasses.replace(program, files={**program.files, name: script}, prelude=name)


def with_auth_key(case: Case, program: Program, config: str) -> Program:
    """The server with a key in its `config`, by which workers know the frontend's requests.

    Newer builds warn that they will insist on it, and older ones reject the setting. All servers must agree,
    so none gets a key where the stage gives one itself, or where they may run different builds.
    """
    owners: dict[str, Frontend | Role] = {"frontend": case.frontend, **case.roles}
    builds = {
        (arguments.variable(case, name, "PATH"), arguments.variable(case, name, "PYTHONPATH"))
        for name in owners
    }
    has_own_key = any(_AUTH_KEY in owner.config for owner in owners.values())
    if "agg" in case.roles or has_own_key or len(builds) > 1:
        return program
    name = "config/auth-key.sh"
    env = {**program.env, "STAGECTL_CONFIG": config}
    files = {**program.files, name: _WITH_AUTH_KEY}
    return dataclasses.replace(program, env=env, files=files, before_command=name)
