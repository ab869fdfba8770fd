"""What became of each file of a run. Several threads add to it."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from uploader.formats.blobs import Repo
from uploader.formats.record import ASIDE, Entry, Reroute
from uploader.problems import ExitCode, Problem


@dataclass
class Delivery:
    """`verified` has only files whose bytes and record were both found on the Hub.

    `unsent` has those that the Hub was found to lack, whatever became of them since.
    """

    verified: dict[str, Entry] = field(default_factory=dict)
    stored_aside: dict[str, Entry] = field(default_factory=dict)
    failed: dict[str, Problem] = field(default_factory=dict)
    unsent: set[str] = field(default_factory=set)
    refused_chains: set[str] = field(default_factory=set)
    findings: list[Problem] = field(default_factory=list)
    reroutes: set[Reroute] = field(default_factory=set)
    created: list[Repo] = field(default_factory=list)
    commits: list[str] = field(default_factory=list)
    sent: dict[str, int] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def credit(self, entries: Iterable[Entry]) -> None:
        with self._lock:
            for entry in entries:
                index = self.stored_aside if entry.version == ASIDE else self.verified
                if entry.path not in index or index[entry.path].version <= entry.version:
                    index[entry.path] = entry

    def fail(self, path: str, problem: Problem) -> None:
        """A file's first failure is its row's; any later one is reported all the same."""
        located = replace(problem, path=path)
        if self.failed.setdefault(path, located) != located:
            self.findings.append(located)

    def new_reroutes(self, passed_over: Iterable[Reroute]) -> list[Reroute]:
        """Those that tell something new: why a repo was left, or that one was reached."""
        known, new = set(self.reroutes), []
        for reroute in reversed(dict.fromkeys(passed_over)):
            same_type = [other for other in known if other.repo_type == reroute.repo_type]
            if not any(
                (o.source, o.reason) == (reroute.source, reroute.reason) for o in same_type
            ) or not any(other.destination == reroute.destination for other in same_type):
                known.add(reroute)
                new.append(reroute)
        return new[::-1]


def conflict(cause: str) -> Problem:
    fix = (
        "Pass --overwrite to replace them, mark the artifact `mutable`, "
        "or keep both under another round or prefix."
    )
    return Problem("conflict", f"{cause}. {fix}", ExitCode.HUB_REFUSES)


def other_bytes(repo: Repo, target: str) -> Problem:
    return conflict(f"{repo.id} holds other bytes at {target}")


def race(tied: list[Entry]) -> Problem:
    versions = " and ".join(
        f"{entry.sha256[:12]} in {entry.repo.id}" + (f" at {entry.revision}" if entry.revision else "")
        for entry in tied
    )
    return conflict(f"two runs recorded different bytes for it: {versions}; `uploader locate` shows both")
