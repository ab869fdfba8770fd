"""Times huggingface_hub's `upload_folder` and `uploader apply` in turn, on a model of a pod's link.

json      1,425 JSON files
tensors   16 tensors and 400 small files; then the same again
small     31,000 files with their layout kept; the same again; and packed
weights   8 weights of 250 MB, on a link of 10 Gb/s
"""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from harness import (
    FAST_LINK,
    POD_LINK,
    Comparison,
    compare,
    run_python,
    run_uploader,
    workbench,
    write_json,
    write_manifest,
    write_small_files,
    write_tensor,
    write_tensors,
)

from uploader.sandbox import Link

UPLOAD_FOLDER = (
    "import sys; from huggingface_hub import upload_folder; "
    "upload_folder(repo_id=sys.argv[1], folder_path=sys.argv[2], path_in_repo='bench', repo_type='dataset')"
)


class Workload(NamedTuple):
    label: str
    write: Callable[[Path], None]
    link: Link = POD_LINK
    also_unchanged: bool = False
    also_packed: bool = False


def write_generations(root: Path) -> None:
    write_json(root, 1425, 744_000_000, per_folder=75)


def write_weights(root: Path) -> None:
    for n in range(8):
        write_tensor(root / f"weights/shard_{n:02d}.safetensors", 250_000_000)


WORKLOADS = {
    "json": Workload("1,425 JSON files, 744 MB", write_generations),
    "tensors": Workload("16 tensors of 64 MB, 400 small files", write_tensors, also_unchanged=True),
    "small": Workload("31,000 JSON files, 135 MB", write_small_files, also_unchanged=True, also_packed=True),
    "weights": Workload("8 weights of 250 MB, 10 Gb/s", write_weights, FAST_LINK),
}


def measure(name: str, runs: int) -> dict[str, Comparison]:
    """Each run gets a new repo and a machine that remembers nothing."""
    workload = WORKLOADS[name]
    label = workload.label
    rows: dict[str, Comparison] = defaultdict(Comparison)
    with workbench(workload.link) as (folder, hub):
        root = folder / "out"
        workload.write(root)
        for run in range(runs):
            theirs, ours, packed = (f"bench/{side}-{run}" for side in ("theirs", "ours", "packed"))
            for repo in (theirs, ours, packed):
                hub.create_repo(repo, private=True)
            manifest = write_manifest(folder / ours, root, ours)
            upload_folder = ("-c", UPLOAD_FOLDER, theirs, str(root))
            for row in [label, f"{label}, again unchanged"] if workload.also_unchanged else [label]:
                rows[row].baseline.append(run_python(hub, folder / theirs, *upload_folder))
                rows[row].ours.append(run_uploader(hub, folder / ours, "apply", manifest))
            if workload.also_packed:
                manifest = write_manifest(folder / packed, root, packed, pack=True)
                rows[f"{label}, packed"].baseline.append(rows[label].baseline[-1])
                rows[f"{label}, packed"].ours.append(run_uploader(hub, folder / packed, "apply", manifest))
    return rows


if __name__ == "__main__":
    compare(__doc__, list(WORKLOADS), measure)
