"""Keeps the files of a model folder in one repo, since a model loads only from a folder that is whole."""

from collections import defaultdict

from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.sources import HubFile, Upload, WholeFile
from uploader.formats.record import Entry
from uploader.paths import folder_of
from uploader.remote.round import RemoteRound
from uploader.upload.changes import Change, ChangeGroup, Grouping


def keep_together(
    remote: RemoteRound,
    family: str,
    hasher: Hasher,
    items: list[LocalFile],
    loose: list[ChangeGroup],
    unrecorded: list[Entry],
) -> list[ChangeGroup]:
    """One group for each folder, which also knows the folder's files that are on the Hub already."""
    groups = {
        folder: ChangeGroup([], Grouping.MODEL)
        for folder in dict.fromkeys(folder_of(item.target) for item in items)
    }
    sending: set[str] = set()
    for group in loose:
        sending.update(change.entries[0].target for change in group.waiting)
        whole = groups[folder_of(group.waiting[0].entries[0].target)]
        whole.waiting += group.waiting
        whole.home = group.home if group.insists else whole.home
    recorded = (
        entry for entry in remote.ledger.current.values() if remote.families.of_repo(entry.repo) == family
    )
    residents: dict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in (*recorded, *unrecorded):
        if (
            folder_of(entry.target) in groups
            and entry.target not in sending
            and entry.path not in remote.ledger.ties
        ):
            residents[folder_of(entry.target)][entry.target] = entry
    # A folder is also unfinished where a crash cut its move short.
    unfinished = {
        f: b for f, b in groups.items() if b.waiting or len({e.repo for e in residents[f].values()}) > 1
    }
    for _, held in remote.check(entry for folder in unfinished for entry in residents[folder].values()):
        if held and not held.span:
            unfinished[folder_of(held.target)].settled.append(_resident(remote, hasher, held))
    for group in unfinished.values():
        if group.settled:
            group.home = max(group.settled, key=lambda change: change.entries[0].version).landed_in
        group.insists = group.home is not None
    return list(unfinished.values())


def _resident(remote: RemoteRound, hasher: Hasher, entry: Entry) -> Change:
    digest, snapshot = hasher.digests.get(entry.path), remote.snapshot(entry.repo)
    is_on_disk = digest is not None and digest.sha256 == entry.sha256
    source = WholeFile(hasher.local_path(entry.path)) if is_on_disk else HubFile(entry.repo, entry.revision)
    found = snapshot.lookup.file(entry.target) if snapshot else None
    return Change([entry], Upload(entry.blobs[0], source, bool(found and found.sha256)), landed_in=entry.repo)
