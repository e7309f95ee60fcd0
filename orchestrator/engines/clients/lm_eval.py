"""EleutherAI's lm-eval, which scores the servers' answers to a task's questions."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterator

from orchestrator.engines import arguments
from orchestrator.engines.api import CLIENT_UNSET, NO_TIMEOUT, Address, Client, Provided
from orchestrator.engines.clients import lm_eval_results
from orchestrator.engines.objections import Refusal
from orchestrator.model.metrics import SCORE_METRICS
from orchestrator.model.plan import Program
from orchestrator.model.stage import Case, Load

_SENDING = "Requesting API"  # the title of its bar
_UNSET = (*CLIENT_UNSET, "TQDM_DISABLE")  # only the bar shows that it sends
_NOWHERE = "none://rehearsal"  # its HTTP libraries refuse this scheme, and so open no connection
# By flag, the setting that takes its place. With one of these, the result would not be the load's.
_OUR_FLAGS = {
    "tasks": "task",
    "model": "endpoint",
    "model-args": "model_args",
    "samples": "samples",
    "output-path": None,
    "predict-only": None,
    "use-cache": None,  # it would score the answers of an earlier run
}

_START_FILE = "config/lm-eval.sh"
_REHEARSAL_FILE = "config/lm-eval-rehearsal.sh"
# Takes the task or its file, and then lm-eval's arguments. lm-eval first reads all the thousands of task
# files that it ships, which takes most of its start. A file that defines one task needs none of them.
_START = """\
task=$1; shift
program=$(command -v lm_eval) || {
    python3 -c 'import lm_eval' 2>/dev/null || { echo "lm_eval is not installed"; exit 1; }
}
python=python3
[ -z "$program" ] || python=$(sed -n '1s|^#!\\(/[^ ]*/python[0-9.]*\\)$|\\1|p' "$program")
case $task in */*)
    cd "${task%/*}/" || exit
    group=$(sed -n 's/^group:[^A-Za-z0-9_]*\\([A-Za-z0-9_.+-]*\\).*/\\1/p' "$task")
    if [ -n "$group" ]; then # it finds a group only by its name
        set -- --include_path "${task%/*}/" "$@"
        task=$group
    elif [ -n "$python" ]; then
        exec "$python" -c 'import sys; del sys.path[0]
import functools, runpy
from lm_eval.tasks import TaskManager
TaskManager.__init__ = functools.partialmethod(TaskManager.__init__, include_defaults=False)
runpy.run_module("lm_eval", run_name="__main__")' --tasks "$task" "$@"
    fi
esac
[ -n "$program" ] || exec python3 -m lm_eval --tasks "$task" "$@"
exec "$program" --tasks "$task" "$@"
"""
# Takes the load's command, which has no server. It has found all that it needs once it tries to send.
_REHEARSAL = f"""\
said=$("$@" 2>&1) && exit
case $said in *"{_SENDING}"*"{_NOWHERE}"*) echo "lm-eval has all that its task needs"; exit 0 ;; esac
printf '%s\\n' "$said" | tail -n 200
cause=$(printf '%s\\n' "$said" | grep -E '^[A-Za-z_.]*(Error|Exception|Enabled)\\b|: error: ' | tail -n 1)
echo "stagectl: lm-eval cannot start: ${{cause:-$(printf '%s\\n' "$said" | tail -n 1)}}"
exit 1
"""
_SCORE_FILE = "config/lm-eval-score.sh"
# Takes the load's `score`, and a command that scores made-up answers. Only a result tells which scores a task
# has, since its own functions may give them. Where there is none, nothing is known against the score.
_SCORE = """\
score=$1; shift
folder=$(mktemp -d) || exit 0
"$@" --output_path "$folder/results.json" >/dev/null 2>&1
keys=$(sed -n 's/^ *"\\([^"]*,[^"]*\\)": -\\{0,1\\}[0-9].*/\\1/p' "$folder"/*.json)
rm -r "$folder"
[ -n "$keys" ] || exit 0
printf '%s\\n' "$keys" | sed 'p; y/,/\\n/' | grep -qxF -- "$score" && exit
keys=$(printf '%s\\n' "$keys" | grep -v _stderr, | sort -u | sed '$!s/$/ or/' | tr '\\n' ' ')
echo "stagectl: lm-eval cannot start: the task has no score '$score'; set benchmark.score to ${keys% }"
exit 1
"""


def _program(case: Case, load: Load, server: Address, folder: str) -> Program:
    output = {"limit": load.samples, "log_samples": True, "output_path": f"{folder}/{lm_eval_results.OUTPUT}"}
    command = (*_command(case, load, f"http://{server}"), *arguments.flags(output), *load.args)
    return Program(command, unset=_UNSET, files={_START_FILE: _START})


def _rehearsals(case: Case, load: Load) -> Iterator[Program]:
    """The load up to its first request, which loads the task, its data and the tokenizer; and its score."""

    def program(file: str, script: str, *words: str) -> Program:
        command = ("sh", f"${{case.dir}}/{file}", *words, "--limit", "1")
        return Program(command, unset=_UNSET, files={_START_FILE: _START, file: script})

    command = _command(case, load, _NOWHERE, max_retries=1, num_concurrent=1)
    yield program(_REHEARSAL_FILE, _REHEARSAL, *command, *load.args)
    if load.score:
        yield program(_SCORE_FILE, _SCORE, load.score, *_start(load), *load.args, "--model", "dummy")


def _start(load: Load) -> tuple[str, ...]:
    return ("sh", f"${{case.dir}}/{_START_FILE}", load.task or "")


def _command(case: Case, load: Load, url: str, **forced: object) -> tuple[str, ...]:
    chat = load.endpoint == "chat"
    needs_tokenizer = load.tokenizer or (load.chat_template and not chat)
    model_args = {
        "model": arguments.served_name(case),
        "num_concurrent": load.concurrency,
        "max_retries": 1,  # it counts the first try. A request that fails is the product's fault
        "timeout": int(NO_TIMEOUT),
        "max_length": 2**20,  # beyond its default of 2048, it would cut prompts short
        "tokenizer": load.tokenizer or case.model,
        "tokenizer_backend": "huggingface" if needs_tokenizer else "none",
        "tokenized_requests": False,
        **({"trust_remote_code": True} if needs_tokenizer else {}),
        **load.model_args,
        "base_url": f"{url}/v1/chat/completions" if chat else f"{url}/v1/completions",
        **forced,
    }
    flags = {
        "model": "local-chat-completions" if chat else "local-completions",
        "model_args": json.dumps(model_args),
        "apply_chat_template": chat or load.chat_template,
    }
    return (*_start(load), *arguments.flags(flags))


def _inputs(load: Load) -> dict[str, str]:
    """A task's file on the cluster, and its folder, with the files that it includes and its data."""
    file = load.task_file
    return {"task": file, "folder of the task": posixpath.dirname(file)} if file else {}


def _refusals(load: Load) -> Iterator[Refusal]:
    for flag in arguments.parse(load.args):
        if flag.name in _OUR_FLAGS:
            setting = _OUR_FLAGS[flag.name]
            fix = f"remove it, and use benchmark.{setting}" if setting else "remove it"
            why = "with it, lm-eval's result would not be that of this load"
            yield Refusal.of_value("benchmark.args", flag.word, why, fix=fix)
    if load.samples and "limit" in arguments.given(load.args):
        yield Refusal.of_value("benchmark.args", "--limit", "benchmark.samples sets it too", fix="remove it")


CLIENT = Client(
    _program,
    lm_eval_results.read,
    lambda case, load: Provided(frozenset(SCORE_METRICS)),
    required_keys=("task",),
    own_keys=("task", "samples", "score", "model_args", "endpoint", "chat_template", "tokenizer"),
    done_log=_SENDING + r":.*?\| *(\d+)/\d+",
    refusals=_refusals,
    inputs=_inputs,
    rehearsals=_rehearsals,
    simulated=True,
)
