"""Times huggingface_hub's `upload_folder` and `uploader apply` in turn, on a model of a pod's link.

json      1,425 JSON files, 75 to a folder
json19    the same, 19 to a folder
tensors   16 tensors and 400 small files; then the same again
small     31,000 files with their layout kept; the same again; and packed
weights   8 weights of 250 MB, on a link of 10 Gb/s
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import (
    FAST_LINK,
    POD_LINK,
    RELEASE,
    Comparison,
    Measure,
    compare,
    run_python,
    run_release,
    run_uploader,
    workbench,
    write_json,
    write_manifest,
    write_small_files,
    write_tensor,
    write_tensors,
)

from uploader.sandbox import Link, Sandbox

UPLOAD_FOLDER = (
    "import sys; from huggingface_hub import upload_folder; "
    "upload_folder(repo_id=sys.argv[1], folder_path=sys.argv[2], path_in_repo='bench', repo_type='dataset')"
)
TIMES_UNCHANGED = 3


class Workload(NamedTuple):
    label: str
    write: Callable[[Path], None]
    link: Link = POD_LINK
    also_unchanged: bool = False
    also_packed: bool = False


def write_generations(per_folder: int, root: Path) -> None:
    write_json(root, 1425, 744_000_000, per_folder)


def write_weights(root: Path) -> None:
    for n in range(8):
        write_tensor(root / f"weights/shard_{n:02d}.safetensors", 250_000_000)


WORKLOADS = {
    "json": Workload("1,425 JSON files, 744 MB, 75 to a folder", partial(write_generations, 75)),
    "json19": Workload("1,425 JSON files, 744 MB, 19 to a folder", partial(write_generations, 19)),
    "tensors": Workload("16 tensors of 64 MB, 400 small files", write_tensors, also_unchanged=True),
    "small": Workload("31,000 JSON files, 135 MB", write_small_files, also_unchanged=True, also_packed=True),
    "weights": Workload("8 weights of 250 MB, 10 Gb/s", write_weights, FAST_LINK),
}


def measure(name: str, runs: int) -> dict[str, Comparison]:
    """Each run gets a new repo and a machine that remembers nothing."""
    workload = WORKLOADS[name]
    labels = [workload.label]
    if workload.also_unchanged:
        labels += [f"{workload.label}, again unchanged"] * TIMES_UNCHANGED
    rows: dict[str, Comparison] = defaultdict(Comparison)
    with workbench(workload.link) as (folder, hub):
        workload.write(folder / "out")
        for run in range(runs):
            theirs = f"bench/theirs-{run}"
            hub.create_repo(theirs, private=True)
            ours = applying(run_uploader, hub, folder, f"bench/ours-{run}")
            release = applying(run_release, hub, folder, f"bench/release-{run}")
            for label in labels:
                upload_folder = ("-c", UPLOAD_FOLDER, theirs, str(folder / "out"))
                rows[label].baseline.append(run_python(hub, folder / theirs, *upload_folder))
                rows[label].ours.append(ours())
                if RELEASE:
                    rows[label].release.append(release())
            if workload.also_packed:
                packed = rows[f"{workload.label}, packed"]
                packed.baseline.append(rows[workload.label].baseline[-1])
                packed.ours.append(applying(run_uploader, hub, folder, f"bench/packed-{run}", pack=True)())
                if RELEASE:
                    repo = f"bench/release-packed-{run}"
                    packed.release.append(applying(run_release, hub, folder, repo, pack=True)())
    return rows


def applying(
    run: Callable[..., Measure], hub: Sandbox, folder: Path, repo: str, *, pack: bool = False
) -> Callable[[], Measure]:
    hub.create_repo(repo, private=True)
    # To 0.2.0, the identity that later releases keep in the root is a file like any other.
    ignore = [{"files": [".uploader/**"], "reason": "no output"}] if run is run_release else []
    manifest = write_manifest(folder / repo, folder / "out", repo, pack=pack, ignore=ignore)
    return partial(run, hub, folder / repo, "apply", manifest)


if __name__ == "__main__":
    compare(__doc__, list(WORKLOADS), measure)
