"""A pass's use of scratch: what goes there in mid-run, and what comes back at the end."""

from collections import defaultdict
from collections.abc import Iterator

from uploader import limits
from uploader.disk.classify import LocalFile, artifacts_of
from uploader.disk.hasher import Hasher
from uploader.disk.sources import HubFile, Upload
from uploader.filetypes import has_binary_name
from uploader.formats.attempts import Attempt, Origin
from uploader.formats.blobs import Repo
from uploader.formats.record import Entry
from uploader.hub.destination import View
from uploader.index.files import Files
from uploader.lists import grouped
from uploader.manifest.model import Chain, Manifest
from uploader.paths import ancestors, folder_of
from uploader.problems import ExitCode, Problem
from uploader.progress import Say
from uploader.remote.round import RemoteRound
from uploader.remote.scratch import Key
from uploader.remote.snapshot import files_at
from uploader.round.checkpoints import checkpoints_of, is_a_step, kept_folders, outermost
from uploader.round.ownership import Ownership
from uploader.round.tree import RoundTree
from uploader.upload.changes import Change, ChangeGroup
from uploader.upload.model_folders import keep_together
from uploader.upload.receipts import Problems, Receipt, Receiver


class Diversion:
    """Tells which files of a wave will be replaced, and so go to scratch. It opens each bucket once."""

    def __init__(
        self, remote: RemoteRound, manifest: Manifest, hasher: Hasher, note: Attempt, say: Say
    ) -> None:
        self.key = Key(note.id, note.number, note.token)
        self._remote, self._manifest, self._hasher, self._say = remote, manifest, hasher, say
        self._views: dict[Repo, View | None] = {}
        self._checkpoints: set[str] = set()

    def note_wave(self, items: Files[LocalFile]) -> None:
        units = checkpoints_of(self._manifest, artifacts_of(items)) if self._remote.scratch.homes else {}
        for unit, paths in units.items():
            if is_a_step(self._manifest, unit):
                self._checkpoints.update((unit, *paths))

    def scratch_for(self, item: LocalFile) -> View | None:
        bucket = item.artifact.chain.scratch
        if not bucket or not self._will_be_replaced(item):
            return None
        if bucket not in self._views:
            self._views[bucket] = self._remote.scratch.open(bucket, self._say)
        return self._views[bucket] if self._remote.scratch.is_working(bucket) else None

    def _will_be_replaced(self, item: LocalFile) -> bool:
        if (
            item.artifact.mutable
            and self._hasher.digests[item.path].is_lfs
            and not (item.may_split or item.may_pack)
        ):
            return True
        is_kept = outermost(kept_folders(self._manifest), item.path) is not None
        return is_kept or not self._checkpoints.isdisjoint((item.path, *ancestors(item.path)))


class ScratchReceiver:
    """Keeps what scratch refuses from the files' fates, since their repo may yet take them."""

    def __init__(self, receiver: Receiver) -> None:
        self.refusals: list[Problem] = []
        self._receiver = receiver
        self.is_held_back = receiver.is_held_back

    def take(self, receipt: Receipt) -> None:
        if isinstance(receipt, Problems):
            self.refusals += (each for each in receipt.problems if each.exit_code is not ExitCode.DISK)
            receipt = Problems([each for each in receipt.problems if each.exit_code is ExitCode.DISK])
        self._receiver.take(receipt)


def promotion(
    remote: RemoteRound, tree: RoundTree, hasher: Hasher, attempt: Attempt | None, origin: Origin
) -> Iterator[tuple[str, list[ChangeGroup]]]:
    """By chain, the changes for an attempt's files in scratch that stay, although this disk lacks them.

    `origin` is that of the last pass, which may confirm them.
    """
    ledger, changes = remote.ledger, defaultdict(list)
    if not attempt or not any(map(remote.heads.get, remote.scratch.homes)):
        return
    for claim in Ownership(ledger, attempt).claims(tree.elsewhere):
        if claim.repo not in remote.scratch or claim.path in ledger.ties:
            continue
        artifact = tree.rules.declaring(claim.path)
        chain = artifact.chain if artifact else remote.scratch.chain_of(claim)
        target = artifact.path_in_repo(claim.path) if artifact else f"{remote.name}/{claim.path}"
        confirmed = claim if origin.is_provisional else claim._replace(origin=origin)
        changes[chain].append(_from_scratch(remote, chain, target, confirmed))
    for chain, some in changes.items():
        groups = list(
            map(ChangeGroup, grouped(some, lambda change: folder_of(change.entries[0].target)).values())
        )
        yield (
            chain.key,
            keep_together(remote, tree.rules, chain, hasher, groups, []) if chain.type == "model" else groups,
        )


def _from_scratch(remote: RemoteRound, chain: Chain, target: str, entry: Entry) -> Change:
    """It replaces only earlier versions of itself, and what has left the round."""
    ledger = remote.ledger
    earlier = [each for each in ledger.entries_at(target) if each.path == entry.path or ledger.is_past(each)]
    version = 1 + max([ledger.version_of(entry.path), *(each.version for each in earlier)])
    holders = {each.repo for each, held in remote.check(earlier) if held}
    replaced = files_at((each for each in remote.snapshots(chain) if each.repo in holders), target)
    blob = entry.blobs[0]._replace(path=target)
    moved = entry._replace(target=target, version=version, repo=chain.first, blobs=(blob,))
    is_lfs = entry.size >= limits.LFS_FROM_BYTES or has_binary_name(target)
    return Change([moved], Upload(blob, HubFile(entry), is_lfs), replaced=replaced)
