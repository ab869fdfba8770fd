"""Reads the records that other rounds have in the same repos."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from uploader.errors import UploaderError
from uploader.formats.blobs import Repo
from uploader.formats.record import Entry
from uploader.hub.client import Hub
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


def rounds_in(hub: Hub, commits: Mapping[Repo, str], *, beside: str) -> dict[str, dict[Repo, str]]:
    """The names of the other rounds, each with the repos that have its records."""
    rounds: dict[str, dict[Repo, str]] = defaultdict(dict)
    for repo, commit in commits.items():
        tops = [each.path for each in hub.listing(repo, commit, "") if isinstance(each, Folder)]
        folders = [folder for top in tops if top != beside for folder in record_folders(top)]
        for folder in hub.paths(repo, commit, folders):
            rounds[folder_of(folder)][repo] = commit
    return dict(sorted(rounds.items()))


def read_records(hub: Hub, name: str, commits: Mapping[Repo, str], cache: Cache) -> Reading:
    store = RecordStore(hub, name, cache)
    try:
        for repo, commit in commits.items():
            store.read(repo, commit)
        unread = store.damage(ExitCode.OK)
    except UploaderError as error:
        unread = error.problems
    return Reading(store.ledger(commits), unread)


def place_of(entry: Entry) -> Place:
    return entry.repo, entry.target, entry.sha256


def places_of_other_rounds(
    remote: RemoteRound, entries: Collection[Entry], *, asks_every_round: bool
) -> tuple[dict[Place, str], list[Problem]]:
    """The places that other rounds record, or may record, each with a reason to keep it; and warnings.

    Among many rounds, they are asked only if one of the `entries` lies outside this round's own folder.
    """
    commits = {}
    for repo in {*remote.heads, *(entry.repo for entry in entries)}:
        if snapshot := remote.snapshot(repo):
            commits[repo] = snapshot.revision
    rounds = rounds_in(remote.hub, commits, beside=remote.name)
    outside = [entry for entry in entries if not entry.target.startswith(remote.name + "/")]
    places: dict[Place, str] = {}
    warnings: list[Problem] = []
    if len(rounds) > MOST_ROUNDS_TO_ASK and not (outside or asks_every_round):
        return places, warnings

    def read(name: str) -> None:
        ledger, unread = read_records(remote.hub, name, rounds[name], remote.cache)
        for problem in unread:
            message = f"cannot tell whether the round {name} records these files too: {problem.message}"
            warnings.append(Problem(problem.kind, message, ExitCode.OK, problem.path))
        if unread:
            for entry in outside:
                places.setdefault(place_of(entry), f"the round {name} may record them too")
        for entry in ledger.standing_entries():
            places[place_of(entry)] = f"the round {name} records them too"

    in_parallel(read, list(rounds))
    return places, warnings
