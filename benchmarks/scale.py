"""Measures how time and memory grow with a round. Only the large files have a modelled link.

Last, it compares `plan` with captures against without, by the medians of runs that take turns.

Usage: python benchmarks/scale.py [--files 255000 1000000] [--gigabytes 1 10] [--captures 255000]
"""

import argparse
import json
import os
import shutil
import statistics
from collections.abc import Callable
from pathlib import Path

from harness import (
    RELEASE,
    Measure,
    commits_to,
    run_release,
    run_uploader,
    seconds_to_stop,
    workbench,
    write_json,
    write_manifest,
    write_tensor,
)

from uploader.sandbox import Link, Sandbox

FILE_BYTES = 4355
PLAN_RUNS = 5


def show(what: str, measure: Measure) -> None:
    cells = (
        f"{measure.seconds:.1f}",
        f"{measure.cpu_seconds:.1f}",
        f"{measure.sandbox_share:.0%}",
        measure.requests,
        measure.commits,
        f"{measure.sent_bytes / 1e6:,.2f}",
        f"{measure.peak_bytes / 1e6:,.0f}",
        f"{measure.largest_process_bytes / 1e6:,.0f}",
        f"{measure.disk_bytes / 1e6:,.0f}",
    )
    print(f"| {what} | {' | '.join(map(str, cells))} |", flush=True)


def many_files(count: int) -> None:
    with workbench(Link()) as (folder, hub):
        root = folder / "out"
        write_json(root, count, count * FILE_BYTES, per_folder=500)
        if RELEASE:
            show_commands(f"{count:,} files, the release", run_release, hub, root, "bench/release")
            shutil.rmtree(root / "raw_completions/late_0000")
        manifest = show_commands(f"{count:,} files", run_uploader, hub, root, "bench/data")
        # The resolved manifest is then at its longest, and has to be written anew.
        write_json(root, 10, 10 * FILE_BYTES, per_folder=10, stem="later")
        seconds = seconds_to_stop(hub, Path(manifest).parent, lambda: commits_to(hub) > 0, "apply", manifest)
        print(f"| SIGTERM after the commit of an `apply` of all, with ten more | {seconds:.1f} |", flush=True)


def show_commands(label: str, run: Callable[..., Measure], hub: Sandbox, root: Path, repo: str) -> str:
    """Returns the manifest."""
    pod, laptop = root.parent / repo / "pod", root.parent / repo / "laptop"
    hub.create_repo(repo, private=True)
    manifest = write_manifest(pod, root, repo, pack=True)
    elsewhere = write_manifest(laptop, root.parent / "absent", repo, pack=True)
    show(f"`plan`, {label}", run(hub, pod, "plan", manifest))
    show("`apply`, packed", run(hub, pod, "apply", manifest))
    show("`apply` again", run(hub, pod, "apply", manifest))
    show("`verify`", run(hub, pod, "verify", manifest))
    show("`verify` on another machine", run(hub, laptop, "verify", elsewhere))
    write_json(root, 10, 10 * FILE_BYTES, per_folder=10, stem="late")
    show(
        "`apply --only` of ten more", run(hub, pod, "apply", manifest, "--only", "raw_completions/late_0000/")
    )
    return manifest


def one_file(gigabytes: int) -> None:
    with workbench() as (folder, hub):
        write_tensor(folder / "out/model.safetensors", gigabytes * 10**9)
        hub.create_repo("bench/data", private=True)
        manifest = write_manifest(folder / "pod", folder / "out", "bench/data")
        show(f"`apply`, one file of {gigabytes} GB", run_uploader(hub, folder / "pod", "apply", manifest))


def captures(count: int) -> None:
    with workbench() as (folder, hub):
        # `plan` reads no content, so the files can be small.
        write_json(folder / "out", count, count * 50, per_folder=500)
        plain, captured = (
            Path(write_manifest(folder / name, folder / "out", "bench/data", pack=True))
            for name in ("plain", "captured")
        )
        keys = json.loads(captured.read_text())
        keys["artifacts"][0] |= {"strip": "raw_completions/cell_{cell}", "prefix": "bench/{cell}"}
        captured.write_text(json.dumps(keys))
        runs: dict[Path, list[Measure]] = {plain: [], captured: []}
        for manifest in [plain, captured] * PLAN_RUNS:
            runs[manifest].append(run_uploader(hub, manifest.parent, "plan", str(manifest)))
    print(f"\n| `plan`, {count:,} files | Without captures | With | Ratio |\n|---|---|---|---|")
    for label, name in (("Seconds", "seconds"), ("CPU seconds", "cpu_seconds")):
        without, with_them = (statistics.median(getattr(run, name) for run in each) for each in runs.values())
        print(f"| {label} | {without:.2f} | {with_them:.2f} | {with_them / without:.2f} |")
    last_minutes_load, _, _ = os.getloadavg()
    print(f"\nThe machine's load was {last_minutes_load:.1f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="*", default=[255_000, 1_000_000])
    parser.add_argument("--gigabytes", type=int, nargs="*", default=[1, 10])
    parser.add_argument("--captures", type=int, nargs="*", default=[255_000], metavar="FILES")
    arguments = parser.parse_args()
    print(
        "| Command | Seconds | CPU seconds | Sandbox's share | Requests | Commits | MB sent | Peak "
        "MB | In one process | MB from disk |"
    )
    print("|---" * 10 + "|")
    for count in arguments.files:
        many_files(count)
    for gigabytes in arguments.gigabytes:
        one_file(gigabytes)
    for count in arguments.captures:
        captures(count)


if __name__ == "__main__":
    main()
