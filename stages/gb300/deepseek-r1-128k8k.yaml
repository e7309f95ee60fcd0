# yaml-language-server: $schema=../../schemas/stage.schema.json
# The servers follow this selector's workload at TensorRT-LLM's commit 9bb41814, with 2 rounds in place of 5.
# Later commits measure another configuration under it: a GEN batch of 32, forced acceptance, and the Python
# transceiver, which prints no consensus line. To measure that, run the workload from a checkout.
version: 1
name: GB300-12_GPUs-3_Nodes-PyTorch-Disagg-PerfSanity-CTX1-NODE1-GPU4-GEN1-NODE2-GPU8-Post-Merge-1
selector: disagg_upload-e2e-gb300_deepseek-r1-fp4_128k8k_con256_ctx1_pp4_gen1_dep8_eplb0_mtp1_ccb-NIXL
description: The reference stage. Long prompts make it sensitive to the transfer of the KV cache.
when: post-merge
hardware: {gpu: GB300, gpus_per_node: 4}
engine: trtllm
model: deepseek_r1_0528_fp4_v2
model_dirs: {deepseek_r1_0528_fp4_v2: DeepSeek-R1/DeepSeek-R1-0528-FP4-v2}
env:
  TLLM_LOG_LEVEL: INFO # the consensus line is logged at this level
  TRTLLM_SERVER_DISABLE_GC: "1"

ctx:
  workers: 1
  numa_bind: true
  env: &worker_env
    TRTLLM_WORKER_DISABLE_GC: "1"
    TRTLLM_ENABLE_PDL: "1"
    ENROOT_ALLOW_DEV: "yes"
  config:
    tensor_parallel_size: 1
    pipeline_parallel_size: 4
    context_parallel_size: 1
    moe_expert_parallel_size: 1
    enable_attention_dp: false
    max_batch_size: 1
    max_num_tokens: 131104
    cuda_graph_config: null
    kv_cache_config: {dtype: fp8, free_gpu_memory_fraction: 0.3, enable_block_reuse: false}
    moe_config: &moe {backend: CUTEDSL, use_low_precision_moe_combine: true}
    cache_transceiver_config: &transceiver {backend: NIXL, max_tokens_in_buffer: 131104}
    speculative_config: &mtp {decoding_type: MTP, num_nextn_predict_layers: 1}
    disable_overlap_scheduler: true
    print_iter_log: true

gen:
  workers: 1
  numa_bind: true
  env: *worker_env
  config:
    tensor_parallel_size: 8
    pipeline_parallel_size: 1
    context_parallel_size: 1
    moe_expert_parallel_size: 8
    enable_attention_dp: true
    enable_lm_head_tp_in_adp: true
    max_batch_size: 16
    max_num_tokens: 64
    cuda_graph_config: {enable_padding: true, max_batch_size: 16}
    kv_cache_config: {dtype: fp8, free_gpu_memory_fraction: 0.8, enable_block_reuse: false}
    moe_config: *moe
    cache_transceiver_config: *transceiver
    speculative_config: *mtp
    disable_overlap_scheduler: true
    num_postprocess_workers: 4
    stream_interval: 20
    print_iter_log: true

benchmark:
  mode: e2e
  concurrency: 256
  rounds: 2
  input_tokens: 131072
  output_tokens: 8192
  dataset: datasets/perf-ci/deepseek_r1-128k8k-20480-ratio-1_for_serve.json

evidence:
  - name: consensus
    role: ctx
    ranks: all
    log: 'context-transfer consensus version (?P<version>\d+).*cancellation=(?P<cancellation>\w+)'
    expect: {version: "1", cancellation: disabled}

gate: {metric: output_tokens_per_s, reference: 1550.25, tolerance: 10%}
limits: {total: 3h, startup: 1h, stall: 10m, shutdown: 60s}
