"""Wrote the folder 0.1.0/ beside it. It runs on commit 24582c4, which is release 0.1.0, and on no later one:

    git worktree add ../released 24582c4
    PYTHONPATH=../released python tests/released/generate_0_1_0.py

Run it to pin more of that release, never to make a test pass.
"""

import json
import os
import shutil
import tempfile
from importlib import import_module
from pathlib import Path

from stored import ENDPOINT, STORED, commits_of, isolate, write

import uploader
from uploader.sandbox import Sandbox

MANIFEST = """\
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
"""
OUTPUTS = {
    "plain/a.json": b'{"score": 1}\n',
    "plain/tensor.npy": bytes(range(64)),
    "state.json": b'{"step": 1}\n',
    "packed/cell/1.json": '{"text": "na\u00efve"}\r\n'.encode(),
    "packed/cell/2.dat": b"\x00\xff\xfe",
    "packed/empty.txt": b"",
    "split/draw.jsonl": b"".join(b'{"draw": %d}\n' % n for n in range(20)),
    **{f"consolidated/{n}.json": b'{"n": %d}\n' % n for n in range(4)},
    "adapter/adapter_config.json": b"{}\n",
    "adapter/adapter_model.safetensors": bytes(range(100)),
    "optimizer.pt": bytes(16),
    "train.out": b"step 1\n",
}


def run_the_round(hub, disk):
    def leave_room(room):
        cap = len(hub.files("lab/data")) + room
        hub.max_files = lambda repo_type, repo_id: cap if repo_id == "lab/data" else 1000

    write(disk, {"artifacts.yaml": MANIFEST.encode()})
    write(disk / "out", OUTPUTS)
    uploader.apply(disk)
    # With no slot to spare, the records are merged into one that names earlier commits.
    leave_room(0)
    write(disk / "out", {"state.json": b'{"step": 2}\n'})
    uploader.apply(disk)
    uploader.consolidate("lab/data", "r/consolidated", yes=True)
    leave_room(0)
    write(disk / "out", {f"late/{n}.json": b'{"late": %d}\n' % n for n in range(2)})
    uploader.apply(disk)
    uploader.preflight(disk, count=True, census=disk / "census.json")


def store(hub, disk):
    commits = []
    for number, commit in enumerate(commits_of(hub), 1):
        write(STORED / "commits" / str(number), commit["added"])
        commits.append({"folder": str(number)} | commit | {"added": list(commit["added"])})
    (STORED / "commits.json").write_text(json.dumps(commits, indent=1) + "\n")
    resolved = disk / "artifacts.resolved.json"
    resolved.write_text(resolved.read_text().replace(hub.endpoint, ENDPOINT))
    shutil.copytree(disk, STORED / "disk")
    (STORED / ".gitattributes").write_text("* -text\n")


def main(scratch):
    # Lowered, so that a split file takes a few lines.
    limits = import_module("uploader.planning.limits")
    limits.SPLIT_ABOVE_BYTES, limits.PART_BYTES = 200, 150
    isolate(scratch)
    shutil.rmtree(STORED, ignore_errors=True)
    with Sandbox(scratch / "hub") as hub:
        os.environ["HF_ENDPOINT"] = hub.endpoint
        run_the_round(hub, scratch / "disk")
        store(hub, scratch / "disk")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
