"""Lines of the failure catalogue, as their programs print them."""

HARMLESS = [
    "slurmstepd: error: *** STEP 7.1 ON node1 CANCELLED AT 2026-08-04T19:08:13 ***",
    "srun: error: node1: task 0: Terminated",
    "[W] [Autotuner] Single-pair run failed for tactic 3: CUDA out of memory. Tried to allocate 2 GiB",
    "[TRT-LLM] [I] Server node1:8001 is not ready, with exception: ConnectionRefusedError(111)",
    "WARNING: Retrying (Retry(total=4, connect=None)) after connection broken by 'Connection reset by peer'",
    "node1:7:7 [0] NCCL INFO NET/Plugin: Plugin load returned 2 : libnccl-net.so: cannot open shared object "
    "file: No such file or directory",
    "[node1:00007] PMIX ERROR: PMIX_ERR_NO_PERMISSIONS in file gds_shmem.c at line 1",
    "<warn> node1: Unable to free EP object -16 : Device or resource busy",
    "slurmstepd: error: pyxis:     [INFO] Authentication succeeded",
    "srun: warning: can't run 1 processes on 8 nodes, setting nnodes to 1",
    "kv_transfer_timeout_ms: 600000",
    "args: --watchdog-timeout 100000 raise_on_error=False",
    "| GPU  Name   Persistence-M | Bus-Id   Disp.A | Volatile Uncorr. ECC |",
    "NVRM: Xid (PCI:0008:01:00): 145, RLW_RXPIPE Nonfatal XC0 i0 Link 00",
    "[TRT-LLM] [W] Failed to load a cached kernel: OSError: [Errno 116] Stale file handle",
    "srun: Job 7 step creation temporarily disabled, retrying (Requested nodes are busy)",
    "srun: Step created for StepId=7.2",
    "[TensorRT-LLM][WARNING] Timed out waiting for context KV cache transfer after 1000 milliseconds.",
    "submitit WARNING (2026-08-04 19:08:13,000) - Bypassing signal SIGTERM",
]

_PYXIS = "slurmstepd: error: pyxis: failed to import docker image\nslurmstepd: error: pyxis:     "
_URL = _PYXIS + "[ERROR] URL https://registry.example.com/v2/engine/manifests/1 returned error code: "

# The lines; then the signature, its blame, and whether to retry: elsewhere ("node"), anywhere or not.
CAUSES = [
    ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.1.", "host-memory product no"),
    ("Connection reset by peer\nslurmstepd: error: Detected 1 oom-kill event(s)", "host-memory product no"),
    ("srun: error: node2: task 0: Out Of Memory", "host-memory product no"),
    (
        "srun: fatal: SLURM_MEM_PER_CPU, SLURM_MEM_PER_GPU, and SLURM_MEM_PER_NODE are mutually exclusive.",
        "inherited-slurm-variables definition no",
    ),
    ("srun: error: CPU binding outside of job step allocation", "inherited-slurm-variables definition no"),
    ("srun: fatal: Failed to parse --cpu-bind= values.", "inherited-slurm-variables definition no"),
    (
        "srun: error: Unable to create step for job 7: Memory required by task is not available",
        "step-not-launched infrastructure retry",
    ),
    (
        "srun: error: timeout waiting for task launch, started 0 of 1 tasks",
        "step-not-launched infrastructure retry",
    ),
    (
        "srun: error: Application launch failed: Job credential expired",
        "step-not-launched infrastructure retry",
    ),
    (_URL + "504 Gateway Time-out", "registry-down infrastructure retry"),
    (_URL + "401 Unauthorized", "image-refused definition no"),
    (_PYXIS + "Write failed because No space left on device", "node-disk-full infrastructure node"),
    (
        "pyxis: [ERROR] /etc/enroot/hooks.d/98-nvidia.sh exited with return code 1\n"
        "pyxis: couldn't start container",
        "gpu-hook infrastructure node",
    ),
    (
        "error: failed to remove directory '/env/lib': Directory not empty",
        "install-race infrastructure retry",
    ),
    (
        "E: Failed to fetch http://example.com/a.deb  File has unexpected size",
        "install-race infrastructure retry",
    ),
    ("OSError: [Errno 116] Stale file handle", "stale-file-handle infrastructure retry"),
    ("OSError: [Errno 98] Address already in use", "port-taken infrastructure retry"),
    ("RuntimeError: CUDA error: uncorrectable ECC error encountered", "gpu-memory-error infrastructure node"),
    ("cuMemAlloc: CUDA_ERROR_ECC_UNCORRECTABLE", "gpu-memory-error infrastructure node"),
    ("GPU has fallen off the bus.", "gpu-lost infrastructure node"),
    ("NVRM: Xid (PCI:0008:01:00): 149, NETIR Fatal XC0", "gpu-lost infrastructure node"),
    ("CUDA error: uncorrectable NVLink error detected during the execution", "gpu-lost infrastructure node"),
    (
        "NCCL WARN NET/IB : Got completion from peer 192.0.2.1 with status=12 opcode=0 len=0 vendor err 129",
        "infiniband infrastructure retry",
    ),
    (
        "UCX  ERROR   mlx5dv_devx_obj_create(CQ) failed on mlx5_0\n"
        "Unexpected UCX error: Out of memory\nNIXL_ERR_BACKEND",
        "ucx-device infrastructure retry",
    ),
    (
        "VRAM memory is detected as host by UCX.\nRuntimeError: Executor worker returned error",
        "ucx-without-cuda definition no",
    ),
    ("transfer failed: NIXL_ERR_REMOTE_DISCONNECT", "nixl-disconnect infrastructure retry"),
    (
        "mpi/pmix_v3: pmixp_coll_ring_reset_if_to: node1 [0]: ring.c:742: 0x1: collective timeout seq=0",
        "pmix-fence infrastructure retry",
    ),
    ("OPAL ERROR: Unreachable in file pmix3x_client.c at line 112", "mpi-mismatch definition no"),
    ("PMI2_Init failed to intialize.  Return code: 14", "mpi-mismatch definition no"),
    (
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
        "gpu-out-of-memory product no",
    ),
    ("NCCL WARN Cuda failure 'an illegal memory access was encountered'", "illegal-memory-access product no"),
    (
        "[Autotuner] Single-pair run failed: CUDA error: an illegal memory access was encountered",
        "illegal-memory-access product no",
    ),
    ("Hang detected after 300 seconds.", "collective-hang product no"),
    ("Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1)", "collective-hang product no"),
    (
        "Decode transfer failed for request rank=0 timed out after 600.0s in KVPoll.WaitingForInput",
        "kv-transfer-timeout product no",
    ),
    ("RuntimeError: Insufficient KV cache for gen-only benchmark mode", "fill-does-not-fit definition no"),
    ("Failed to generate completions: no responders: no responders", "workers-dropped-out product no"),
    ("OSError: [Errno 24] Too many open files", "client-out-of-sockets definition no"),
    ("EngineDeadError: EngineCore encountered an issue", "engine-dead product no"),
    ("ModuleNotFoundError: No module named 'flashinfer'", "python-import product no"),
]
