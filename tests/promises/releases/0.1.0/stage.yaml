version: 1
name: small
hardware: {gpu: GB300, gpus_per_node: 2}
engine: trtllm
model: example/model
env: {TLLM_LOG_LEVEL: INFO}
ctx: {workers: 1, config: {pipeline_parallel_size: 2, cache_transceiver_config: {backend: NIXL}}}
gen: {workers: 1, config: {tensor_parallel_size: 1}}
benchmark: {concurrency: 2, input_tokens: 128, output_tokens: 16}
evidence:
  - {name: consensus, role: ctx, log: 'consensus version (?P<version>\d+)', expect: {version: 1}}
limits: {total: 10m}
