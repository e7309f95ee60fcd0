"""The check `transport`, on lines as UCX, NIXL and Mooncake print them, of healthy runs and of fall-backs."""

import dataclasses

import pytest

from orchestrator.evidence import kv_transport
from orchestrator.evidence.kv_transport import TransportLog
from orchestrator.model.plan import KvTransfer
from orchestrator.verdicts.harness_logs.judge import judge_harness_logs
from tests.engines import stages
from tests.supervisor import jobs
from tests.support.command import REFERENCE
from tests.verdicts import harness

UCX = "[1798693541.241044] [node1:1533 :0] "
LANES = UCX + "     ucp_worker.c:1997 UCX  INFO    ucp_context_0 "
MISSING = UCX + "    ucp_context.c:1508 UCX  WARN  {} not available, please use one or more of: {}\n"
NO_HCA = (
    "W1226 09:00:52.2 45 topology.cpp:55] No RDMA devices found, check your device installation\n"
    "I1226 09:00:52.2 45 transfer_engine.cpp:127] Topology discovery complete. Found 0 HCAs.\n"
)
HCAS = "I1226 09:00:52.2 45 transfer_engine.cpp:127] Topology discovery complete. Found 8 HCAs.\n"
LISTENS = "I1226 09:00:52.2 45 tcp_transport.cpp:241] TcpTransport: listen on port 16218\n"
ON_TCP = LANES + "inter-node cfg#2 rma_am(tcp/eth0)  amo_am(tcp/eth0)  am(tcp/eth0 tcp/eth1)  ka(tcp/eth0)\n"
ON_RDMA = LANES + "inter-node cfg#1 rma(rc_mlx5/mlx5_3:1)  am(rc_mlx5/mlx5_3:1)  ka(tcp/eth0)\n"
GPU_TO_GPU = "remote memory write by ucp_put*(multi) from cuda/GPU0 to cuda/dev[0]"
HOST_TO_GPU = "remote memory write by ucp_put* from host memory to cuda"
EMULATED, NVLINK = "software emulation | tcp/eth0", "zero-copy | cuda_ipc/cuda"


def table(operation, row, endpoint="inter-node cfg#1", prefix=UCX):
    """A table of UCX_PROTO_INFO, as UCX 1.23 lays it out."""
    lines = (f"ucp_context_0 {endpoint}", operation, "Range | Description | Config", f"0..inf | {row}")
    return "".join(f"{prefix}  | {line} |\n" for line in lines)


def interleaved(one, other):
    return "".join(a + b for a, b in zip(one.splitlines(True), other.splitlines(True), strict=True))


def verdict(text, **transfer):
    log = TransportLog()
    log.feed(0, text.encode())
    if found := log.fall_back(KvTransfer(**transfer)):
        return "failed" if found.is_certain else "warned"
    return "passed" if log.fast_path() else "unknown"


FALL_BACKS = [
    NO_HCA + LISTENS,
    LISTENS,
    NO_HCA + "I0822 transfer_engine_impl.cpp:395] Using TCP transport (no HCA detected)\n",
    HCAS + "I0822 transfer_engine_impl.cpp:218] MC_FORCE_TCP is set, using TCP transport only\n",
    "I0822 libfabric_topology.cpp:144] Discovered 1 tcp devices (TCP fallback)\n",
    ON_TCP,
    LANES + "intra-node cfg#0 tag(sysv/memory cuda_ipc/cuda)\n" + ON_TCP,
    LANES + "intra-node cfg#2 rma_am(tcp/eth1)  am(tcp/eth1)  ka(tcp/eth1)\n",
    UCX + "ucp_worker.c:1777 UCX  INFO  ep_cfg[1]: tag(tcp/eth0); rma(tcp/eth0);\n",
    table(GPU_TO_GPU, EMULATED),
    table("remote memory read by ucp_get*(multi) into rocm/GPU1 from rocm/dev[0]", EMULATED),
    f" | ucp_context_0 inter-node cfg#3 | {GPU_TO_GPU} |\n |   0..inf | {EMULATED} |\n",
    MISSING.format("transports 'rc','dc','cuda_ipc' are", "cma, cuda_copy, mm, posix, self, tcp"),
    "\x1b[33mWARNING\x1b[0m RDMA is not available, falling back to TCP\n",
    "WARNING could not open an RDMA device for KV transfer, falling back to TCP\n",
    "WARNING No RDMA devices found, using TCP\n",
    "WARNING InfiniBand is unavailable; switching to TCP\n",
    table(GPU_TO_GPU, "software emulation | tcp/lo", "intra-node cfg#1"),
]
HEALTHY = [
    (HCAS + LISTENS, "passed"),
    (
        NO_HCA + "I0822 t.cpp:370] Using cross-node NVLink transport (MC_FORCE_MNNVL or no HCA detected)\n",
        "passed",
    ),
    (NO_HCA, "unknown"),
    (
        "W0822 t.cpp:356] NVLink transport was requested but is not compiled in, falling back to RDMA/TCP\n",
        "unknown",
    ),
    (ON_RDMA, "passed"),
    (LANES + "inter-node cfg#2 rma_am(tcp/eth1)  am(tcp/eth1 cuda_ipc/cuda)  ka(tcp/eth1)\n", "passed"),
    (LANES + "self cfg#0 rma_am(tcp/eth0)  amo_am(tcp/eth0)  am(tcp/eth0)  ka(tcp/eth0)\n", "unknown"),
    (LANES + "intra-node cfg#1 rma_am(tcp/lo)  amo_am(tcp/lo)  am(tcp/lo)  ka(tcp/lo)\n", "unknown"),
    (LANES + "inter-node cfg#0 tag(tcp/eth0)\n" + ON_RDMA, "passed"),  # wire-up
    (table(HOST_TO_GPU, EMULATED) + table(GPU_TO_GPU, NVLINK), "passed"),
    (
        interleaved(table(HOST_TO_GPU, EMULATED, prefix="[1.0] [node1:9 :0]"), table(GPU_TO_GPU, NVLINK)),
        "passed",
    ),
    (table(GPU_TO_GPU, EMULATED, "self cfg#0"), "unknown"),
    (MISSING.format("transport 'gdr_copy' is", "cuda_ipc, dc, ib, rc, self, tcp, ud"), "unknown"),
    (MISSING.format("transport 'dc' is", "cuda_ipc, ib, rc, self, tcp, ud"), "unknown"),
    (MISSING.format("network device 'mlx5_9:1' is", "'eth0'(tcp), 'mlx5_0:1'(ib)"), "unknown"),
    (UCX + "parser.c:2587 UCX  INFO  UCX_* env variables: UCX_TLS=rc,cuda_ipc,tcp\n", "unknown"),
    ("INFO dynamo_runtime::transports: request plane TCP server listens on tcp://10.0.0.1:9\n", "unknown"),
    ("NCCL INFO NET/IB: no RDMA device found, falling back to TCP sockets\n", "unknown"),
    ("WARN dynamo_llm::kv_router: the request plane falls back to TCP\n", "unknown"),
    ("W0822 mooncake rpc_communicator.cpp:93] Falling back to TCP mode\n", "unknown"),
    ("INFO RDMA is available; using TCP for the side channel\n", "unknown"),
    ("without UCX_TLS=rc, KV transfer may fall back to TCP\n", "unknown"),
]


@pytest.mark.parametrize("text", FALL_BACKS)
def test_a_fall_back(text):
    assert verdict(text, may_use_nvlink=True) == "failed"


@pytest.mark.parametrize(("text", "status"), HEALTHY)
def test_a_healthy_log_that_names_tcp(text, status):
    assert verdict(text) == status


@pytest.mark.parametrize(
    "text",
    [ON_RDMA + ON_TCP, table(GPU_TO_GPU, NVLINK) + table(GPU_TO_GPU, EMULATED), NO_HCA.splitlines()[0]],
)
def test_evidence_that_is_mixed_or_half_only_warns(text):
    assert verdict(text) == "warned"


def test_no_rdma_is_certain_only_where_no_nvlink_joins_the_workers():
    text = MISSING.format("network device 'mlx5_0:1' is", "'eth0'(tcp), 'lo'(tcp)")
    assert (verdict(text), verdict(text, may_use_nvlink=True)) == ("failed", "warned")


def test_holding_ucx_to_tcp_excuses_no_other_library():
    assert [verdict(text, ucx_is_on_tcp=True) for text in (ON_TCP, LISTENS)] == ["unknown", "failed"]


@pytest.mark.parametrize(
    ("gpu", "env", "asks", "ucx_is_on_tcp"),
    [
        ("GB300", {}, None, False),
        ("GB300", {"UCX_TLS": "tcp,self"}, "UCX_TLS", True),
        ("GB300", {"UCX_TLS": "^ib,cuda_ipc"}, "UCX_TLS", True),
        ("GB300", {"UCX_TLS": "cuda_copy,cuda_ipc,sm,self,tcp"}, None, False),  # NVLink, and TCP for wire-up
        ("H100", {"UCX_TLS": "cuda_copy,cuda_ipc,sm,self,tcp"}, None, True),
        ("B200", {"UCX_TLS": "^ib"}, None, True),
        ("B200", {"UCX_TLS": "^gdr_copy", "UCX_NET_DEVICES": "mlx5_0:1,eth0"}, None, False),
        ("H100", {"UCX_TLS": "rc,dc,cuda_copy,tcp"}, None, False),
        ("H100", {"UCX_NET_DEVICES": "eth0"}, None, True),
        ("GB300", {"MC_FORCE_TCP": "true"}, "MC_FORCE_TCP", False),
    ],
)
def test_what_a_profile_asks_for(tmp_path, gpu, env, asks, ucx_is_on_tcp):
    path = stages.write(tmp_path, "sglang", hardware={"gpu": gpu, "gpus_per_node": 1})
    transfer = (
        stages.planned(path, dataclasses.replace(stages.SITE, env=stages.SITE.env | env)).cases[0].kv_transfer
    )
    assert (transfer.asks_for_tcp, transfer.ucx_is_on_tcp) == (asks, ucx_is_on_tcp)


@pytest.mark.parametrize(
    ("env", "may"),
    [({}, True), ({"UCX_TLS": "^cuda_ipc"}, False), ({"UCX_CUDA_IPC_ENABLE_MNNVL": "n"}, False)],
)
def test_nvlink_excuses_missing_rdma_only_where_ucx_may_use_it(tmp_path, env, may):
    [case] = stages.planned(stages.write(tmp_path, "sglang", env=env)).cases
    assert case.kv_transfer.may_use_nvlink == may


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        ({}, "y"),
        ({"env": {"UCX_PROTO_INFO": "used"}}, "used"),
        ({"env": {"UCX_TLS": "tcp,self"}}, None),
        ({"checks": {"transport": "off"}}, None),
        ({"agg": {}}, None),
    ],
)
def test_ucx_is_told_to_log_its_path_where_that_is_checked(tmp_path, keys, value):
    [case] = stages.planned(stages.write(tmp_path, "trtllm", **keys)).cases
    assert {step.program.env.get("UCX_PROTO_INFO") for step in case.servers if step.gpus} == {value}


def test_a_connector_may_ask_for_tcp_and_one_worker_moves_nothing(tmp_path):
    config = {"kv-transfer-config": '{"kv_connector_extra_config": {"mooncake_protocol": "tcp"}}'}
    asking = stages.planned(stages.write(tmp_path, "vllm", "dynamo", ctx={}, gen={"config": config}))
    assert asking.cases[0].kv_transfer.asks_for_tcp == "the protocol of gen"
    assert stages.planned(stages.write(tmp_path, "vllm", agg={})).cases[0].kv_transfer is None


@pytest.mark.parametrize("before", [0, 5000], ids=["head", "tail"])
def test_a_harnesss_logs_are_censored_and_the_line_cited(tmp_path, monkeypatch, before):
    monkeypatch.setattr(kv_transport, "HEAD", 1000)
    folder = harness.write(tmp_path, {harness.GEN: "work\n" * before + NO_HCA + LISTENS})
    stage = judge_harness_logs(folder, jobs.plan_of(REFERENCE))
    [reason] = stage.reasons
    assert (reason.code, reason.blame, reason.retry, stage.exit_code) == (
        "degraded",
        "infrastructure",
        True,
        4,
    )
    assert (reason.worker, reason.log, reason.line) == ("gen0", harness.GEN, before + 3)
    asked = judge_harness_logs(folder, jobs.plan_of(REFERENCE, sets=["gen.env.MC_FORCE_TCP=1"]))
    assert (asked.outcome, asked.notices) == ("passed", ())
