# yaml-language-server: $schema=../../schemas/stage.schema.json
version: 1
name: CPU-SmolLM2-llamacpp
description: A real model on this machine, without a GPU. docs/tutorial.md says what to install.
when: on-demand
hardware: {gpu: none, gpus_per_node: 0}
engine: command
model: SmolLM2-135M-Instruct    # a folder with the tokenizer, and the model.gguf that tools/to-gguf wrote
agg:
  command: >-
    exec llama-server --model "$STAGECTL_MODEL/model.gguf" --host "$STAGECTL_HOST" --port "$STAGECTL_PORT"
  config: {ctx-size: 1024, parallel: 2, threads: 1, offline: true}
  health: /health
  shutdown_log: cleaning up before exit
benchmark: {client: aiperf, endpoint: chat, concurrency: 2, rounds: 2, input_tokens: 16, output_tokens: 8}
evidence:
  - {name: whole-context, role: agg, during: benchmark, log: 'stop processing.*truncated = (?P<truncated>\d)', expect: {truncated: '0'}}
gate: false                     # four requests on a shared CPU are too few to compare
limits: {total: 10m, startup: 2m}
