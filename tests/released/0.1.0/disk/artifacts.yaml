version: 1
round: r
root: out
repos:
  data: {id: lab/data, overflow: ["lab/data-{n}"]}
  models: {id: lab/models, type: model}
artifacts:
  - {name: plain, files: ["plain/**"], repo: data}
  - {name: state, files: [state.json], repo: data, mutable: true}
  - {name: packed, files: ["packed/**"], repo: data, pack: true, prefix: r/raw, strip: packed}
  - {name: split, files: ["split/**"], repo: data, split: true}
  - {name: consolidated, files: ["consolidated/**"], repo: data}
  - {name: late, files: ["late/**"], repo: data, count: {min: 0}}
  - {name: adapter, files: ["adapter/**"], repo: models}
discard:
  - {files: [optimizer.pt], reason: only needed to resume, regen_recipe: python train.py}
ignore:
  - {files: ["*.out"], reason: not results}
