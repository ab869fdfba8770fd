version: 1
round: reuse_train
root: out
repos:
  models: {id: lab/models, type: model, overflow: ["lab/models-{n}"]}

artifacts:
  - name: adapters
    files: "*/adapter/**"
    each: {dir: "*/adapter", has: [adapter_config.json, adapter_model.safetensors], count: 2}
