"""TensorRT-LLM's perf records: one flat object per measurement, whose key prefixes give the types."""

from __future__ import annotations

import functools
import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

from orchestrator.model import formats
from orchestrator.model.history import Record, Series, key_of
from orchestrator.model.metrics import METRICS, main_metric
from orchestrator.model.result import Measurement, Origin, StageResult

_RENAMED = {
    "output_tokens_per_s": "token_throughput",
    "total_tokens_per_s": "total_token_throughput",
    "requests_per_s": "seq_throughput",
    "user_tokens_per_s": "user_throughput",
    "accepted_length": "al",
}
FIELDS = {
    metric: "d_"
    + _RENAMED.get(metric, metric.removesuffix("_ms")).replace(
        "device_step", "gen_worker_per_iter_device_step_time"
    )
    for metric in METRICS
}
_LOAD = {
    "l_concurrency": "concurrency",
    "l_iterations": "rounds",
    "l_isl": "input_tokens",
    "l_osl": "output_tokens",
    "d_random_range_ratio": "range_ratio",
    "s_dataset_file": "dataset",
    "b_streaming": "streaming",
    "b_use_chat_template": "chat_template",
}
_SERVER = {
    "l_tp": "tensor_parallel_size",
    "l_ep": "moe_expert_parallel_size",
    "l_pp": "pipeline_parallel_size",
    "l_cp": "context_parallel_size",
    "l_max_num_tokens": "max_num_tokens",
    "l_max_batch_size": "max_batch_size",
    "l_max_seq_len": "max_seq_len",
    "b_enable_attention_dp": "enable_attention_dp",
    "b_enable_chunked_prefill": "enable_chunked_prefill",
    "b_disable_overlap_scheduler": "disable_overlap_scheduler",
}
_STRICT = json.JSONEncoder(allow_nan=False, sort_keys=True).encode
_shared_series = functools.lru_cache(2**16)(Series)  # so that its id is worked out once


def line_of(record: Record, origin: Origin, stage: StageResult, measurement: Measurement) -> str:
    """A measurement of stagectl under TensorRT-LLM's names, with the few more that keep its series apart."""
    losses = [gate for gate in measurement.gates if gate.decision == "regressed"]
    fields = {
        **_settings(measurement, stage),
        **{FIELDS[metric]: float(value) for metric, value in record.metrics.items() if metric in FIELDS},
        "ts_created": round(record.time * 1000),
        "b_is_valid": record.valid,
        "b_is_baseline": False,
        "b_is_regression": bool(losses),
        "s_regression_info": "\n".join(
            f"{FIELDS[gate.metric]}: {gate.note or 'regressed'}" for gate in losses
        ),
        "b_is_post_merge": bool(record.feeds if record.valid else origin.branch and not origin.pull_request),
        "b_is_pr_job": bool(origin.pull_request),
        "s_branch": origin.branch or "",
        "s_commit": record.commit or "",
        "s_trigger_mr_id": origin.pull_request,
        "s_stage_name": stage.name,
        "s_test_list": measurement.case,
        "s_gpu_type": stage.gpu.lower(),
        "s_host_node_name": ",".join(stage.nodes),
        "s_runtime_image": record.image,
        "s_artifact_url": record.artifact and re.sub(r"(?<=://)[^/]*@|\?.*", "", record.artifact),
        "l_stagectl_format": formats.EXPORTED_RECORD_VERSION,
        "s_run_id": record.run_id,
        "s_fingerprint": measurement.fingerprint,
        "s_cluster": stage.cluster,
        "b_is_simulated": stage.simulated,
        "s_target_branch": origin.target_branch,
        "s_tree": record.tree,
        "s_censored_by": None
        if record.valid
        else next((reason.code for reason in stage.reasons), "profiled"),
    }
    present = {name: float(v) if name[0] == "d" else v for name, v in fields.items() if v is not None}
    text = json.dumps(present, sort_keys=True, indent=2)
    return json.dumps({"_id": hashlib.md5(text.encode(), usedforsecurity=False).hexdigest(), **present})


def _settings(measurement: Measurement, stage: StageResult) -> dict[str, Any]:
    """The environment is left out: it may hold secrets."""
    settings = measurement.settings
    load, roles = (
        {**settings.get("load", {}), "concurrency": measurement.concurrency},
        settings.get("roles", {}),
    )
    parts = {"con": "concurrency", "iter": "rounds", "isl": "input_tokens", "osl": "output_tokens"}
    client = "_".join(f"{short}{load[name]}" for short, name in parts.items() if load.get(name))
    # The selector's first word names the pytest entry point, and is no part of the test case's name.
    entry, _, rest = measurement.case.partition("-")
    name = rest if entry.removesuffix("_upload") in ("disagg", "aggr") else measurement.case
    aggregated = "multi_node_aggr_server" if len(stage.nodes) > 1 else "aggr_server"
    fields = {
        "s_test_case_name": f"{name}-{client}" if client else name,
        "s_client_name": client,
        "s_runtime": "multi_node_disagg_server" if "gen" in roles else aggregated if roles else None,
        "s_benchmark_mode": settings.get("mode"),
        "s_model_name": settings.get("model"),
        **{field: load.get(name) for field, name in _LOAD.items()},
    }
    for role, workers in roles.items():
        infix = "_" if role == "agg" else f"_{role}_"
        config = workers.get("config", {})
        fields |= {field.replace("_", infix, 1): config.get(name) for field, name in _SERVER.items()}
        fields |= {f"l{infix}gpus": workers.get("gpus")}
        fields |= {} if role == "agg" else {f"l_num_{role}_servers": workers.get("workers")}
    return fields


def record_of(fields: Mapping[str, Any], undated: float) -> Record:
    """Raises ValueError. A record without a time gets `undated`."""
    if _number(fields, "l_stagectl_format") > formats.EXPORTED_RECORD_VERSION:
        raise ValueError("its l_stagectl_format says that a newer stagectl wrote it")
    metrics = {
        metric: _figure(fields, name) for metric, name in FIELDS.items() if fields.get(name) is not None
    }
    if not metrics and "s_test_case_name" not in fields:
        raise ValueError("it holds no metric, such as d_token_throughput or d_mean_ttft")
    metrics = {metric: value for metric, value in metrics.items() if math.isfinite(value)}
    valid = _flag(fields, "b_is_valid", True) and any(value > 0 for value in metrics.values())
    series, stated = _series(fields), stated_time(fields)
    time = undated if stated is None else stated
    run_id, request = _text(fields, "s_run_id"), _text(fields, "s_trigger_mr_id")
    stage = _text(fields, "s_stage_name") or _text(fields, "s_test_list") or series.case
    merged = _flag(fields, "b_is_post_merge", not request and not _flag(fields, "b_is_pr_job", False))
    branch = (_text(fields, "s_branch") or "main") if merged else None
    main = main_metric(_text(fields, "s_benchmark_mode") or series.case)
    line = _line({**fields, "b_is_valid": valid})
    return Record(
        key=key_of(run_id, stage, series, time) if run_id else hashlib.sha256(line.encode()).hexdigest()[:32],
        series=series,
        time=time,
        valid=valid,
        feeds=branch if valid else None,
        target_branch=_text(fields, "s_target_branch") or branch or "main",
        metrics=metrics,
        gated={main: None} if main in metrics else {},
        run_id=run_id,
        stage=stage,
        pull_request=None if merged else request or None,
        commit=_text(fields, "s_commit") or None,
        tree=_text(fields, "s_tree") or None,
        image=_text(fields, "s_runtime_image") or None,
        artifact=_text(fields, "s_artifact_url") or None,
        exported=line,
    )


def _line(fields: Mapping[str, Any]) -> str:
    """Python reads NaN and Infinity, but they are not JSON, so a field that holds one is left out."""
    try:
        return _STRICT(fields)
    except ValueError:
        return _STRICT({name: value for name, value in fields.items() if _is_json(value)})


def _is_json(value: Any) -> bool:
    try:
        return bool(_STRICT(value))
    except ValueError:
        return False


def _series(fields: Mapping[str, Any]) -> Series:
    """TensorRT-LLM's match keys stand in for the fingerprint and the cluster that its records lack."""
    name, selector = _text(fields, "s_test_case_name"), _text(fields, "s_test_list")
    simulated, cluster = _flag(fields, "b_is_simulated", False), _text(fields, "s_cluster")
    concurrency = _number(fields, "l_concurrency")
    if not 0 <= concurrency < 2**31:
        raise ValueError(f"l_concurrency is out of range: {concurrency}")
    case = name or selector or _text(fields, "s_stage_name") or "unnamed"
    if "s_fingerprint" in fields:
        return _shared_series(
            _text(fields, "s_fingerprint"), selector or case, int(concurrency), cluster, simulated
        )
    gpu, runtime = _text(fields, "s_gpu_type").lower(), _text(fields, "s_runtime")
    return _shared_series(f"imported {gpu} {runtime}", case, int(concurrency), cluster or gpu, simulated)


def stated_time(fields: Mapping[str, Any]) -> float | None:
    name = next((name for name in ("ts_created", "@timestamp") if fields.get(name) is not None), None)
    if name is None:
        return None
    try:
        seconds = float(fields[name]) / 1000
    except (ValueError, TypeError, OverflowError):
        seconds = _date(str(fields[name]))
    if not 0 <= seconds < 1e11:
        raise ValueError(f"{name} is neither milliseconds since 1970 nor an ISO date: {fields[name]!r:.60}")
    return seconds


def _date(text: str) -> float:
    try:
        date = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        return math.nan
    return date.replace(tzinfo=date.tzinfo or timezone.utc).timestamp()


def _text(fields: Mapping[str, Any], name: str) -> str:
    value = fields.get(name)
    if value is None:
        return ""
    text = unicodedata.normalize("NFC", str(value).strip())
    if isinstance(value, (dict, list)) or not text.isprintable():
        raise ValueError(f"{name} is not a line of text: {value!r:.60}")
    return text


def _number(fields: Mapping[str, Any], name: str) -> float:
    value = fields.get(name)
    try:
        return value if isinstance(value, float) else 0 if value is None else float(str(value))
    except ValueError:
        raise ValueError(f"{name} is not a number: {value!r:.60}") from None


def _figure(fields: Mapping[str, Any], name: str) -> float:
    value = _number(fields, name)
    if value and math.isfinite(value) and not 1e-30 < abs(value) < 1e30:  # ratios would overflow
        raise ValueError(f"{name} is out of range: {value}")
    return value


def _flag(fields: Mapping[str, Any], name: str, default: bool) -> bool:
    word = str(default if fields.get(name) is None else fields[name]).lower()
    if word not in ("true", "false", "1", "0"):
        raise ValueError(f"{name} is neither true nor false: {fields[name]!r:.60}")
    return word in ("true", "1")


def is_measured(fields: Mapping[str, Any]) -> bool:
    """A baseline record is a figure that TensorRT-LLM's harness worked out."""
    return not _flag(fields, "b_is_baseline", False)
