"""Whose each file of a round is: a file belongs to the attempt that recorded it, and to its successors.

Two attempts that have the same bytes at one path both record them. Then neither may replace the file, and it
leaves the round only when both have let it go.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from uploader.formats.attempts import Attempt
from uploader.formats.identity import Mark, Why
from uploader.formats.record import Entry, Tombstone
from uploader.index.ledger import Ledger

_NEVER_REMOVED = (Why.DELETED, Why.LEFT_OUT)


@dataclass(frozen=True)
class Ownership:
    """A round's files as one attempt sees them. `marks` are those of its root."""

    ledger: Ledger
    attempt: Attempt
    marks: Mapping[str, Mark] = field(default_factory=dict)

    @cached_property
    def lineage(self) -> frozenset[str]:
        return self.attempt.lineage

    def claim(self, path: str) -> Entry | None:
        """The attempt's entry for a file as it is now, if it has one."""
        own = None
        for entry in self.ledger.claims(path):
            if entry.origin.attempt in self.lineage and (not own or entry.version > own.version):
                own = entry
        return own

    def claims(self, paths: Iterable[str] | None = None) -> Iterator[Entry]:
        """All of them, or those among these paths."""
        return filter(None, map(self.claim, self.ledger.current if paths is None else paths))

    def other_owner(self, path: str) -> str | None:
        """An attempt besides this one that has a part in the file."""
        owners = (entry.origin.attempt for entry in self.ledger.claims(path))
        return next((owner for owner in owners if owner not in self.lineage), None)

    def why_absent(self, entry: Entry) -> Why | None:
        mark = self.marks.get(entry.path)
        return mark.why if mark and mark.fits(entry.sha256) else None

    def removable(self, path: str) -> Entry | None:
        """Its claim, unless `--delete` took the file or a restore left it out."""
        claim = self.claim(path)
        return claim if claim and self.why_absent(claim) not in _NEVER_REMOVED else None

    def taken(self, paths: Iterable[str]) -> list[Entry]:
        """Those of these files that `--delete` has taken off the disk."""
        claims = filter(None, (self.claim(path) for path in paths if path in self.marks))
        return [claim for claim in claims if self.why_absent(claim) is Why.DELETED]

    def borrowed(self) -> dict[str, Mark]:
        """The other attempts' files that `--resume` has put into the root."""
        return {path: mark for path, mark in self.marks.items() if mark.why is Why.BORROWED}

    @cached_property
    def barred(self) -> dict[str, list[Tombstone]]:
        """The paths that `remove` took out after the attempt, or one that it continues, had begun."""
        barred = defaultdict(list)
        for tombstone in self.ledger.tombstones():
            if not self.lineage.isdisjoint(tombstone.bars) and not self.claim(tombstone.path):
                barred[tombstone.path].append(tombstone)
        return dict(barred)

    def leftovers(self) -> list[Entry]:
        """The files of replaced attempts, and late ones of continued attempts, that are to be deleted."""
        concerned = {*self.lineage, *self.attempt.replaces}
        for other in self.ledger.attempts.latest.values():
            # It has replaced them, and then died before it had a file of its own.
            if other.job == self.attempt.job and other.id not in self.ledger.attempts.authors:
                concerned.update(other.replaces)
        return [e for e in self.ledger.dropped() if e.origin.attempt in concerned and not self._is_settled(e)]

    def _is_settled(self, dropped: Entry) -> bool:
        current = self.ledger.current.get(dropped.path)
        if not current:
            return False
        if current.origin.attempt == dropped.origin.attempt:
            return True  # Its tombstone would take that attempt's earlier version along.
        is_plain = not (current.span or current.parts or dropped.span or dropped.parts)
        return is_plain and (current.repo, current.target) == (dropped.repo, dropped.target)
