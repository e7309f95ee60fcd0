# yaml-language-server: $schema=../../schemas/stage.schema.json
extends: deepseek-r1-128k8k.yaml
name: GB300-12_GPUs-3_Nodes-PyTorch-Disagg-PerfSanity-CTX1-NODE1-GPU4-GEN1-NODE2-GPU8-Post-Merge-2
selector: disagg_upload-gen_only-gb300_deepseek-r1-fp4_128k8k_con256_ctx1_pp4_gen1_dep8_eplb0_mtp1_ccb-NIXL
description: The reference stage's decode step, timed once GEN's batch is full.
gen:
  config:
    max_batch_size: 32 # GEN must hold all 256 requests at once, on 8 attention replicas
    cuda_graph_config: {max_batch_size: 32}
benchmark: {mode: gen_only}
gate: null # the default: device step time against history
