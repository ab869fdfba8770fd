"""Measures `status` of many rounds in one repo, on a model of a pod's link. Each figure is one run.

The rounds are listed by a manifest each, by one manifest with a parameter, and by their repo.

Usage: python benchmarks/status.py [--rounds 500]
"""

import argparse
import json
import os
import sys
from pathlib import Path

from harness import run_uploader, workbench

from uploader.formats.attempts import Attempt, Origin, Stage
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, Record, encode_record
from uploader.sandbox import Sandbox

REPO = Repo("bench/data", "dataset")
FILES_PER_RECORD, RECORDS_PER_ROUND = 25, 2
MANIFEST = """\
version: 1
round: "{round}"
root: out
repos:
  data: {{id: bench/data, overflow: ["bench/data-{{n}}"]}}
artifacts:
  - name: completions
    files: ["cell_*/*.json"]
    each: {{dir: "cell_*", has: [0.json]}}
ignore:
  - {{files: ["wandb/", "**/*.lock"], reason: scratch}}
"""


def records_of(number: int) -> dict[str, bytes]:
    """Those of a round that was sent in several commits. `status` reads no other file, so none is made."""
    name, records, origin = f"sweep_{number}", [], Origin("pod", 1)
    files = FILES_PER_RECORD * RECORDS_PER_ROUND
    note = Attempt("pod", 1, stage=Stage.FINISHED, files=files, params={"number": str(number)})
    for cell in range(RECORDS_PER_ROUND):
        paths = [f"cell_{cell}/{n}.json" for n in range(FILES_PER_RECORD)]
        blobs = {path: Blob.of(f"{name}/{path}", f"{name}/{path}".encode()) for path in paths}
        entries = [
            Entry(path, blob.path, "completions", 1, blob.size, blob.sha256, REPO, "", (blob,), origin=origin)
            for path, blob in blobs.items()
        ]
        records.append(Record(entries, [note]))
    return dict(encode_record(name, record, REPO) for record in records)


def write_manifest(folder: Path, text: str) -> None:
    folder.mkdir(parents=True)
    (folder / "artifacts.yaml").write_text(text)


def measure(what: str, hub: Sandbox, machine: Path, source: str, rounds: int) -> None:
    run = run_uploader(hub, machine, "status", source, "--strict", "--json")
    [output] = (line for line in (machine / "log").read_text().splitlines() if line.startswith("{"))
    if (states := [row["state"] for row in json.loads(output)["rounds"]]) != ["complete"] * rounds:
        sys.exit(f"{what}: {states.count('complete')} of {len(states)} rows are complete, not {rounds}")
    downloads = sum(request.kind == "resolve" for request in hub.requests)
    last_minutes_load, _, _ = os.getloadavg()
    cells = (
        f"{run.seconds:.1f}",
        f"{run.cpu_seconds:.1f}",
        f"{run.sandbox_cpu_seconds:.1f}",
        f"{run.requests:,}",
        f"{downloads:,}",
        f"{last_minutes_load:.1f}",
    )
    print(f"| {what} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    rounds = parser.parse_args().rounds
    print(
        "| `status` | Seconds | CPU seconds | Sandbox's CPU seconds | Requests | Downloads among "
        "them | Load |"
    )
    print("|---|---|---|---|---|---|---|")
    with workbench() as (folder, hub):
        hub.whole_repo_listing_fails = True
        hub.create_repo(REPO.id, private=True)
        hub.put(REPO.id, {path: content for n in range(rounds) for path, content in records_of(n).items()})
        for number in range(rounds):
            write_manifest(folder / f"each/sweep_{number}", MANIFEST.format(round=f"sweep_{number}"))
        write_manifest(folder / "one", MANIFEST.format(round="sweep_{number}") + "params: {number: }\n")
        sources = {
            f"{rounds:,} manifests": str(folder / "each"),
            f"One manifest, {rounds:,} rounds": str(folder / "one"),
            "--repo": f"--repo={REPO.id}",
        }
        for number, (label, source) in enumerate(sources.items()):
            for run in ("cold", "again"):
                measure(f"{label}, {run}", hub, folder / f"laptop-{number}", source, rounds)


if __name__ == "__main__":
    main()
