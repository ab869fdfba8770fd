"""Times `uploader fetch` on a machine that has only the manifest, and checks what it restores.

packed    31,000 packed files, against our own `apply` of them
tensors   16 tensors and 400 small files, against huggingface_hub's `snapshot_download`
large     one file of 2 GB, against one stream, on a link of 10 Gb/s that holds a connection to 50 MB/s
"""

import filecmp
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness import (
    FAST_LINK,
    POD_LINK,
    Comparison,
    Measure,
    compare,
    run_python,
    run_uploader,
    workbench,
    write_manifest,
    write_small_files,
    write_tensor,
    write_tensors,
)

from uploader.sandbox import Link, Sandbox

REPO = "bench/data"
SNAPSHOT_DOWNLOAD = (
    "import sys; from huggingface_hub import snapshot_download; "
    f"snapshot_download('{REPO}', repo_type='dataset', local_dir=sys.argv[1])"
)
ONE_STREAM = (
    "import sys; from huggingface_hub import hf_hub_download; "
    f"hf_hub_download('{REPO}', 'bench/model.safetensors', repo_type='dataset', local_dir=sys.argv[1])"
)


def packed(runs: int) -> Comparison:
    comparison = Comparison()
    with workbench() as (folder, hub):
        write_small_files(folder / "out")
        for run in range(runs):
            repo, pod = f"bench/packed-{run}", folder / f"pod-{run}"
            hub.create_repo(repo, private=True)
            manifest = write_manifest(pod, folder / "out", repo, pack=True)
            comparison.baseline.append(run_uploader(hub, pod, "apply", manifest))
            # Kept to the end: ext4 is slow to create files just after many were deleted.
            comparison.ours.append(fetch(hub, folder / f"laptop-{run}", repo, folder / "out", pack=True))
    return comparison


def against_the_client(write: Callable[[Path], None], link: Link, script: str, runs: int) -> Comparison:
    comparison = Comparison()
    with workbench(Link()) as (folder, hub):
        root, pod, theirs, ours = (folder / name for name in ("out", "pod", "theirs", "ours"))
        write(root)
        hub.create_repo(REPO, private=True)
        # Stored as plain files, which the sandbox serves with the least work of its own.
        run_uploader(hub, pod, "apply", write_manifest(pod, root, REPO), HF_HUB_DISABLE_XET="1")
        hub.link = link
        for _ in range(runs):
            comparison.baseline.append(run_python(hub, theirs, "-c", script, str(theirs / "fetched")))
            require_same(root, theirs / "fetched/bench")
            shutil.rmtree(theirs)
            comparison.ours.append(fetch(hub, ours, REPO, root))
            shutil.rmtree(ours)
    return comparison


def fetch(hub: Sandbox, machine: Path, repo: str, original: Path, *, pack: bool = False) -> Measure:
    manifest = write_manifest(machine, machine / "absent", repo, pack=pack)
    measured = run_uploader(hub, machine, "fetch", manifest, "--to", str(machine / "fetched"))
    require_same(original, machine / "fetched")
    return measured


def require_same(original: Path, copy: Path) -> None:
    files = (path.relative_to(original) for path in original.rglob("*") if path.is_file())
    names = [name for name in files if ".uploader" not in name.parts]  # The root's identity is not uploaded.
    _, different, absent = filecmp.cmpfiles(original, copy, names, shallow=False)
    if wrong := different + absent:
        sys.exit(f"{len(wrong)} files did not come back as they were, such as {wrong[0]}")


def write_large(root: Path) -> None:
    write_tensor(root / "model.safetensors", 2 * 10**9)


def measure(workload: str, runs: int) -> dict[str, Comparison]:
    if workload == "packed":
        return {"31,000 packed files, against `apply`": packed(runs)}
    if workload == "tensors":
        label = "16 tensors of 64 MB, 400 small files, against `snapshot_download`"
        return {label: against_the_client(write_tensors, POD_LINK, SNAPSHOT_DOWNLOAD, runs)}
    held = replace(FAST_LINK, bytes_per_second_per_connection=50e6)
    label = "One file of 2 GB, 50 MB/s a connection, against one stream"
    return {label: against_the_client(write_large, held, ONE_STREAM, runs)}


if __name__ == "__main__":
    compare(__doc__, ["packed", "tensors", "large"], measure)
