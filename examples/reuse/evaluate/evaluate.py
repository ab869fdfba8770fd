"""Stands in for an evaluation of the adapters that `uploader run` has put into in/adapters."""

import json
from pathlib import Path

Path("out").mkdir(exist_ok=True)
for cell in Path("in/adapters").iterdir():
    weights = (cell / "adapter/adapter_model.safetensors").read_bytes()
    Path("out", f"{cell.name}.json").write_text(json.dumps({"score": sum(weights) / len(weights)}))
