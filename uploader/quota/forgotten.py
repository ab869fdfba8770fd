"""Finds, in a repo's history, the records of versions that a merge of records has dropped."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from uploader.formats.blobs import Blob
from uploader.formats.record import DamagedRecord, Entry, Record
from uploader.hub.client import Hub
from uploader.hub.destination import View
from uploader.hub.messages import LastCommit
from uploader.remote.records import list_records, read_record, record_folders
from uploader.threads import in_parallel


class FormerRecord(NamedTuple):
    """`record` has only the entries that were asked for, and `commit` added it."""

    record: Record
    commit: LastCommit | None


def former_records(
    hub: Hub, head: View, round_name: str, present: dict[Blob, list[Entry]], paths: set[str]
) -> Iterator[FormerRecord]:
    """Those with versions of these files. `present` has their entries in each record at the head.

    A record whose versions start late has replaced others, which lie in the commit just before its own.
    """
    repo = hub.repo(head.repo)
    known = {(entry.path, entry.version) for entries in present.values() for entry in entries}
    seen = {blob.path for blob in present}
    waiting = [(head, blob, entries) for blob, entries in present.items()]
    while waiting:
        view, blob, entries = waiting.pop()
        if all(entry.version <= 1 or (entry.path, entry.version - 1) in known for entry in entries):
            continue
        added_by = repo.last_commits(view, [blob.path]).get(blob.path)
        earlier = repo.before(added_by) if added_by else None
        if not earlier:
            continue
        blobs = [
            each for each in list_records(hub, earlier, record_folders(round_name)) if each.path not in seen
        ]
        seen.update(each.path for each in blobs)
        commits = repo.last_commits(earlier, [each.path for each in blobs])
        records = in_parallel(partial(_read, earlier, paths), blobs)
        for each, record in zip(blobs, records, strict=True):
            if record and record.entries:
                known.update((entry.path, entry.version) for entry in record.entries)
                waiting.append((earlier, each, record.entries))
                yield FormerRecord(record, commits.get(each.path))


def _read(view: View, paths: set[str], blob: Blob) -> Record | None:
    """None for one that is damaged or lost. What only it named then counts as unrecorded, and stays."""
    if view.lost([blob]):
        return None
    try:
        record = read_record(view, blob)
    except DamagedRecord:
        return None
    return Record(entries=[entry for entry in record.entries if entry.path in paths])
