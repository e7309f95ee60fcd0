# yaml-language-server: $schema=../../schemas/stage.schema.json
# What the 8k1k stages share. A file whose name starts with _ is no stage by itself.
extends: deepseek-r1-128k8k.yaml
ctx:
  config:
    tensor_parallel_size: 4
    pipeline_parallel_size: 1
    moe_expert_parallel_size: 4
    enable_attention_dp: true
    max_batch_size: 2
    max_num_tokens: 16896
    kv_cache_config: {free_gpu_memory_fraction: 0.6}
    cache_transceiver_config: &transceiver {max_tokens_in_buffer: 16384}
gen:
  config:
    max_batch_size: 64
    max_num_tokens: 128
    cuda_graph_config: {max_batch_size: 64}
    cache_transceiver_config: *transceiver
benchmark: {input_tokens: 8192, output_tokens: 1024, dataset: null}
evidence: null # only pipeline-parallel CTX ranks need a consensus
gate: null
limits: {total: 90m, startup: 45m}
