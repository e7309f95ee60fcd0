# yaml-language-server: $schema=../../schemas/stage.schema.json
version: 1
name: GB300-4_GPUs-PyTorch-Disagg-PerfSanity-CTX2-NODE1-GPU1-GEN1-NODE1-GPU2-Post-Merge-1
selector: disagg_upload-e2e-gb300_gpt-oss-120b-fp4_1k1k_con64_ctx2_tp1_gen1_tp2_eplb0_mtp0_ccb-NIXL
description: Three workers that are smaller than a node, and share one.
when: post-merge
hardware: {gpu: GB300, gpus_per_node: 4}
placement: pack # spread over three nodes, they would leave 8 of 12 GPUs idle
engine: trtllm
model: gpt_oss_120b_fp4
model_dirs: {gpt_oss_120b_fp4: gpt_oss/gpt-oss-120b}
env: {TLLM_LOG_LEVEL: INFO}
ctx:
  workers: 2
  config:
    tensor_parallel_size: 1
    max_batch_size: 16
    max_num_tokens: 16384
    kv_cache_config: &cache {dtype: fp8, free_gpu_memory_fraction: 0.8, enable_block_reuse: false}
    cache_transceiver_config: &transceiver {backend: NIXL, max_tokens_in_buffer: 2048}
    disable_overlap_scheduler: true
    print_iter_log: true
gen:
  config:
    tensor_parallel_size: 2
    max_batch_size: 64
    max_num_tokens: 64
    cuda_graph_config: {enable_padding: true, max_batch_size: 64}
    kv_cache_config: *cache
    cache_transceiver_config: *transceiver
    print_iter_log: true
benchmark: {concurrency: 64, rounds: 4, input_tokens: 1024, output_tokens: 1024}
limits: {total: 45m, startup: 20m}
