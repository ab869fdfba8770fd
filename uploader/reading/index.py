"""A round's index: its files in the order of their paths, with what a reader has to be told.

Merging the records of a large round takes seconds. The index is that merge in a form that loads at once.
It is also where records stop being trusted: an entry that is not safe to act on is refused here.
"""

import marshal
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from uploader.disk.outputs import PARTIAL_DOWNLOADS
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, Span
from uploader.formats.resolved import FileRow, Resolved
from uploader.manifest.rules import Rules
from uploader.paths import is_utf8, join
from uploader.problems import ExitCode, Problem
from uploader.remote.round import RemoteRound
from uploader.text import one_line
from uploader.verdict.conflicts import race
from uploader.verdict.rows import recorded_discard_rows, recorded_git_rows
from uploader.verdict.state import standing_of
from uploader.verdict.tree import recorded_files

FORMAT = f"1.{marshal.version}"

_SHA256 = re.compile(r"[0-9a-f]{64}")
_UNSAFE_NAMES = frozenset({"", ".", "..", ".git", PARTIAL_DOWNLOADS})
# Sorts after "/", and before all that follows it.
_AFTER_SLASH = "0"


@dataclass(frozen=True)
class Index:
    """`paths`, `sizes`, `hashes` and `rows` run side by side. A row has the rest of an entry, still encoded.

    `basis` stands for the records and the manifest that it was made from. `findings` concern the whole
    round. `refused` are recorded files that cannot be served, and `absent` says where other files are.
    """

    basis: str
    state: str
    paths: list[str]
    sizes: list[int]
    hashes: list[str]
    rows: list[bytes]
    places: list[Any]
    findings: list[Problem]
    refused: dict[str, Problem]
    absent: dict[str, str]
    in_git: list[str]

    def position(self, path: str) -> int | None:
        position = bisect_left(self.paths, path)
        return position if self.paths[position : position + 1] == [path] else None

    def below(self, folder: str) -> range:
        """The positions of all files in a folder, at any depth."""
        if not folder:
            return range(len(self.paths))
        return range(bisect_left(self.paths, folder + "/"), bisect_left(self.paths, folder + _AFTER_SLASH))

    def children(self, folder: str) -> Iterator[tuple[str, int | None]]:
        """The path of each, and its position if it is a file."""
        positions, start = self.below(folder), len(join(folder, ""))
        position = positions.start
        while position < positions.stop:
            name, slash, _ = self.paths[position][start:].partition("/")
            child = join(folder, name)
            yield child, None if slash else position
            position = self.below(child).stop if slash else position + 1

    def entry(self, position: int) -> Entry:
        target, place, offset, length = marshal.loads(self.rows[position])
        repo, revision, blobs = self.places[place]
        return Entry(
            self.paths[position],
            target,
            "",
            1,
            self.sizes[position],
            self.hashes[position],
            Repo(*repo),
            revision,
            tuple(Blob(*blob) for blob in blobs),
            Span(offset, length) if length else None,
        )

    def encode(self) -> bytes:
        plain = {
            "findings": list(map(_plain, self.findings)),
            "refused": list(map(_plain, self.refused.values())),
        }
        return marshal.dumps(vars(self) | plain)

    @classmethod
    def decode(cls, content: bytes) -> "Index":
        fields = marshal.loads(content)
        fields["findings"] = list(map(_problem, fields["findings"]))
        fields["refused"] = {problem.path: problem for problem in map(_problem, fields["refused"])}
        return cls(**fields)


def build_index(remote: RemoteRound, rules: Rules, resolved: Resolved | None, basis: str) -> Index:
    """From a round whose entries have their commits."""
    ledger, standing = remote.ledger, standing_of(remote, rules)
    files = recorded_files(rules, ledger, resolved)
    refused = {path: race(path, tied) for path, tied in ledger.ties.items()}
    refused |= {path: _unsafe(path) for path, entry in files.items() if not _is_safe(entry)}
    paths = sorted(path for path in files if path not in refused or _is_safe(files[path]))
    entries = [files[path] for path in paths]
    places: dict[tuple[Repo, str, tuple[Blob, ...]], int] = {}
    rows = [
        marshal.dumps(
            (e.target, places.setdefault((e.repo, e.revision, e.blobs), len(places)), *(e.span or (0, 0)))
        )
        for e in entries
    ]
    in_git = {row.path: git_note(row) for row in recorded_git_rows(rules, ledger) if row.path not in files}
    absent = {
        path: f"was removed from the round ({one_line(t.reason)})." for path, t in ledger.removed.items()
    }
    absent |= {row.path: _discard_note(row) for row in recorded_discard_rows(rules, ledger.discards)}
    unfinished = standing.findings(failed=ExitCode.OK, open=ExitCode.OK)
    return Index(
        basis=basis,
        state=standing.state.value,
        paths=paths,
        sizes=[entry.size for entry in entries],
        hashes=[entry.sha256 for entry in entries],
        rows=rows,
        places=[(tuple(repo), revision, list(map(tuple, blobs))) for repo, revision, blobs in places],
        findings=[*remote.damage(), *(finding for finding in unfinished if finding.kind == "unfinished")],
        refused=refused,
        absent=absent | in_git,
        in_git=sorted(in_git),
    )


def git_note(row: FileRow) -> str:
    return f"is in git, at commit {one_line(row.revision or '')}, and not on the Hub. Check that commit out."


def _discard_note(row: FileRow) -> str:
    recipe = f" To make it again: {one_line(row.regen_recipe)}" if row.regen_recipe else ""
    return f"was discarded, and never uploaded ({one_line(row.reason or '')}).{recipe}"


def is_sha256(text: str) -> bool:
    return _SHA256.fullmatch(text) is not None


def _is_safe(entry: Entry) -> bool:
    """Its path and its hash both become names on the disk."""
    path, span = entry.path, entry.span
    if not _UNSAFE_NAMES.isdisjoint(path.split("/")) or "\0" in path or not is_utf8(path):
        return False
    if span and (span.offset < 0 or span.length <= 0):
        return False
    for blob in entry.blobs:
        if ".." in blob.path and ".." in blob.path.split("/"):
            return False
    return entry.size >= 0 and is_sha256(entry.sha256)


def _unsafe(path: str) -> Problem:
    message = "a record gives this file a path, a hash or a place that is not safe. Look into who wrote it."
    return Problem("unsafe-name", message, ExitCode.HUB_MISMATCH, path)


def _plain(problem: Problem) -> tuple[str, str, int, str | None]:
    return problem.kind, problem.message, int(problem.exit_code), problem.path


def _problem(fields: tuple[str, str, int, str | None]) -> Problem:
    kind, message, exit_code, path = fields
    return Problem(kind, message, ExitCode(exit_code), path)
