# yaml-language-server: $schema=../../schemas/stage.schema.json
version: 1
name: GB300-8_GPUs-2_Nodes-PyTorch-PerfSanity-Node2-GPU8-Post-Merge-1
selector: aggr_upload-gb300_deepseek_r1_fp4-dep8_mtp1_8k1k
description: One server over two nodes that does both prefill and decode.
when: post-merge
hardware: {gpu: GB300, gpus_per_node: 4}
engine: trtllm
model: deepseek_r1_0528_fp4_v2
model_dirs: {deepseek_r1_0528_fp4_v2: DeepSeek-R1/DeepSeek-R1-0528-FP4-v2}
env: {TLLM_LOG_LEVEL: INFO}
agg:
  config:
    tensor_parallel_size: 8
    moe_expert_parallel_size: 8
    enable_attention_dp: true
    max_batch_size: 32
    max_num_tokens: 8448
    cuda_graph_config: {enable_padding: true, max_batch_size: 32}
    kv_cache_config: {dtype: fp8, free_gpu_memory_fraction: 0.8, enable_block_reuse: false}
    moe_config: {backend: CUTEDSL}
    speculative_config: {decoding_type: MTP, num_nextn_predict_layers: 1}
    print_iter_log: true
benchmark: {concurrency: 256, rounds: 2, input_tokens: 8192, output_tokens: 1024}
limits: {total: 90m, startup: 45m}
