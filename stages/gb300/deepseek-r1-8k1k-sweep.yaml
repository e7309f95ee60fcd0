# yaml-language-server: $schema=../../schemas/stage.schema.json
extends: _deepseek-r1-8k1k.yaml
name: GB300-Disagg-Sweep-OnDemand-CTX{ctx.workers}-{gen}
description: Throughput against speed per user, for {ctx.workers} CTX and one {gen} GEN.
when: on-demand
matrix:
  ctx.workers: [1, 2]
  gen:
    dep4: {gen: {config: {tensor_parallel_size: 4, moe_expert_parallel_size: 4}}}
    dep8: {}
benchmark:
  concurrency: [16, 64, 256] # in turn, on the same servers
gate: false
