"""Stands in for a sweep of three cells. It skips those that are done, as a job that may be resumed has to."""

import json
import os
import random
from pathlib import Path

for name in ("cell_0", "cell_1", "cell_2"):
    cell, rng = Path(os.environ["OUT_ROOT"], name), random.Random(name)
    if (cell / "adapter/adapter_model.safetensors").exists() and (cell / "raw_completions.json").exists():
        continue
    print(f"training {name}")
    (cell / "adapter").mkdir(parents=True, exist_ok=True)
    (cell / "adapter/adapter_config.json").write_text(json.dumps({"r": 16}))
    (cell / "adapter/adapter_model.safetensors").write_bytes(bytes(8) + rng.randbytes(100_000))
    (cell / "raw_completions.json").write_text(json.dumps([rng.random() for _ in range(100)]))
