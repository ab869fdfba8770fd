"""Times the staging of an input of 1,000 files against `fetch` of the same files, and checks what arrives.

small   1,000 files of 20 kB
large   1,000 files of 200 kB, stored in LFS
"""

import json
import shutil
from pathlib import Path

from downloads import REPO, fetch, require_same
from harness import (
    POD_LINK,
    Comparison,
    Measure,
    compare,
    run_uploader,
    workbench,
    write_json,
    write_manifest,
    write_tensor,
)

from uploader.sandbox import Link, Sandbox

FILES = 1000


def stage(hub: Sandbox, machine: Path, producer: str, original: Path) -> Measure:
    manifest = {
        "version": 1,
        "round": "user",
        "repos": {"data": {"id": REPO}},
        "inputs": [{"name": "all", "round": producer, "to": "in"}],
        "artifacts": [{"name": "scores", "files": "*.json"}],
    }
    machine.mkdir(exist_ok=True)
    (machine / "artifacts.yaml").write_text(json.dumps(manifest))
    measured = run_uploader(hub, machine, "fetch", str(machine), "--inputs")
    require_same(original, machine / "in")
    shutil.rmtree(machine / "in")
    return measured


def measure(workload: str, runs: int) -> dict[str, Comparison]:
    cold, cached = Comparison(), Comparison()
    with workbench(Link()) as (folder, hub):
        root = folder / "out"
        if workload == "small":
            write_json(root, FILES, FILES * 20_000, 100)
        else:
            for number in range(FILES):
                write_tensor(root / f"{number // 100}/{number}.safetensors", 200_000)
        hub.create_repo(REPO, private=True)
        producer = write_manifest(folder / "pod", root, REPO)
        run_uploader(hub, folder / "pod", "apply", producer, HF_HUB_DISABLE_XET="1")
        hub.link = POD_LINK
        for run in range(runs):
            fetched = fetch(hub, folder / f"laptop-{run}", REPO, root)
            for comparison in (cold, cached):
                comparison.baseline.append(fetched)
                comparison.ours.append(stage(hub, folder / f"user-{run}", producer, root))
    return {f"1,000 {workload} files, cold": cold, f"1,000 {workload} files, cached": cached}


if __name__ == "__main__":
    compare(__doc__, ["small", "large"], measure)
