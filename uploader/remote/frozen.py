"""A round as a resolved manifest gives it: each file at the commit that its row names."""

from operator import attrgetter
from pathlib import Path

from uploader.formats.attempts import Attempt, Origin, Stage
from uploader.formats.blobs import Blob
from uploader.formats.record import Entry, Record
from uploader.formats.resolved import UPLOADED, parse
from uploader.hub.client import Hub
from uploader.hub.compare import Comparer
from uploader.hub.failures import HubFailure, Kind
from uploader.lists import grouped

_ATTEMPT = "resolved"


def record_of(path: Path) -> Record:
    """It stands in for all of the round's records."""
    with open(path, "rb") as file:
        summary, rows = parse(file, lambda rows: [row for row in rows if row.status == UPLOADED])
    origin = Origin(_ATTEMPT, 1)
    entries = [row.as_claim(f"{summary.round}/{row.path}")._replace(origin=origin) for row in rows]
    stage = Stage.FINISHED if summary.complete or summary.state == "closed" else Stage.OPEN
    return Record(entries, [Attempt(_ATTEMPT, 1, stage=stage, params=summary.params)])


def held_as_recorded(hub: Hub, entries: list[Entry]) -> set[Entry]:
    """Those whose own commit still gives them. A row has no hash of a shard: its name is one."""
    held = set()
    for some in grouped(entries, attrgetter("repo", "revision")).values():
        view = hub.as_recorded(some[0])
        try:
            found = view.stat(sorted({blob.path for entry in some for blob in entry.blobs}))
        except HubFailure as failure:
            if failure.kind is not Kind.NO_REVISION:
                raise
            continue
        lost, comparer = view.lost(each for each in found.values() if isinstance(each, Blob)), Comparer(view)
        there = {path: each for path, each in found.items() if each not in lost}
        for entry in some:
            if all(
                blob.path in there and (not blob.sha256 or comparer.same(there[blob.path], blob))
                for blob in entry.blobs
            ):
                held.add(entry)
    return held
