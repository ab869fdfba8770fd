"""Reads the records that other rounds have in the same repos."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from uploader.errors import UploaderError
from uploader.formats.blobs import Repo
from uploader.formats.record import Entry
from uploader.hub.client import Hub
from uploader.hub.destination import View
from uploader.hub.messages import Folder
from uploader.index.cache import Cache
from uploader.index.ledger import Ledger
from uploader.paths import folder_of
from uploader.problems import ExitCode, Problem
from uploader.remote.records import RecordStore, record_folders
from uploader.remote.round import RemoteRound
from uploader.threads import in_parallel

# Each costs a request.
MOST_ROUNDS_TO_ASK = 50


# A path in a repo, and the hash of the file that it stands for, plain, packed or split.
Place = tuple[Repo, str, str]


class Reading(NamedTuple):
    """`unread` has a warning for each record that could not be read."""

    ledger: Ledger
    unread: list[Problem]


def read_round(hub: Hub, name: str, views: Iterable[View], cache: Cache) -> Reading:
    """With no manifest, from just these repos."""
    store = RecordStore(hub, name, cache)
    try:
        for view in views:
            store.read(view)
        unread = store.damage(ExitCode.OK)
    except UploaderError as error:
        unread = error.problems
    return Reading(store.ledger(list(store.files)), unread)


def read_other_rounds(
    hub: Hub, views: Iterable[View], cache: Cache, *, beside: str, needs_all: bool
) -> dict[str, Reading]:
    """By name. Unless the caller `needs_all`, none are read where there are many."""
    rounds: dict[str, list[View]] = defaultdict(list)
    for view in views:
        tops = [each.path for each in view.list("") if isinstance(each, Folder) and each.path != beside]
        # To ask a bucket for a folder costs as much as to list it.
        if view.destination.traits.has_folders:
            tops = list(map(folder_of, view.stat([folder for top in tops for folder in record_folders(top)])))
        for name in set(tops):
            rounds[name].append(view)
    if len(rounds) > MOST_ROUNDS_TO_ASK and not needs_all:
        return {}
    names = sorted(rounds)
    readings = in_parallel(lambda name: read_round(hub, name, rounds[name], cache), names)
    return dict(zip(names, readings, strict=True))


def place_of(entry: Entry) -> Place:
    return entry.repo, entry.target, entry.sha256


def places_of_other_rounds(
    remote: RemoteRound, entries: Collection[Entry], *, asks_every_round: bool
) -> tuple[dict[Place, str], list[Problem]]:
    """The places that other rounds record, or may record, each with a reason to keep it; and warnings.

    Among many rounds, they are asked only if one of the `entries` lies outside this round's own folder.
    """
    snapshots = map(
        remote.snapshot, {*remote.heads, *(entry.repo for entry in entries)} - remote.scratch.homes.keys()
    )
    views = [snapshot.view for snapshot in snapshots if snapshot]
    outside = [entry for entry in entries if not entry.target.startswith(remote.name + "/")]
    needs_all = asks_every_round or bool(outside)
    places: dict[Place, str] = {}
    warnings: list[Problem] = []
    for name, (ledger, unread) in read_other_rounds(
        remote.hub, views, remote.cache, beside=remote.name, needs_all=needs_all
    ).items():
        for problem in unread:
            message = f"cannot tell whether the round {name} records these files too: {problem.message}"
            warnings.append(Problem(problem.kind, message, ExitCode.OK, problem.path))
        if unread:
            for entry in outside:
                places.setdefault(place_of(entry), f"the round {name} may record them too")
        places.update(
            dict.fromkeys(map(place_of, ledger.standing_entries()), f"the round {name} records them too")
        )
    return places, warnings
