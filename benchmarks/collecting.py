"""Measures `gc` of many rounds in one repo, on a model of a pod's link. Each figure is one run.

A tenth of each round's files are in LFS, and each of those has replaced an earlier version a month ago.

Usage: python benchmarks/collecting.py [--rounds 500] [--files 200000]
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

from harness import run_uploader, workbench

from uploader.formats.attempts import Attempt, Origin, Stage
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, Record, encode_record
from uploader.sandbox import Sandbox

REPO = Repo("bench/data", "dataset")
LFS_FILE_BYTES = 100


def commit_of(name: str, paths: list[str], version: int) -> dict[str, bytes]:
    """The files of one pass, with their record."""
    contents = {path: f"{name}/{path} {version}".encode().ljust(LFS_FILE_BYTES) for path in paths}
    origin, entries = Origin("pod", version), []
    for path, content in contents.items():
        blob = Blob.of(f"{name}/{path}", content)
        entries.append(
            Entry(path, blob.path, "all", version, blob.size, blob.sha256, REPO, "", (blob,), origin=origin)
        )
    note = Attempt("pod", version, stage=Stage.FINISHED, files=len(entries))
    record_path, record = encode_record(name, Record(entries, [note]), REPO)
    return {f"{name}/{path}": content for path, content in contents.items()} | {record_path: record}


def add_round(hub: Sandbox, manifests: Path, name: str, files: int) -> int:
    """Returns its dead bytes."""
    paths = [f"cell_{n // 100}/{n}.{'json' if n % 10 else 'npy'}" for n in range(files)]
    replaced = paths[::10]
    hub.put(REPO.id, commit_of(name, paths, 1))
    hub.put(REPO.id, commit_of(name, replaced, 2))
    manifest = {
        "version": 1,
        "round": name,
        "root": "out",
        "repos": {"data": {"id": REPO.id, "overflow": [REPO.id + "-{n}"]}},
        "artifacts": [{"name": "all", "files": "**", "mutable": True}],
    }
    (manifests / name).mkdir(parents=True)
    (manifests / name / "artifacts.yaml").write_text(json.dumps(manifest))
    return len(replaced) * LFS_FILE_BYTES


def measure(what: str, hub: Sandbox, folder: Path, dead_bytes: int, *options: str) -> None:
    run = run_uploader(hub, folder / "laptop", "gc", str(folder / "rounds"), "--json", *options)
    [output] = (line for line in (folder / "laptop/log").read_text().splitlines() if line.startswith("{"))
    if (freeable := json.loads(output)["repos"][0]["freeable"]) != dead_bytes:
        sys.exit(f"{what}: {freeable} bytes are freeable, not {dead_bytes}")
    is_download = Counter(request.kind == "resolve" for request in hub.requests)
    cells = (
        f"{run.seconds:.1f}",
        f"{run.cpu_seconds:.1f}",
        f"{is_download[False]:,}",
        f"{is_download[True]:,}",
        f"{run.peak_bytes / 1e6:.0f}",
    )
    print(f"| {what} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--files", type=int, default=200_000)
    arguments = parser.parse_args()
    print("| `gc` | Seconds | CPU seconds | API requests | Downloads | Peak MB |\n|---|---|---|---|---|---|")
    with workbench() as (folder, hub):
        hub.create_repo(REPO.id, private=True)
        files, names = arguments.files // arguments.rounds, (f"sweep_{n}" for n in range(arguments.rounds))
        dead_bytes = sum(add_round(hub, folder / "rounds", name, files) for name in names)
        hub.age(30)
        measure("Dry, cold", hub, folder, dead_bytes)
        measure("With `--yes`, after that", hub, folder, dead_bytes, "--yes")
        if (stored := hub.stored_bytes(REPO.id)) != dead_bytes:
            sys.exit(f"{stored} bytes are left, where the live files have {dead_bytes}")


if __name__ == "__main__":
    main()
