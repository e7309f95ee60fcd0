# yaml-language-server: $schema=../../schemas/stage.schema.json
extends: _deepseek-r1-8k1k.yaml
name: GB300-20_GPUs-5_Nodes-PyTorch-Disagg-PerfSanity-CTX3-NODE1-GPU4-GEN1-NODE2-GPU8-Post-Merge-1
selector: disagg_upload-e2e-gb300_deepseek-r1-fp4_8k1k_con512_ctx3_dep4_gen1_dep8_eplb0_mtp1_ccb-NIXL
description: Throughput, with three CTX workers that feed one GEN worker.
ctx: {workers: 3}
benchmark: {concurrency: 512}
