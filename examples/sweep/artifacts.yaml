# Eight conditions by four seeds: models in one folder, evals in another, and figures in git.
version: 1
round: sweep
root: {models: out/models, evals: out/evals, figures: out/paper/figures}
repos:
  data: {id: lab/data, overflow: ["lab/data-{n}"]}
  models: {id: lab/models, type: model, overflow: ["lab/models-{n}"]}

artifacts:
  - name: models
    files: "models/*/{adapter,merged}/**"
    repo: models
    strip: "models/{condition}_seed{seed}"
    prefix: "sweep/{condition}/seed{seed}"
    each:
      - {dir: "models/*/adapter", count: 32, has: [adapter_config.json, adapter_model.safetensors]}
      - {dir: "models/*/merged", count: 32, has: [config.json, "*.safetensors"]}
  - name: evals
    files: "evals/*/*.json"
    repo: data
    strip: "evals/{condition}_seed{seed}"
    prefix: "sweep/{condition}/seed{seed}"
    each: {dir: "evals/*", count: 32, has: [scores.json]}

in_git:
  - files: "figures/**"
