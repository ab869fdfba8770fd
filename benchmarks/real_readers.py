"""Tries heavy readers on a round that is in two repos, packed and split. Each must read what is on the disk.

Usage, in an environment with uploader, datasets, transformers and torch:
    python benchmarks/real_readers.py
"""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import fsspec

import uploader
from uploader.sandbox import Sandbox

MANIFEST = {
    "version": 1,
    "round": "sweep",
    "root": "out",
    "repos": {"data": {"id": "lab/data", "overflow": ["lab/data-{n}"]}},
    "artifacts": [
        {"name": "judge", "files": "judge/"},
        {"name": "raw", "files": "raw/", "pack": True},
        {"name": "draws", "files": "draws/", "split": True},
        {"name": "tables", "files": "tables/"},
        {"name": "model", "files": "model/"},
    ],
}
GLOBS = {
    "judge/*.jsonl": "json",
    "raw/**/*.jsonl": "json",
    "draws/*.jsonl": "json",
    "tables/*.parquet": "parquet",
}


class Files:
    """A dataset for a DataLoader. It carries its filesystem into the workers."""

    def __init__(self, pattern: str) -> None:
        self.system, _, self.paths = fsspec.get_fs_token_paths(pattern)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> bytes:
        with self.system.open(self.paths[number]) as file:
            return file.read()


def write_half(root: Path, half: int) -> None:
    import pandas

    counts = {f"judge/c{3 * half + n}.jsonl": 2 for n in range(3)}
    counts |= {f"raw/cell{half}/{n:03d}.jsonl": 1 for n in range(40)}
    counts[f"draws/{half}.jsonl"] = 6000
    for path, count in counts.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        rows = (json.dumps({"file": path, "n": n, "text": "word " * 400}) for n in range(count))
        (root / path).write_text("\n".join(rows) + "\n")
    (root / "tables").mkdir(exist_ok=True)
    pandas.DataFrame({"half": half, "n": range(30_000)}).to_parquet(root / f"tables/{half}.parquet")


def upload(hub: Sandbox, folder: Path) -> None:
    import transformers

    hub.create_repo("lab/data", private=True)
    write_half(folder / "out", 0)
    uploader.apply("sweep", partial=True)
    hub.pad("lab/data", 1_000_000 - len(hub.files("lab/data")))
    write_half(folder / "out", 1)
    config = transformers.GPT2Config(
        n_layer=2, n_head=2, n_embd=32, vocab_size=64, bos_token_id=0, eos_token_id=0
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(folder / "out/model", max_shard_size="100KB")
    uploader.apply("sweep")
    rows = [location.file for location in uploader.locate("sweep").files]
    for kind in ([row for row in rows if row.pack], [row for row in rows if row.parts]):
        assert {row.repo for row in kind} == {"lab/data", "lab/data-2"}


def comparisons(root: Path) -> Iterator[tuple[str, bool]]:
    import datasets
    import torch
    import transformers

    def rows(base: object, glob: str, **options: object) -> object:
        return datasets.load_dataset(GLOBS[glob], data_files=f"{base}/{glob}", split="train", **options)

    def loaded(dataset: object, method: str) -> list[object]:
        return list(torch.utils.data.DataLoader(dataset, None, num_workers=2, multiprocessing_context=method))

    for streaming in (True, False):
        for glob in GLOBS:
            uploader.cache(clear=True)
            ours, theirs = (
                list(rows(base, glob, streaming=streaming)) for base in ("uploader://sweep", root)
            )
            yield f"load_dataset({glob}, streaming={streaming}): {len(ours):,} rows", ours == theirs
    for method in ("fork", "spawn"):
        uploader.cache(clear=True)
        ours, theirs = loaded(Files("uploader://sweep/**/*.jsonl"), method), Files(f"{root}/**/*.jsonl")
        yield f"DataLoader over {len(ours)} files, {method}", ours == [theirs[n] for n in range(len(theirs))]
        ours, theirs = (
            loaded(rows(base, "judge/*.jsonl", streaming=True), method) for base in ("uploader://sweep", root)
        )
        yield f"DataLoader over a streaming dataset, {method}: {len(ours)} rows", ours == theirs

    def logits(folder: Path) -> object:
        return transformers.AutoModelForCausalLM.from_pretrained(folder)(torch.arange(8)[None]).logits

    yield "from_pretrained", torch.equal(logits(uploader.fetch_dir("sweep", "model")), logits(root / "model"))
    code = re.search(r"```python\n(.*)\n```", uploader.report("sweep").markdown, re.DOTALL)[1]
    names: dict[str, object] = {}
    exec(code, names)
    yield "the code in the report", list(names["rows"]["train"]) == list(rows(root, "tables/*.parquet"))
    os.environ["HF_HUB_OFFLINE"] = "1"
    yield (
        "from_pretrained, offline",
        torch.equal(logits(uploader.fetch_dir("sweep", "model")), logits(root / "model")),
    )


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="uploader-readers-") as name, Sandbox(Path(name, "hub")) as hub:
        folder = Path(name)
        for setting in [setting for setting in os.environ if setting.startswith(("HF_", "UPLOADER_"))]:
            del os.environ[setting]
        os.environ.update(HF_ENDPOINT=hub.endpoint, HF_HOME=f"{name}/hf", HF_TOKEN="readers")
        os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_XET="1", HF_UPDATE_DOWNLOAD_COUNTS="0")
        os.environ.update(XDG_CACHE_HOME=f"{name}/cache", UPLOADER_MANIFESTS=name, TQDM_DISABLE="1")
        os.environ.update(HF_DATASETS_DISABLE_PROGRESS_BARS="1")
        (folder / "artifacts.yaml").write_text(json.dumps(MANIFEST))
        upload(hub, folder)
        print(
            ", ".join(f"{each} {version(each)}" for each in ("datasets", "transformers", "torch", "fsspec"))
        )
        agreements = []
        for what, agrees in comparisons(folder / "out"):
            print(f"{'same' if agrees else 'DIFFERENT'}: {what}", flush=True)
            agreements.append(agrees)
    sys.exit(not all(agreements))


if __name__ == "__main__":
    main()
