# yaml-language-server: $schema=../../schemas/stage.schema.json
version: 1
name: CPU-SmolLM2-vllm-disaggregated
description: Real prefill and decode workers on one node, without a GPU. docs/engines.md says what to install.
when: on-demand
hardware: {gpu: none, gpus_per_node: 0}
placement: pack
engine: vllm
frontend: {kind: dynamo}
model: SmolLM2-135M-Instruct
env:
  VLLM_NO_USAGE_STATS: "1"
  VLLM_LOG_STATS_INTERVAL: "1"    # so that a short load shows its transfers
  VLLM_CPU_KVCACHE_SPACE: "1"     # GiB
  VLLM_CPU_OMP_THREADS_BIND: nobind
  OMP_NUM_THREADS: "1"
  TORCHDYNAMO_DISABLE: "1"        # or the first request waits minutes for a C++ compiler
  VLLM_HOST_IP: 127.0.0.1         # this and the next three keep the workers on loopback
  GLOO_SOCKET_IFNAME: lo
  UCX_NET_DEVICES: lo
  UCX_TLS: tcp,self
ctx:
  config: &worker
    max-model-len: 512
    max-num-seqs: 4
    dtype: float32
    enforce-eager: true
    enable-prefix-caching: false
    kv-transfer-config: {kv_connector: NixlConnector, kv_role: kv_both, kv_buffer_device: cpu}
gen:
  config: *worker
benchmark:
  client: aiperf
  concurrency: 2
  rounds: 4
  input_tokens: 160
  output_tokens: 8
  args: [--workers-max, "1", --record-processors, "1"]    # or aiperf starts a process for each core
evidence:
  - {name: kv-moved, role: gen, log: 'External prefix cache hit rate: 100\.0%'}
gate: false                       # eight requests on a shared CPU are too few to compare
limits: {total: 25m, startup: 15m, stall: 3m}
