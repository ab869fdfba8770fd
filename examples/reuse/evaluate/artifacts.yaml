version: 1
round: reuse_evaluate
root: out
repos:
  data: {id: lab/data, overflow: ["lab/data-{n}"]}

inputs:
  - {name: adapters, round: reuse_train, only: "*/adapter/**", to: in/adapters}

artifacts:
  - name: scores
    files: "*.json"
    expect: ["{hero,villain}.json"]
