"""Stands in for the training of two adapters. Usage: python train.py SEED"""

import json
import random
import sys
from pathlib import Path

for name in ("hero", "villain"):
    folder, weights = Path("out", name, "adapter"), random.Random(name + sys.argv[1]).randbytes(100_000)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps({"r": 16}))
    (folder / "adapter_model.safetensors").write_bytes(bytes(8) + weights)
