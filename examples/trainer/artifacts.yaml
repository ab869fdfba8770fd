version: 1
round: trainer_example
root: ${OUT_ROOT:-out}

repos:
  data: {id: lab/data, private: true, overflow: ["lab/data-{n}"]}
  models: {id: lab/models, type: model, private: true, overflow: ["lab/models-{n}"]}

artifacts:
  - name: checkpoints
    files: ["checkpoint-*/**"]
    repo: models
    # The Trainer writes trainer_state.json last.
    each: {dir: "checkpoint-*", has: [model.safetensors, optimizer.pt, scheduler.pt, trainer_state.json]}
    keep_last: {dir: "checkpoint-*", count: 2}
  - name: model
    files: ["final/**"]
    repo: models
    expect: [final/config.json, final/model.safetensors]
  - name: logs
    files: ["metrics.jsonl", "runs/**"]
    repo: data
    live: true
