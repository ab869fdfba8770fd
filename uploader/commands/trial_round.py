"""The tiny round that `doctor --live` takes through its whole life, with the commands that users run."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from uploader.commands.apply import apply
from uploader.commands.fetch import fetch
from uploader.commands.remove import remove
from uploader.commands.verify import verify
from uploader.diagnosis.checks import Check, checked, skipped
from uploader.errors import UploaderError
from uploader.formats.blobs import Repo
from uploader.paths import from_os, to_os
from uploader.problems import ExitCode, Problem
from uploader.progress import Say
from uploader.remote.session import HubOptions
from uploader.text import counted

_REMOVED = "text/removed.json"


def trial_round(repo: Repo, options: HubOptions, say: Say) -> Iterator[Check]:
    """A row for each step. After one that fails, the rest are skipped."""
    with TemporaryDirectory(prefix="uploader-doctor-") as folder:
        trial = _Trial(repo, Path(folder), options, say)
        steps: dict[str, Callable[[], str]] = {
            "upload": trial.upload,
            "second pass": trial.second_pass,
            "removal": trial.removal,
            "deep verify": trial.deep_verify,
            "fetch": trial.fetch,
        }
        has_failed = False
        for name, step in steps.items():
            if has_failed:
                yield skipped(name, "an earlier step failed")
                continue
            try:
                yield checked(name, step())
            except UploaderError as error:
                has_failed = True
                yield checked(name, f"exit {error.exit_code:d}", *error.problems)


class _Trial:
    """Each step returns what it has shown, or raises."""

    def __init__(self, repo: Repo, folder: Path, options: HubOptions, say: Say) -> None:
        self._root, self._fetched = folder / "out", folder / "fetched"
        self._manifest = {
            "version": 1,
            "round": "trial",
            "repos": {"scratch": {"id": repo.id, "private": True}},
            "artifacts": [
                {"name": "text", "files": ["text/**"], "mutable": True},
                {"name": "weights", "files": ["weights/**"]},
                {"name": "packed", "files": ["packed/**"], "pack": True},
            ],
        }
        self._options: dict[str, Any] = {
            "retry_budget": options.retry_budget,
            "stall_timeout": options.stall_timeout,
            "say": say,
        }
        self._files: dict[str, bytes] = {}

    def _write(self, files: dict[str, bytes]) -> None:
        self._files |= files
        for path, content in files.items():
            (self._root / to_os(path)).parent.mkdir(parents=True, exist_ok=True)
            (self._root / to_os(path)).write_bytes(content)

    def upload(self) -> str:
        self._write({"text/résumé 1.txt": b"first\n", _REMOVED: b"{}\n"})
        # Random, so that the Hub cannot have it already.
        self._write({"weights/random.safetensors": bytes(16) + os.urandom(200_000)})
        self._write({f"packed/{number}.json": b'{"n": %d}\n' % number for number in range(20)})
        result = apply(self._manifest, root=self._root, **self._options)
        return (
            f"{counted(result.matched, 'file')} as text, LFS and a pack, "
            f"in {counted(result.commits, 'commit')}"
        )

    def second_pass(self) -> str:
        commits = apply(self._manifest, root=self._root, **self._options).commits
        _require(commits == 0, f"a pass over unchanged files made {counted(commits, 'commit')}")
        self._write({"text/résumé 1.txt": b"second\n", "packed/later.json": b"[]\n"})
        apply(self._manifest, root=self._root, **self._options)
        return "no commit for unchanged files; then a changed file and a new one"

    def removal(self) -> str:
        result = remove(self._manifest, "uploader doctor", only=[_REMOVED], yes=True, **self._options)
        _require(result.removed == [_REMOVED], f"it removed {result.removed}, not {_REMOVED}")
        (self._root / _REMOVED).unlink()
        del self._files[_REMOVED]
        return f"{_REMOVED} has left the round"

    def deep_verify(self) -> str:
        result = verify(self._manifest, root=self._root, deep=True, **self._options)
        return f"{counted(result.matched, 'file')} downloaded and hashed"

    def fetch(self) -> str:
        fetch(self._manifest, self._fetched, **self._options)
        restored = {
            from_os(str(path.relative_to(self._fetched))): path.read_bytes()
            for path in self._fetched.rglob("*")
            if path.is_file()
        }
        _require(restored == self._files, "the restored files differ from those that were uploaded")
        return f"{counted(len(restored), 'file')} restored, byte for byte"


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        message = f"{otherwise}. Put this output into a bug report on uploader."
        raise UploaderError.of(Problem("trial", message, ExitCode.HUB_MISMATCH))
