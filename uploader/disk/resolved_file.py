"""Reads and writes the resolved manifest: the local file that says where each file of a round went."""

import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from uploader.disk.atomic import temporary_prefix, write_atomically
from uploader.disk.stamps import stamp_of
from uploader.errors import UploaderError
from uploader.formats.fields import without
from uploader.formats.resolved import DamagedResolved, FileRow, NewerResolved, parse, render
from uploader.index import saved
from uploader.index.cache import Cache
from uploader.index.rows import Resolved, Rows, new_row_store, rows_of
from uploader.index.saved import Saved
from uploader.problems import ExitCode, Position, Problem
from uploader.watchdog import DEFAULT_STALL_TIMEOUT, Watchdog

_SET_ASIDE = ".set-aside-"
_BLOCK_BYTES = 2**20


def own_prefixes(name: str) -> tuple[str, str]:
    """How the names of a resolved manifest's temporary and set-aside copies start."""
    return temporary_prefix(name), name + _SET_ASIDE


def original_name(name: str) -> str:
    """The file that a temporary or set-aside copy stands for. Any other name is its own."""
    original = name.removeprefix(".").rpartition(".")[0]
    return original if name.startswith(own_prefixes(original)) else name


class ResolvedFile:
    """`endpoint` is the Hub whose rows count as claims; None takes those of any.

    With no `path` there is no such file: nothing is read, and nothing is written.
    """

    def __init__(
        self,
        path: Path | None,
        round_name: str,
        endpoint: str | None,
        stall_timeout: float = DEFAULT_STALL_TIMEOUT,
    ) -> None:
        self.path = path
        self.damage: DamagedResolved | None = None
        # Where its rows are remembered, so that they need not be parsed again.
        self.cache = Cache.forgetful()
        self._round = round_name
        self._endpoint = endpoint
        self._watchdog = Watchdog(stall_timeout)
        self._stamp: tuple[bytes, int] | None = None
        self._loaded: Resolved | None = None

    @property
    def identity(self) -> tuple[Path | None, str]:
        return self.path, self._round

    def load(self) -> Resolved | None:
        """None where it is absent, damaged, or about another round or Hub. Read anew only if it changed."""
        if not (path := self.path):
            return None
        self._watchdog.run("the resolved manifest was read", lambda: self._look(path))
        loaded = self._loaded
        is_ours = loaded and loaded.round == self._round and self._endpoint in (None, loaded.endpoint)
        return loaded if is_ours else None

    def _look(self, path: Path) -> None:
        try:
            self._read_if_changed(path)
        except (FileNotFoundError, NotADirectoryError):
            self._stamp = self._loaded = self.damage = None
        except OSError as error:
            self._stamp = self._loaded = None
            self.damage = DamagedResolved(f"it cannot be read: {error.strerror}")

    def _read_if_changed(self, path: Path) -> None:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            stamp = (stamp_of(status), status.st_ino)
            if stamp == self._stamp:
                return
            self._stamp = self._loaded = self.damage = None
            try:
                self._loaded = self._read(file)
            except DamagedResolved as error:
                self.damage = error
        self._stamp = stamp

    def _read(self, file: BinaryIO) -> Resolved:
        sha256 = hashlib.sha256()
        while self.cache.remembers and (block := file.read(_BLOCK_BYTES)):
            self._watchdog.step()
            sha256.update(block)
        if resolved := self._recall(sha256.hexdigest()):
            return resolved

        def watched(rows: Iterable[FileRow]) -> Iterator[FileRow]:
            for row in rows:
                self._watchdog.step()
                yield row

        file.seek(0)
        summary, rows = parse(file, lambda rows: rows_of(watched(rows)))
        resolved = Resolved(**vars(summary), files=rows)
        self._remember(sha256.hexdigest(), resolved)
        return resolved

    def _recall(self, content_hash: str) -> Resolved | None:
        remembered = saved.load(self.cache, f"rows:{self.path}", new_row_store)
        if not remembered or remembered.facts["sha256"] != content_hash:
            return None
        facts = remembered.facts
        return Resolved(
            **facts["summary"], files=Rows(remembered.tables["rows"], facts["files"], facts["sizes"])
        )

    def _remember(self, content_hash: str, resolved: Resolved) -> None:
        rows, summary = resolved.files, without(vars(resolved), ["files"])
        facts = {"sha256": content_hash, "summary": summary, "files": rows.files, "sizes": rows.sizes}
        saved.save(self.cache, f"rows:{self.path}", Saved({"rows": rows.table}, facts))

    def damage_problem(self, exit_code: ExitCode = ExitCode.INVALID) -> Problem:
        is_newer = isinstance(self.damage, NewerResolved)
        fix = (
            "Upgrade uploader."
            if is_newer
            else "`uploader apply` sets it aside and rebuilds it from the Hub."
        )
        message = f"the resolved manifest is not valid: {self.damage}. {fix}"
        return Problem("resolved", message, exit_code, position=Position(str(self.path)))

    def update(
        self, change: Callable[[Resolved | None], Resolved], *, is_urgent: bool = False
    ) -> list[Problem]:
        """Write what `change` makes of the present content, unless that is the same.

        If it `is_urgent`, no time goes into remembering the rows.
        """
        try:
            previous = self.load()
        except UploaderError as stall:
            change(None)  # The caller takes its result from this.
            return stall.problems
        resolved = change(previous)
        if not (path := self.path) or resolved == previous:
            return []
        notes = []
        written: list[str] = []

        def write() -> None:
            if previous is None and path.is_file():
                notes.append(self._set_aside(path))
            pieces = render(resolved, resolved.files.table.texts())
            if is_urgent:
                write_atomically(path, pieces, self._watchdog.step)
                return
            sha256 = hashlib.sha256()
            write_atomically(path, _hashing(pieces, sha256), self._watchdog.step)
            written.append(sha256.hexdigest())

        try:
            self._watchdog.run("the resolved manifest was written", write)
        except UploaderError as stall:
            notes += stall.problems
        except OSError as error:
            message = (
                f"cannot write the resolved manifest ({error.strerror}); "
                "the records on the Hub are not affected. "
                "Make room, or pass --resolved FILE, and run the same command again."
            )
            notes.append(Problem("local-write", message, ExitCode.DISK, str(self.path)))
        for content_hash in written:
            self._remember(content_hash, resolved)
        return notes

    def _set_aside(self, path: Path) -> Problem:
        names = (path.with_name(f"{path.name}{_SET_ASIDE}{number}") for number in itertools.count(1))
        aside = next(name for name in names if not os.path.lexists(name))
        path.rename(aside)
        cause = f"was damaged ({self.damage})" if self.damage else "described another round or another Hub"
        return Problem("resolved", f"{cause}. It is kept as {aside.name}.", ExitCode.OK, str(path))


def _hashing(pieces: Iterable[bytes], sha256: "hashlib._Hash") -> Iterator[bytes]:
    for piece in pieces:
        sha256.update(piece)
        yield piece
