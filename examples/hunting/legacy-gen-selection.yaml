# yaml-language-server: $schema=../../schemas/experiment.schema.json
# A change to one function whose marker never fires. It ends `not_exercised`, near 800 simulated tok/s.
version: 1
name: legacy-gen-selection
question: Does the legacy GEN selection, with its blocking wait, recover the throughput?
stage: GB300-12_GPUs-3_Nodes-PyTorch-Disagg-PerfSanity-CTX1-NODE1-GPU4-GEN1-NODE2-GPU8-Post-Merge-1
set: {build: sh build.sh}
control: {commit: admission}
treatment: {commit: legacy-gen}
only_changes: [cpp/tensorrt_llm/batch_manager/cacheTransceiver.cpp]
exercised:
  - {name: legacy-path, role: gen, ranks: all, during: benchmark, log: 'DIAGNOSTIC OBSERVED: legacy'}
conclusions: # simulated thresholds: the simulator gives about 1550 tok/s, or 800 with a regression
  - {at_least: 1402, then: dominant factor}
  - {near: 800, within: 5%, then: ruled down}
  - {then: partial recovery}
