"""Times huggingface_hub's `sync_bucket`, which checks nothing, and `uploader apply` to a bucket, in turn.

tensors   16 tensors and 400 small files
small     31,000 files with their layout kept; and packed

Both use a model of a pod's link.
"""

from collections import defaultdict

from harness import (
    Comparison,
    compare,
    run_python,
    run_uploader,
    workbench,
    write_manifest,
    write_small_files,
    write_tensors,
)

SYNC = (
    "import sys; from huggingface_hub import sync_bucket; sync_bucket(sys.argv[1], sys.argv[2], quiet=True)"
)
WORKLOADS = {
    "tensors": ("16 tensors of 64 MB, 400 small files", write_tensors, [False]),
    "small": ("31,000 JSON files, 135 MB", write_small_files, [False, True]),
}


def measure(name: str, runs: int) -> dict[str, Comparison]:
    """Each run gets a new bucket and a machine that remembers nothing."""
    label, write, packings = WORKLOADS[name]
    rows: dict[str, Comparison] = defaultdict(Comparison)
    with workbench() as (folder, hub):
        write(folder / "out")
        for run in range(runs):
            hub.create_repo(f"bench/theirs-{run}", private=True, repo_type="bucket")
            target = f"hf://buckets/bench/theirs-{run}/bench"
            baseline = run_python(hub, folder / f"theirs-{run}", "-c", SYNC, str(folder / "out"), target)
            for pack in packings:
                machine, bucket = folder / f"ours-{run}-{pack}", f"bench/ours-{run}-{pack}"
                hub.create_repo(bucket, private=True, repo_type="bucket")
                repos = {"data": {"id": bucket, "type": "bucket"}}
                manifest = write_manifest(machine, folder / "out", bucket, pack=pack, repos=repos)
                row = rows[f"{label}, packed" if pack else label]
                row.baseline.append(baseline)
                row.ours.append(run_uploader(hub, machine, "apply", manifest))
    return rows


if __name__ == "__main__":
    compare(__doc__, list(WORKLOADS), measure)
