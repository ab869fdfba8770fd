"""A round's index: its files in the order of their paths, with what a reader has to be told.

Merging the records of a large round takes seconds. The index is that merge in a form that loads at once.
It is also where records stop being trusted: an entry that is not safe to act on is refused here.
"""

import marshal
import re
import sys
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from uploader.disk.outputs import PARTIAL_DOWNLOADS
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, Span
from uploader.formats.resolved import FileRow, Resolved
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
from uploader.threads import spawn

FORMAT = f"4.{marshal.version}.{sys.byteorder}"

_HASH_BYTES = 32
_HEXADECIMAL = re.compile(r"[0-9a-f]*")
_UNSAFE_IN_A_PATH = ("\0", "//", "/./", "/../", "/.git/", f"/{PARTIAL_DOWNLOADS}/")
_LARGEST_BYTES = 2**44
_LATEST_SECONDS = 2**37
_NUMBERS = ("sizes", "times", "offsets", "lengths", "place_numbers", "target_starts")
# Sorts after "/", and before all that follows it.
_AFTER_SLASH = "0"


@dataclass(frozen=True)
class Index:
    """A round's files, in columns.

    A file's position in `paths` is its position in the other columns, which are packed so as to load fast.
    `places` are the distinct commits and blobs, and `place_numbers` gives each file's. `basis` stands for the
    records and the manifest that all this was made from. `findings` concern the whole round. `refused` are
    recorded files that cannot be served, and `absent` says where other files are.
    """

    basis: str
    state: str
    paths: list[str]
    hashes: bytes
    sizes: "array[int]"
    times: "array[int]"
    offsets: "array[int]"
    lengths: "array[int]"
    place_numbers: "array[int]"
    places: list[bytes]
    targets: str
    target_starts: "array[int]"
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

    def sha256(self, position: int) -> str:
        return self.hashes[position * _HASH_BYTES : (position + 1) * _HASH_BYTES].hex()

    def entry(self, position: int) -> Entry:
        repo, revision, blobs = marshal.loads(self.places[self.place_numbers[position]])
        length = self.lengths[position]
        return Entry(
            path=self.paths[position],
            target=self.targets[self.target_starts[position] : self.target_starts[position + 1]],
            artifact="",
            version=1,
            size=self.sizes[position],
            sha256=self.sha256(position),
            repo=Repo(*repo),
            revision=revision,
            blobs=tuple(Blob(*blob) for blob in blobs),
            span=Span(self.offsets[position], length) if length else None,
        )

    def encode(self) -> bytes:
        plain = {
            "paths": "\0".join(self.paths),
            "findings": list(map(_plain, self.findings)),
            "refused": list(map(_plain, self.refused.values())),
        }
        return marshal.dumps(vars(self) | plain)

    @classmethod
    def decode(cls, content: bytes) -> "Index":
        fields = marshal.loads(content)
        fields["paths"] = fields["paths"].split("\0") if fields["paths"] else []
        fields["findings"] = list(map(_problem, fields["findings"]))
        fields["refused"] = {problem.path: problem for problem in map(_problem, fields["refused"])}
        fields |= {name: array("q", fields[name]) for name in _NUMBERS}
        return cls(**fields)


def build_index(remote: RemoteRound, rules: Rules, resolved: Resolved | None, basis: str) -> Index:
    """From a round that has just been refreshed."""
    asking = spawn(_commits_of_entries, remote)
    ledger, judgement = remote.ledger, judge(round_of(remote, rules))
    files = recorded_files(rules, ledger, resolved)
    entries, unsafe = _sift([files[path] for path in sorted(files)])
    refused = {path: race(path, tied) for path, tied in ledger.ties.items()}
    refused |= {entry.path: _unsafe(entry.path) for entry in unsafe}
    in_git = {row.path: git_note(row) for row in recorded_git_rows(rules, ledger) if row.path not in files}
    absent = {
        path: f"was removed from the round ({one_line(t.reason)})." for path, t in ledger.removed.items()
    }
    absent |= {entry.path: "was of an attempt that has been replaced." for entry in ledger.dropped}
    absent |= {row.path: _discard_note(row) for row in recorded_discard_rows(rules, ledger.discards)}
    findings = judgement.findings(failed=ExitCode.OK, open=ExitCode.OK)
    unfinished = [finding for finding in findings if finding.kind == "unfinished"]
    commits = asking.result()
    places: dict[tuple[Repo, str, tuple[Blob, ...]], int] = {}
    place_numbers = [
        places.setdefault((e.repo, e.revision or commits.get(id(e), ""), e.blobs), len(places))
        for e in entries
    ]
    targets = [entry.target for entry in entries]
    return Index(
        basis=basis,
        state=judgement.state.value,
        paths=[entry.path for entry in entries],
        hashes=bytes.fromhex("".join([entry.sha256 for entry in entries])),
        sizes=array("q", [entry.size for entry in entries]),
        times=array("q", map(_microseconds, entries)),
        offsets=array("q", [entry.span.offset if entry.span else 0 for entry in entries]),
        lengths=array("q", [entry.span.length if entry.span else 0 for entry in entries]),
        place_numbers=array("q", place_numbers),
        places=[
            marshal.dumps((tuple(repo), commit, list(map(tuple, blobs)))) for repo, commit, blobs in places
        ],
        targets="".join(targets),
        target_starts=array("q", accumulate(map(len, targets), initial=0)),
        findings=[*remote.damage(), *filter(None, [judgement.round.other_values()]), *unfinished],
        refused=refused,
        absent=absent | in_git,
        in_git=sorted(in_git),
    )


def _microseconds(entry: Entry) -> int:
    """The file's own time, moved so that other bytes get another, even for a reader of whole seconds."""
    seconds = min(entry.modified_at_ns // 10**9 + max(entry.version - 1, 0), _LATEST_SECONDS)
    return seconds * 10**6 + int(entry.sha256[:8], 16) % 10**6


def _commits_of_entries(remote: RemoteRound) -> dict[int, str]:
    """By each entry's `id`, the commit that added its record, or the head where the Hub does not tell.

    `remote.pin` finds the same, but copies every entry and merges them anew.
    """
    commits: dict[int, str] = {}
    for repo, head in remote.heads.items():
        if head and (files := remote.records.files[repo]):
            added = remote.hub.last_commits(repo, head.commit, list(files))
            for path, file in files.items():
                commits |= dict.fromkeys(map(id, file.record.entries), added.get(path, head.commit))
    return commits


def git_note(row: FileRow) -> str:
    return f"is in git, at commit {one_line(row.revision or '')}, and not on the Hub. Check that commit out."


def _discard_note(row: FileRow) -> str:
    recipe = f" To make it again: {one_line(row.regen_recipe)}" if row.regen_recipe else ""
    return f"was discarded, and never uploaded ({one_line(row.reason or '')}).{recipe}"


def is_sha256(text: str) -> bool:
    return len(text) == 2 * _HASH_BYTES and _HEXADECIMAL.fullmatch(text) is not None


def _sift(entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    """Those that are safe to act on, and the others."""
    if _are_safe(entries):
        return entries, []
    return [e for e in entries if _are_safe([e])], [e for e in entries if not _are_safe([e])]


def _are_safe(entries: list[Entry]) -> bool:
    """Paths and hashes become names on the disk. They are searched as one text, since there are so many."""
    if not entries:
        return True
    paths = f"/{'/'.join([entry.path for entry in entries])}/"
    stored = f"/{'/'.join({blob.path for entry in entries for blob in entry.blobs})}/"
    hashes = [entry.sha256 for entry in entries]
    spans = [entry.span for entry in entries if entry.span]
    numbers = [entry.size for entry in entries] + [s.offset for s in spans] + [s.length - 1 for s in spans]
    return (
        not any(text in paths for text in _UNSAFE_IN_A_PATH)
        and is_utf8(paths)
        and "/../" not in stored
        and set(map(len, hashes)) == {2 * _HASH_BYTES}
        and _HEXADECIMAL.fullmatch("".join(hashes)) is not None
        and 0 <= min(numbers) <= max(numbers) < _LARGEST_BYTES
    )


def _unsafe(path: str) -> Problem:
    message = "a record gives this file a path, a hash or a place that is not safe. Look into who wrote it."
    return Problem("unsafe-name", message, ExitCode.HUB_MISMATCH, path)


def _plain(problem: Problem) -> tuple[str, str, int, str | None]:
    return problem.kind, problem.message, int(problem.exit_code), problem.path


def _problem(fields: tuple[str, str, int, str | None]) -> Problem:
    kind, message, exit_code, path = fields
    return Problem(kind, message, ExitCode(exit_code), path)
