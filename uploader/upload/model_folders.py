"""Keeps a model folder whole, since a model loads only from a folder that has all its files in one repo."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from uploader.disk.classify import ClassifiedTree, LocalFile
from uploader.disk.hasher import Hasher, changed
from uploader.disk.sources import HubFile, Upload, WholeFile
from uploader.filetypes import has_binary_name
from uploader.formats.record import Entry
from uploader.index.ledger import Ledger
from uploader.manifest.globs import GlobSet
from uploader.manifest.model import Chain
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.paths import ancestors, folder_of
from uploader.problems import ExitCode, Problem
from uploader.remote.round import RemoteRound
from uploader.round.fates import Fates, State
from uploader.round.tree import RoundTree
from uploader.text import one_line
from uploader.upload.changes import Change, ChangeGroup, Grouping, Work


def keep_together(
    remote: RemoteRound,
    rules: Rules,
    chain: Chain,
    hasher: Hasher,
    loose: list[ChangeGroup],
    unrecorded: list[Entry],
) -> list[ChangeGroup]:
    """One group for each folder, which also knows the folder's files that are on the Hub already."""
    groups: dict[str, ChangeGroup] = {}
    for group in loose:
        folder = folder_of(group.waiting[0].entries[0].target)
        whole = groups.setdefault(folder, ChangeGroup([], Grouping.MODEL))
        whole.waiting += group.waiting
        whole.home = group.home if group.insists else whole.home
    sending = {entry.path for group in loose for change in group.waiting for entry in change.entries}
    taken = {entry.target for group in loose for change in group.waiting for entry in change.entries}

    def is_resident(entry: Entry) -> bool:
        if folder_of(entry.target) not in groups or entry.path in sending or entry.target in taken:
            return False
        # Its repo may be one that the manifest no longer names.
        artifact = rules.declaring(entry.path)
        return artifact is not None and remote.families.of_chain(artifact.chain) == remote.families.of_chain(
            chain
        )

    residents = {
        entry.path: entry
        for entry in itertools.chain(remote.ledger.current.values(), unrecorded)
        if is_resident(entry)
    }
    _settle(remote, hasher, groups, residents.values())
    return list(groups.values())


def reunite(remote: RemoteRound, rules: Rules, scope: Scope, hasher: Hasher) -> dict[str, Work]:
    """The work that brings each divided folder into one repo, after a race or a crash in mid-move."""
    work: dict[str, Work] = defaultdict(Work)
    if all(chain.type != "model" for chain in remote.chains):
        return work
    tree = RoundTree(rules, scope, ClassifiedTree(), remote.ledger, None)
    for (chain, folder), entries in tree.divided_folders().items():
        group = ChangeGroup([], Grouping.MODEL)
        _settle(remote, hasher, {folder: group}, entries)
        if len({change.landed_in for change in group.settled}) > 1:
            work[chain.key].groups.append(group)
    return work


def hold_back_broken_folders(fates: Fates, ledger: Ledger) -> None:
    """Fail the rest of a folder whose weights, or a file that `each.has` names, have vanished.

    Alone on the Hub, the rest would be of no use, and would count as an unfinished folder for good.
    """
    broken: dict[str, str] = {}
    for item in fates.files_in(State.FAILED):
        fate = fates.get(item.path)
        if fate and fate.problem == changed(item.path, "vanished") and item.path not in ledger.current:
            broken |= dict.fromkeys(_folders_that_need(item), item.path)
    if not broken:
        return
    for item in fates.files_in(State.HASHED, State.TO_SEND, State.TO_RECORD):
        if lost := next((broken[folder] for folder in ancestors(item.path) if folder in broken), None):
            message = (
                f"was not sent, since {one_line(lost)} vanished from its folder. Run the same command again."
            )
            fates.fail(item.path, Problem("changed", message, ExitCode.DISK))


def _folders_that_need(item: LocalFile) -> Iterator[str]:
    if item.artifact.chain.type == "model" and has_binary_name(item.path):
        yield folder_of(item.path)
    for each, folder in itertools.product(item.artifact.each, ancestors(item.path)):
        if GlobSet([each.dir]).matches(folder) and GlobSet(each.has).matches(item.path[len(folder) + 1 :]):
            yield folder


def _settle(
    remote: RemoteRound, hasher: Hasher, groups: dict[str, ChangeGroup], residents: Iterable[Entry]
) -> None:
    for _, held in remote.check(entry for entry in residents if entry.path not in remote.ledger.ties):
        if held and not held.span and not held.parts:
            groups[folder_of(held.target)].settled.append(_resident(remote, hasher, held))
    for group in groups.values():
        if group.settled:
            group.home = max(group.settled, key=lambda change: change.entries[0].version).landed_in
        group.insists = group.home is not None


def _resident(remote: RemoteRound, hasher: Hasher, entry: Entry) -> Change:
    snapshot, is_on_disk = remote.snapshot(entry.repo), hasher.sha256_of(entry.path) == entry.sha256
    source = WholeFile(hasher.local_path(entry.path)) if is_on_disk else HubFile(entry)
    found = snapshot.lookup.file(entry.target) if snapshot else None
    return Change([entry], Upload(entry.blobs[0], source, bool(found and found.sha256)), landed_in=entry.repo)
