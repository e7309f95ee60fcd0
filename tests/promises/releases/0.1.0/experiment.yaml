# yaml-language-server: $schema=../../schemas/experiment.schema.json
# A setting as the whole treatment. It ends "ruled down", near 800 simulated tok/s.
version: 1
name: admission-bypass
question: Is the executor's admission gate the dominant source of the loss?
stage: GB300-12_GPUs-3_Nodes-PyTorch-Disagg-PerfSanity-CTX1-NODE1-GPU4-GEN1-NODE2-GPU8-Post-Merge-1
set: {build: sh build.sh}
control: {commit: admission}
treatment:
  set:
    gen.env.TRTLLM_DIAGNOSTIC_DISAGG_ADMISSION_BYPASS: "1"
    simulator.markers: # what a real engine would print because of that variable
      - {role: gen, at: traffic, line: "DIAGNOSTIC OBSERVED: the default gate would have deferred requests"}
only_changes: [gen.env.TRTLLM_DIAGNOSTIC_DISAGG_ADMISSION_BYPASS, simulator.markers]
exercised:
  - {name: gate-would-bind, role: gen, ranks: all, during: benchmark, log: 'DIAGNOSTIC OBSERVED: the default gate'}
conclusions: # simulated thresholds: the simulator gives about 1550 tok/s, or 800 with a regression
  - {at_least: 1402, then: dominant factor}
  - {near: 800, within: 5%, then: ruled down}
  - {then: partial recovery}
