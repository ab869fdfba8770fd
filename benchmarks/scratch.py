"""Measures what a job with 20 checkpoints of 200 MB and `keep_last: 2` stores and sends. It is one run.

The job saves every 5 s, the last time at its very end. The link is a model of a pod's.
"""

import json
import shutil
import sys
import time
from pathlib import Path

from harness import run_uploader, workbench, write_manifest, write_tensor

from uploader.sandbox import Sandbox

CHECKPOINTS, CHECKPOINT_BYTES, PAUSE_SECONDS = 20, 200_000_000, 5.0
ROLLING = [{"name": "all", "files": "**", "keep_last": {"dir": "checkpoint-*", "count": 2}}]


def train(root: Path) -> None:
    for step in range(1, CHECKPOINTS + 1):
        time.sleep(PAUSE_SECONDS)
        # The content follows from the name, and no two checkpoints are to share a chunk.
        write_tensor(root / f"checkpoint-{step}/{step}", CHECKPOINT_BYTES)
        (root / f"checkpoint-{step}/{step}").rename(root / f"checkpoint-{step}/model.safetensors")
        (root / f"checkpoint-{step}/trainer_state.json").write_text(json.dumps({"global_step": step}))
    (root.parent / "ended").write_text(str(time.time()))


def stored(hub: Sandbox) -> float:
    """In checkpoints."""
    return sum(hub.stored_bytes(repo, repo_type=kind) for kind, repo in hub.repos()) / CHECKPOINT_BYTES


def main() -> None:
    with workbench() as (folder, hub):
        root, samples = folder / "out", []
        hub.create_repo("bench/data", private=True)

        def sampling(request, proceed):
            reply = proceed()
            if request.kind in ("bucket-batch", "commit", "xet-shard"):
                samples.append(stored(hub))
            return reply

        hub.intercept = sampling
        manifest = write_manifest(folder / "pod", root, "bench/data", artifacts=ROLLING)
        job = [sys.executable, __file__, str(root)]
        beside = run_uploader(
            hub, folder / "pod", "run", manifest, "--every", "2", "--settle", "1", "--", *job
        )
        after_the_end = time.time() - float((folder / "ended").read_text())
        print(f"Checkpoints stored: {max(samples):.2f} at the peak, {stored(hub):.2f} at the end")
        print(f"Bytes sent: {beside.sent_bytes / CHECKPOINTS / CHECKPOINT_BYTES:.3f} times theirs")
        print(f"Commits: {beside.commits}")
        hub.intercept = None
        shutil.rmtree(root / ".uploader")
        plain = run_uploader(
            hub, folder / "plain", "apply", write_manifest(folder / "plain", root, "bench/plain")
        )
        times = f"{after_the_end:.1f} s / {plain.seconds:.1f} s = {after_the_end / plain.seconds:.2f}"
        print(f"From its end to exit 0, against a plain apply of all: {times}")


if __name__ == "__main__":
    if sys.argv[1:]:
        train(Path(sys.argv[1]))
    else:
        main()
