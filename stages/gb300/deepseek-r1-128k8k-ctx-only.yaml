# yaml-language-server: $schema=../../schemas/stage.schema.json
extends: deepseek-r1-128k8k.yaml
name: GB300-4_GPUs-PyTorch-PerfSanity-Post-Merge-1
selector: aggr_upload-ctx_only-gb300_deepseek-r1-fp4_128k8k_con256_ctx1_pp4_gen1_dep8_eplb0_mtp1_ccb-NIXL
description: The reference stage's prefill, on one server.
benchmark: {mode: ctx_only}
evidence: null # nothing is transferred, so there is no consensus
gate: null # the default: total throughput against history
