"""A fault of the site is the infrastructure's in each spelling, and what only looks like one is not."""

import pytest

from tests.verdicts.causes.logs import explain, traceback

DEVICE_COUNT = "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error "
HUB = "https://hub.example.com/model/resolve/main/config.json"
POOL = "HTTPSConnectionPool(host='hub.example.com', port=443): "
NCCL = "node7:41:41 [0] init.cc:69 NCCL WARN "
UCX = "[1648009459.439548] [node7:32674:0]     ib_md.c:349  UCX  ERROR "
PYXIS = "[2026-08-04T19:08:13.001] error: pyxis: "
NCCL_ERROR = "\n" + traceback("RuntimeError: NCCL error: unhandled system error (run with NCCL_DEBUG=INFO)")
NIXL_ERROR = "\n" + traceback("nixl._bindings.nixlBackendError: NIXL_ERR_BACKEND")

# By signature, blame, and whether to retry: elsewhere ("node"), anywhere or not.
SPELLINGS = {
    "port-taken infrastructure retry": [
        traceback("zmq.error.ZMQError: Address already in use (addr='tcp://127.0.0.1:50000')"),
        traceback(
            "torch.distributed.DistNetworkError: The server socket has failed to listen on any local network "
            "address. port: 29500, useIpv6: false, code: -98, name: EADDRINUSE"
        ),
        "INFO:     Application startup complete.\n"
        "ERROR:    [Errno 98] error while attempting to bind on address ('::', 80): address already in use\n"
        "INFO:     Waiting for application shutdown.\nINFO:     Application shutdown complete.",
        "2026-08-04T19:08:13.9Z ERROR dynamo_llm::http: Failed to bind server to address "
        "error=Address already in use (os error 98)\n"
        "2026-08-04T19:08:14.0Z  INFO dynamo_runtime::runtime: Runtime shutdown initiated\n"
        "2026-08-04T19:08:14.1Z  INFO dynamo_runtime::runtime: Active graceful endpoints: 0",
        'called `Result::unwrap()` on an `Err` value: Os { code: 98, kind: AddrInUse, message: "" }',
        traceback("RuntimeError: Failed to bind to address [::]:50051; set GRPC_VERBOSITY=debug to see why"),
        '{"level":"fatal","msg":"discovery failed","error":"listen tcp :2380: bind: address already in use"}',
        "[7] 2026/08/04 19:08:13.1 [FTL] Error listening on port: listen tcp: bind: address already in use",
        "nginx: [emerg] bind() to 0.0.0.0:8000 failed (98: Address already in use)",
        traceback("ValueError: rpc_port at 30236 is not available in 30 seconds."),
        UCX + "bind(fd=5 addr=0.0.0.0:5600) failed: Address already in use" + NIXL_ERROR,
        "start: couldn't bind HTTP server socket, hostname: 127.0.0.1, port: 8080",
    ],
    "fabric-manager infrastructure node": [
        traceback(DEVICE_COUNT + "802: system not yet initialized"),
        "cuInit failed: CUDA_ERROR_SYSTEM_NOT_READY",
        NCCL + "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2 : CUDA error 401" + NCCL_ERROR,
    ],
    "imex infrastructure node": [
        NCCL + "MNNVL (cliqueSize 8) is available but not working on this system. Check the IMEX channel "
        "configuration. Set NCCL_MNNVL_ENABLE=0 to ignore this issue.\n"
        "node7:41:41 [0] NCCL INFO init.cc:1222 -> 2" + NCCL_ERROR,
        NCCL + "MNNVL (cliqueSize 8) is available but not supported on this system." + NCCL_ERROR,
        traceback("RuntimeError: Call to cuMemCreate(&handle, size) failed: operation not permitted"),
        "E0804 nvlink_transport.cpp:615] NvlinkTransport: cuMemCreate failed: 800" + NIXL_ERROR,
        "node7:41:41 [0] transport/p2p.cc:277 NCCL WARN Cuda failure 800 'not permitted'" + NCCL_ERROR,
    ],
    "driver-broken infrastructure node": [
        traceback(DEVICE_COUNT + "803: system has unsupported display driver / cuda driver combination"),
        traceback("RuntimeError: CUDA unknown error - this may be due to an incorrectly set up environment"),
        NCCL + "Cuda failure 999 'unknown error'" + NCCL_ERROR,
        "Failed to initialize NVML: Driver/library version mismatch",
        traceback("pynvml.NVMLError_DriverNotLoaded: Driver Not Loaded"),
        traceback("RuntimeError: CUDA driver initialization failed, you might not have a CUDA gpu."),
    ],
    "driver-too-old infrastructure no": [
        "CUDA error: CUDA driver version is insufficient for CUDA runtime version",
        traceback(DEVICE_COUNT + "804: forward compatibility was attempted on non supported HW"),
    ],
    "gpu-busy infrastructure node": [
        traceback("RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable")
        + "CUDA kernel errors might be asynchronously reported at some other API call.\n"
        "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.",
        "CUDA error: all CUDA-capable devices are busy or unavailable",
    ],
    "no-gpu infrastructure node": [
        traceback("RuntimeError: No CUDA GPUs are available"),
        "[TensorRT-LLM][ERROR] CUDA runtime error in cudaGetDevice: no CUDA-capable device is detected",
    ],
    "gpu-lost infrastructure node": ["Unable to determine the device handle for GPU0: Unknown Error"],
    "locked-memory infrastructure retry": [
        NCCL + "Call to ibv_create_cq failed with error Cannot allocate memory" + NCCL_ERROR,
        UCX + "ibv_reg_mr(address=0x7f, length=52848) failed: Cannot allocate memory" + NIXL_ERROR,
    ],
    "link-down infrastructure node": [NCCL + "NET/IB : mlx5_0:1 Got async event : port error" + NCCL_ERROR],
    "infiniband infrastructure retry": [
        NCCL + "Call to ibv_modify_qp failed with 110 Connection timed out" + NCCL_ERROR,
        UCX + "Transport retry count exceeded on mlx5_0:1/IB (synd 0x15 vend 0x81)" + NIXL_ERROR,
    ],
    "no-route infrastructure retry": [NCCL + "socketStartConnect: failed : No route to host" + NCCL_ERROR],
    "hub-down infrastructure retry": [
        traceback(f"errors.HfHubHTTPError: 429 Client Error: Too Many Requests for url: {HUB}"),
        traceback(f"requests.exceptions.HTTPError: 504 Server Error: Gateway Time-out for url: {HUB}")
        + "\nThe above exception was the direct cause of the following exception:\n\n"
        + traceback("ValueError: Invalid repository ID or local directory specified"),
        traceback(f"httpx.HTTPStatusError: Server error '503 Service Unavailable' for url '{HUB}'"),
        traceback(f"requests.exceptions.ReadTimeout: {POOL}Read timed out. (read timeout=10)"),
        traceback("OSError: We couldn't connect to 'https://hub.example.com' to load the files"),
    ],
    "hub-refused definition no": [traceback("huggingface_hub.errors.GatedRepoError: 401 Client Error.")],
    "name-service infrastructure retry": ["fatal: unable to access: Could not resolve host: example.com"],
    "registry-down infrastructure retry": [
        PYXIS + "    [ERROR] URL https://registry.example.com/v2/ returned error code: 429 Too Many Requests",
        PYXIS + "    curl: (92) HTTP/2 stream 0 was not closed cleanly",
        "FATAL:   While performing build: conveyor failed to get: TOOMANYREQUESTS: pull rate limit",
        "FATAL:   While performing build: net/http: TLS handshake timeout",
        "FATAL:   While performing build: conveyor failed to get: dial tcp: lookup registry: no such host",
    ],
    "container-runtime-broken infrastructure node": [
        "ERROR  : Failed to create user namespace: user namespace disabled",
        "FATAL:   container creation failed: mount error: can't mount image: failed to find loop device",
    ],
    "disk-full infrastructure no": [
        "FATAL:   While performing build: write /tmp/layer: no space left on device",
        '{"level":"fatal","msg":"failed to create WAL","error":"write /wal: disk quota exceeded"}',
    ],
    "mount-missing definition no": [
        PYXIS + "--container-mounts: source path does not exist: /no/such/folder",
        PYXIS + "    enroot-mount: failed to mount: /a at /b/a: No such file or directory\n"
        f"{PYXIS}failed to start container",
    ],
    "read-only-folder product no": [traceback("OSError: [Errno 30] Read-only file system: '/models/cache'")],
    "container-start infrastructure retry": [
        PYXIS + "failed to start container",
        "FATAL:   container creation failed: while getting mount flags: no parent mount point found",
    ],
    "stale-file-handle infrastructure retry": [
        traceback("OSError: [Errno 5] Input/output error: '/models/model.safetensors'"),
        "Error: Stale file handle (os error 116)",
        traceback("safetensors_rust.SafetensorError: Error while reading: Input/output error (os error 5)"),
    ],
}

LOOK_ALIKES = [
    traceback("RuntimeError: CUDA error: invalid device ordinal"),
    traceback("RuntimeError: CUDA error: initialization error"),
    traceback("RuntimeError: CUDA error: no kernel image is available for execution on the device"),
    traceback("RuntimeError: CUDA error: operation not permitted when stream is capturing"),
    traceback("RuntimeError: CUDA error: unspecified launch failure"),
    traceback("ValueError: expected 802 blocks, and got 999"),
    traceback("HTTPError: 503 Server Error: Service Unavailable for url: http://node1:8000/v1/completions"),
    traceback("ConnectionError: HTTPConnectionPool(host='node1', port=8000): Max retries exceeded"),
    traceback("ConnectionRefusedError: [Errno 111] Connection refused"),
    traceback("KeyError: 'port'", source='if "address already in use" in errors[port]:'),
    NCCL + "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000" + NCCL_ERROR,
    NCCL + "Failed to bind NVLink SHARP (NVLS) Multicast memory : CUDA error 2 'out of memory'" + NCCL_ERROR,
    NCCL
    + "Cuda failure 'an illegal memory access was encountered'\n"
    + UCX
    + "Transport retry count exceeded",
    NIXL_ERROR,
]


@pytest.mark.parametrize(
    ("expected", "log"), [(expected, log) for expected, spellings in SPELLINGS.items() for log in spellings]
)
def test_each_spelling_is_known(tmp_path, expected, log):
    reason = explain(tmp_path, log)
    then = "node" if reason.blames_node and reason.retry else "retry" if reason.retry else "no"
    assert f"{reason.signature} {reason.blame} {then}" == expected
    assert log.split("\n")[reason.line - 1].strip() in reason.excerpt


@pytest.mark.parametrize("log", LOOK_ALIKES)
def test_a_bug_that_looks_like_a_fault_of_the_site_stays_the_products(tmp_path, log):
    reason = explain(tmp_path, log)
    assert (reason.blame, reason.retry) == ("product", False)
