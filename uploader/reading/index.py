"""A round's index for readers: its files, with what a reader has to be told.

It is also where records stop being trusted: an entry that is not safe to act on is refused here.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from uploader.disk.outputs import PARTIAL_DOWNLOADS
from uploader.formats.fields import without
from uploader.formats.record import Entry
from uploader.formats.resolved import FileRow
from uploader.index import saved
from uploader.index.cache import Cache
from uploader.index.rows import Resolved
from uploader.index.saved import Saved
from uploader.index.table import Table
from uploader.manifest.rules import Rules
from uploader.paths import is_utf8, join
from uploader.problems import ExitCode, Problem
from uploader.remote.round import RemoteRound
from uploader.round.conflicts import race
from uploader.round.judge import judge
from uploader.round.model import round_of
from uploader.round.rows import recorded_discard_rows, recorded_git_rows
from uploader.round.tree import recorded_files
from uploader.text import one_line

_SHA256 = re.compile(r"[0-9a-f]{64}")
_UNSAFE_IN_A_PATH = re.compile(f"\0|//|/\\.\\.?/|/\\.git/|/{re.escape(PARTIAL_DOWNLOADS)}/")
_LARGEST_BYTES = 2**44
_LATEST_SECONDS = 2**37


@dataclass(frozen=True)
class Index:
    """`basis` stands for the records and the manifest that all this was made from.

    `findings` concern the whole round. `refused` are recorded files that cannot be served, and `absent` says
    where other files are.
    """

    basis: str
    state: str
    files: Table[Entry]
    findings: list[Problem]
    refused: dict[str, Problem]
    absent: dict[str, str]
    in_git: list[str]

    def has_folder(self, folder: str) -> bool:
        return next(self.files.below(folder), None) is not None

    def children(self, folder: str) -> Iterator[tuple[str, Entry | None]]:
        """The path of each, and its entry if it is a file."""
        start = join(folder, "")
        last_folder = None
        for path in self.files.below(folder):
            name, slash, _ = path[len(start) :].partition("/")
            if not slash:
                yield path, self.files[path]
            elif name != last_folder:
                last_folder = name
                yield start + name, None

    def save(self, cache: Cache, name: str) -> None:
        saved.save(cache, f"reader:{name}", Saved({"files": self.files}, without(vars(self), ["files"])))

    @classmethod
    def load(cls, cache: Cache, name: str) -> "Index | None":
        remembered = saved.load(cache, f"reader:{name}")
        return remembered and cls(files=remembered.tables["files"], **remembered.facts)


def build_index(remote: RemoteRound, rules: Rules, resolved: Resolved | None, basis: str) -> Index:
    """From a round that has just been refreshed and pinned."""
    ledger, judgement = remote.ledger, judge(round_of(remote, rules))
    files = recorded_files(rules, ledger, resolved)
    unsafe = [path for path, entry in files.items() if not _is_safe(entry)]
    refused = {path: race(path, tied) for path, tied in ledger.ties.items()}
    refused |= {path: _unsafe(path) for path in unsafe}
    in_git = {row.path: git_note(row) for row in recorded_git_rows(rules, ledger) if row.path not in files}
    absent = {
        path: f"was removed from the round ({one_line(t.reason)})." for path, t in ledger.removed.items()
    }
    absent |= {entry.path: "was of an attempt that has been replaced." for entry in ledger.dropped()}
    absent |= {row.path: _discard_note(row) for row in recorded_discard_rows(rules, ledger.discards)}
    findings = judgement.findings(failed=ExitCode.OK, open=ExitCode.OK)
    unfinished = [finding for finding in findings if finding.kind == "unfinished"]
    return Index(
        basis=basis,
        state=judgement.state.value,
        files=files.without(unsafe),
        findings=[*remote.damage(), *filter(None, [judgement.round.other_values()]), *unfinished],
        refused=refused,
        absent=absent | in_git,
        in_git=sorted(in_git),
    )


def microseconds_of(entry: Entry) -> int:
    """The file's own time, moved so that other bytes get another, even for a reader of whole seconds."""
    seconds = min(entry.modified_at_ns // 10**9 + max(entry.version - 1, 0), _LATEST_SECONDS)
    return seconds * 10**6 + int(entry.sha256[:8], 16) % 10**6


def git_note(row: FileRow) -> str:
    return f"is in git, at commit {one_line(row.revision or '')}, and not on the Hub. Check that commit out."


def _discard_note(row: FileRow) -> str:
    recipe = f" To make it again: {one_line(row.regen_recipe)}" if row.regen_recipe else ""
    return f"was discarded, and never uploaded ({one_line(row.reason or '')}).{recipe}"


def is_sha256(text: str) -> bool:
    return _SHA256.fullmatch(text) is not None


def _is_safe(entry: Entry) -> bool:
    """Paths and hashes become names on the disk."""
    if _UNSAFE_IN_A_PATH.search(f"/{entry.path}/") or not is_utf8(entry.path) or not is_sha256(entry.sha256):
        return False
    if entry.span and not (entry.span.offset < _LARGEST_BYTES and 0 < entry.span.length <= _LARGEST_BYTES):
        return False
    return entry.size < _LARGEST_BYTES and not any("/../" in f"/{blob.path}/" for blob in entry.blobs)


def _unsafe(path: str) -> Problem:
    message = "a record gives this file a path, a hash or a place that is not safe. Look into who wrote it."
    return Problem("unsafe-name", message, ExitCode.HUB_MISMATCH, path)
