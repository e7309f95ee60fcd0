# yaml-language-server: $schema=../../schemas/stage.schema.json
extends: gpt-oss-120b-packed.yaml
name: GB300-4_GPUs-PyTorch-Disagg-PerfSanity-CTX1-NODE1-GPU2-GEN1-NODE1-GPU2-1
selector: disagg_upload-e2e-gb300_gpt-oss-120b-fp4_1k1k_con32_ctx1_tp2_gen1_tp2_eplb0_mtp0_ccb-NIXL
description: A short run of the disaggregated path on one node, for every pull request.
when: pre-merge
ctx:
  workers: 1
  config: {tensor_parallel_size: 2}
benchmark: {concurrency: 32, rounds: 2}
limits: {total: 30m}
