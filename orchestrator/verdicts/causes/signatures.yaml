# Known causes of failure. A signature explains a run that has already failed; it never fails one.
# The earlier signature wins, and any cause wins over an echo. A profile's `signatures` come before these.
version: 1
signatures:
  # Lines that healthy runs print
  - name: own-clean-up
    log: '\*\*\* STEP \S+ ON \S+ CANCELLED AT \S+ (DUE to SIGNAL .+ |DUE TO TASK FAILURE )?\*\*\*|srun: error: \S+: tasks? [\d,-]+: Terminated|srun: (forcing job termination|Job step aborted|Terminating StepId)'
    harmless: true
  - name: expected-probing
    log: '\[Autotuner\].*out of memory|is not ready, with exception:|WARNING: Retrying \(Retry\('
    harmless: true
  - name: libraries-that-carry-on
    log: 'NCCL INFO |PMIX ERROR: PMIX_ERR_NO_PERMISSIONS|Unable to free EP object|Xid .*Nonfatal'
    harmless: true
  - name: stale-handle-in-a-warning
    log: '(\[W\]|WARN|[Ww]arning).*Stale file handle'
    harmless: true
  - name: slurm-chatter
    log: 'pyxis: +\[INFO\] |srun: warning: |srun: Step created for '
    harmless: true

  # Host memory. The peers of a killed rank print connection errors.
  - name: host-memory
    log: 'Detected \d+ oom[_-]kill event|srun: error: \S+: tasks? [\d,-]+: Out Of Memory'
    message: the node ran out of host memory
    advice: ask for more memory with `sbatch.mem` in the profile, or find what the build now holds on the host

  # Images and containers. The inner line decides, since pyxis wraps every cause alike.
  - name: image-refused
    log: 'returned error code: 40[0-4]'
    blame: definition
    code: setup_failed
    message: the registry does not know the image, or refuses it
    advice: check the URL that was really requested, and the credentials that enroot uses
  - name: registry-down
    log: 'returned error code: (5\d\d|429)|curl: \((6|7|18|28|35|52|56)\)'
    blame: infrastructure
    code: setup_failed
    retry: true
    message: the registry did not answer properly
    advice: run it again later
  - name: node-disk-full
    log: 'Write failed because No space left on device'
    blame: infrastructure
    code: setup_failed
    retry: true
    blames_node: true
    message: there is no room to unpack the image
    advice: free enroot's cache and temporary folders; if every node does this, move them
  - name: gpu-hook
    log: 'nvidia\.sh exited with return code'
    blame: infrastructure
    code: setup_failed
    retry: true
    blames_node: true
    message: the container's GPU hook failed
    advice: read the line before the hook's; if every node does this, the image does not fit the driver

  # Hardware
  - name: gpu-memory-error
    log: 'uncorrectable ECC error encountered|CUDA_ERROR_ECC_UNCORRECTABLE'
    blame: infrastructure
    retry: true
    blames_node: true
    message: a GPU had an uncorrectable memory error
    advice: have the node drained; until then stagectl avoids it
  - name: gpu-lost
    log: 'GPU has fallen off the bus|uncorrectable NVLink error|NVRM: Xid \(PCI:[^)]*\): ((48|64|74|79|95|119|120)\b|.* Fatal)'
    blame: infrastructure
    retry: true
    blames_node: true
    message: a GPU or an NVLink was lost
    advice: have the node drained; until then stagectl avoids it

  # Transport and MPI
  - name: ucx-without-cuda
    log: 'VRAM memory is detected as host by UCX|registerMem: registration failed'
    blame: definition
    message: UCX cannot register GPU memory
    advice: set UCX_TLS under `env` in the profile so that it holds the CUDA transports, or list it under `unset_env`
  - name: ucx-device
    log: 'UCX +ERROR +mlx5dv_devx_obj_create|Unexpected UCX error: Out of memory'
    blame: infrastructure
    retry: true
    message: UCX could not create its device resources, which is not a lack of GPU memory
    advice: if it happens again, check the locked-memory limit and UCX_NET_DEVICES
  - name: mpi-mismatch
    log: 'OPAL ERROR: Unreachable in file pmix|appears to have been direct launched using "srun"|PMI2_Init failed to ini?tialize|Invalid MPI type|plugin name for mpi/'
    blame: definition
    message: srun lacks this kind of MPI, or the image's MPI does not fit it
    advice: set `mpi` in the profile to one of `srun --mpi=list` that the image was built for
  - name: pmix-fence
    log: 'pmixp_coll_\w+: .*collective timeout'
    blame: infrastructure
    retry: true
    message: the ranks did not all reach MPI's start-up fence in time
    advice: if it happens again, see whether every rank's container had started

  # The product
  - name: illegal-memory-access
    log: 'an illegal memory access was encountered'
    message: a kernel accessed invalid memory
    advice: treat it as a bug even if the next run passes; CUDA_LAUNCH_BLOCKING=1 shows the kernel
  - name: gpu-out-of-memory
    log: 'OutOfMemoryError: |CUDA out of memory|CUDA (runtime )?error.*: out of memory'
    message: a GPU ran out of memory
    advice: lower the batch size or the KV cache's share, or find what the build now allocates
  - name: fill-does-not-fit
    log: 'Insufficient KV cache for gen-only benchmark mode'
    blame: definition
    message: GEN cannot hold the requests that its fill waits for
    advice: lower the concurrency, or give GEN a larger batch and KV cache

  # Steps
  - name: inherited-slurm-variables
    log: 'SLURM_MEM_PER_NODE are mutually exclusive|CPU binding outside of job step allocation|Failed to parse --cpu-bind'
    blame: definition
    code: setup_failed
    message: srun refused its options
    advice: check `srun` in the profile, and the SLURM_ variables that the site sets
  - name: step-not-launched
    log: 'Unable to create step for job|timeout waiting for task launch|Application launch failed|Unable to confirm allocation'
    blame: infrastructure
    code: setup_failed
    retry: true
    message: Slurm did not launch the step
    advice: if it happens again, check `srun` and `sbatch` in the profile
  - name: step-waits
    log: 'step creation (temporarily|still) disabled'
    blame: definition
    code: timeout
    echo: true
    message: the step waits for resources that another step holds
    advice: remove `exclusive`, `exact` or `overlap` from `srun` in the profile

  # Files, ports and installs
  - name: port-taken
    log: '\[Errno (98|48)\] .*[Aa]ddress already in use'
    blame: infrastructure
    retry: true
    message: another process took the server's port
    advice: run it again
  - name: stale-file-handle
    log: '\[Errno 116\] Stale file handle'
    blame: infrastructure
    retry: true
    message: a file on shared storage changed under the process
    advice: keep kernel caches on the node's own disk
  - name: disk-full
    log: 'No space left on device|Disk quota exceeded'
    blame: infrastructure
    message: a file system is full
    advice: free space; `stagectl clean` removes old runs and caches
  - name: install-race
    log: 'failed to remove directory .*Directory not empty|E: Failed to fetch '
    blame: infrastructure
    code: setup_failed
    retry: true
    message: the install met another job's, or a package mirror in mid-update
    advice: install into the image or in `build`, not into a shared environment
  - name: client-out-of-sockets
    log: 'Too many open files|Cannot assign requested address'
    blame: definition
    message: a process ran out of file descriptors or ports
    advice: raise `ulimit -n` for the job, or lower the concurrency
  - name: program-missing
    log: ': exec: \S+: not found|\.sh: (line )?\d+: \S+: (command )?not found'
    blame: definition
    code: setup_failed
    message: a program is not on PATH
    advice: name an image that has the engine, or install it in `setup`; --simulate needs none
  - name: python-import
    log: '\b(ModuleNotFoundError|ImportError): |Error while finding module specification|: No module named '
    code: setup_failed
    message: a Python import failed
    advice: check that the image or `setup` installs the build and what it requires

  # What often follows from another failure
  - name: kv-starvation
    log: 'Timed out waiting for context KV cache transfer|active_requests, scheduled 0 context requests'
    code: deadlock
    echo: true
    message: CTX waits for transfers that GEN does not serve, so it cannot free its KV cache
    advice: see where GEN waits in the stacks; a larger CTX cache hides this and does not cure it
  - name: kv-transfer-timeout
    log: '(Decode transfer|Prefill bootstrap) failed for request .* timed out after'
    echo: true
    message: KV transfers timed out
    advice: compare the CTX and GEN logs at the first one; the limit may only be too short for this workload
  - name: infiniband
    log: 'NCCL WARN NET/IB ?: Got completion from peer'
    blame: infrastructure
    retry: true
    echo: true
    message: an InfiniBand transfer failed, and no peer had died before
    advice: if it happens again, have the links of this node and of the peer in the line checked
  - name: nixl-disconnect
    log: 'NIXL_ERR_REMOTE_DISCONNECT'
    blame: infrastructure
    retry: true
    echo: true
    message: a NIXL connection dropped, and no peer had died before
    advice: if it happens again, have the fabric checked
  - name: collective-hang
    log: 'Hang detected after \d+|Watchdog caught collective operation timeout'
    echo: true
    message: ranks waited for each other in a collective
    advice: compare the ranks' stacks or last lines, and find the one that is elsewhere
  - name: workers-dropped-out
    log: 'no responders: no responders'
    echo: true
    message: the frontend lost its workers from service discovery
    advice: look for a lost lease or a restart in the workers' logs
  - name: engine-dead
    log: 'EngineDeadError|Executor worker returned error'
    echo: true
    message: the engine behind the server died
    advice: read the logs of the worker's other ranks
  - name: peer-gone
    log: 'Connection (reset|closed) by (remote )?peer|ncclRemoteError|BrokenPipeError'
    echo: true
    message: a peer closed the connection
    advice: read the logs of the processes that it talks to
  - name: container-start
    log: "pyxis: (failed to import docker image|couldn't start container)"
    blame: infrastructure
    code: setup_failed
    retry: true
    echo: true
    message: the container did not start
    advice: read the lines that pyxis relays from enroot
  - name: no-setpriv
    log: '^stagectl: the image lacks setpriv'
    blame: definition
    code: setup_failed
    message: the image lacks setpriv, without which root could undo its read-only mounts
    advice: "add util-linux to the image, or set `srun: {no-container-remap-root: true}` in the profile"
  - name: client-errors
    log: '^Error type: .*, Count: \d+'
    echo: true
    message: the client lists its errors by type
