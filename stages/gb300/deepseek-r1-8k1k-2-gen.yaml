# yaml-language-server: $schema=../../schemas/stage.schema.json
extends: _deepseek-r1-8k1k.yaml
name: GB300-20_GPUs-5_Nodes-PyTorch-Disagg-PerfSanity-CTX1-NODE1-GPU4-GEN2-NODE2-GPU8-Post-Merge-1
selector: disagg_upload-e2e-gb300_deepseek-r1-fp4_8k1k_con16_ctx1_dep4_gen2_tep8_eplb0_mtp1_ccb-NIXL
description: Latency, with two tensor-parallel GEN workers that hold small batches.
gen:
  workers: 2
  config:
    enable_attention_dp: false
    enable_lm_head_tp_in_adp: false
    max_batch_size: 8
    max_num_tokens: 16
    cuda_graph_config: {max_batch_size: 8}
    moe_config: {backend: TRTLLM}
benchmark: {concurrency: 16, rounds: 8}
gate:
  - {metric: output_tokens_per_s}
  - {metric: median_tpot_ms}
