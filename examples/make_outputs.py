"""Writes the outputs of an example, the same on every run: python make_outputs.py EXAMPLE [DIR]"""

import json
import random
import subprocess
import sys
from pathlib import Path

WORDS = ["the", "model", "answers", "as", "a", "librarian", "would", "and", "then", "explains", "why"]


def generations(path: str, size: int) -> bytes:
    """JSON of about this size."""
    rng = random.Random(path)
    texts = [" ".join(rng.choices(WORDS, k=16)) for _ in range(size // 90 + 1)]
    return json.dumps({"completions": texts}).encode()


def weights(path: str, size: int) -> bytes:
    return bytes(8) + random.Random(path).randbytes(size)


def forgotten_shards() -> dict[str, bytes]:
    cells = [f"raw_completions/phaseA/{cell}/merged.json" for cell in ("A0__7b", "A1__7b", "A2__7b")]
    shards = [f"raw_completions/phaseA/A0__7b/shards/shard_{n}of4.json" for n in range(4)]
    scores = [f"scores/A{n}__7b.json" for n in range(3)]
    files = {path: generations(path, 40_000) for path in cells + shards + scores}
    return files | {"logs/run.log": b"all uploads succeeded\n"}


def full_repo() -> dict[str, bytes]:
    names = [f"evals/cell_{n:02d}.json" for n in range(18)]
    names += [f"configs/cell_{n:02d}.json" for n in range(18)]
    return {path: generations(path, 4_000) for path in names} | {"evals/probe.npy": weights("probe", 50_000)}


def slow_upload() -> dict[str, bytes]:
    names = [
        f"raw_completions/model_{m}/trait_{t:02d}/q{q:02d}.json"
        for m in range(3)
        for t in range(19)
        for q in range(25)
    ]
    return {path: generations(path, 2_000) for path in names}


def sweep() -> dict[str, bytes]:
    conditions = ("villain", "librarian", "pirate", "doctor", "tutor", "critic", "coach", "control")
    files = {}
    for cell in (f"{condition}_seed{seed}" for condition in conditions for seed in (1, 2, 3, 42)):
        for path in ("adapter/adapter_model.safetensors", "merged/model.safetensors"):
            files[f"models/{cell}/{path}"] = weights(f"{cell}/{path}", 2_000)
        for path in ("adapter/adapter_config.json", "merged/config.json"):
            files[f"models/{cell}/{path}"] = json.dumps({"trained_as": cell}).encode()
        files[f"evals/{cell}/scores.json"] = generations(cell, 1_000)
    return files | {
        f"paper/figures/{name}.svg": f"<svg><!-- {name} --></svg>".encode() for name in conditions
    }


EXAMPLES = {example.__name__: example for example in (forgotten_shards, full_repo, slow_upload, sweep)}


def push(work_tree: Path, remote: Path) -> None:
    """Commit a folder, and push it to a bare repository that stands in for the team's."""

    def git(*arguments: str | Path) -> None:
        settings = ["user.name=example", "user.email=example@example.com", "commit.gpgsign=false"]
        options = [word for setting in settings for word in ("-c", setting)]
        subprocess.run(["git", *options, "-C", work_tree, *arguments], check=True)

    git("init", "--quiet", "--bare", "--initial-branch=main", remote.absolute())
    git("init", "--quiet", "--initial-branch=main")
    # A path on this machine would be no proof. So the remote has a host, and a shell stands in for ssh.
    git("config", "remote.origin.url", f"git.example.com:{remote.absolute()}")
    git("config", "core.sshCommand", """sh -c 'eval "$2"' ssh""")
    git("config", "ssh.variant", "simple")
    git("add", ".")
    git("commit", "--quiet", "--allow-empty", "--message", "Add the figures")
    git("push", "--quiet", "origin", "main")


def write(example: str, folder: Path) -> None:
    for name, content in EXAMPLES[example]().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    if example == "sweep":
        push(folder / "paper", folder / "remote.git")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or sys.argv[1] not in EXAMPLES:
        sys.exit(f"usage: make_outputs.py {'|'.join(EXAMPLES)} [DIR]")
    write(sys.argv[1], Path(sys.argv[2]) if sys.argv[2:] else Path(__file__).parent / sys.argv[1] / "out")
