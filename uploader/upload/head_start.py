"""Transfers new weights before they are hashed, so that the link does not wait for the processor.

Nothing that a hash or a scan could show would keep such a file back: no scan looks into it, and nothing on
the Hub stands at its path. Its bytes only reach the Hub's storage, and are committed like any others.
"""

from concurrent.futures import Future
from itertools import accumulate
from typing import NamedTuple

from uploader import limits
from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.sources import Upload, WholeFile
from uploader.disk.walk import DiskFile
from uploader.filetypes import names_weights_or_archive
from uploader.formats.blobs import Blob, Repo
from uploader.lists import grouped
from uploader.manifest.model import Chain
from uploader.paths import folder_of
from uploader.remote.chains import exposure
from uploader.remote.round import RemoteRound
from uploader.upload import attributes
from uploader.verdict.tree import RoundTree

# Less is hashed in the time that a transfer of its own takes to start.
WORTH_IT_BYTES = 200_000_000


class HeadStart(NamedTuple):
    """A transfer that is under way. It ends with the hash of each file by its target, or with none."""

    items: list[LocalFile]
    transfer: Future[dict[str, str]]

    def hashes(self) -> dict[DiskFile, str | None]:
        found = self.transfer.result()
        return {item.file: found.get(item.target) for item in self.items}

    def holds_up(self, item: LocalFile) -> bool:
        """Whether another file could be committed before this transfer ends, if its hashes were known."""
        chain = self.items[0].artifact.chain
        if item.artifact.chain.key != chain.key:
            return True
        is_companion = chain.type == "model" and any(
            folder_of(item.target) == folder_of(ours.target) for ours in self.items
        )
        return item.file.size < limits.LFS_FROM_BYTES and not is_companion


def candidates(items: list[LocalFile], hasher: Hasher) -> list[LocalFile]:
    """The unhashed files that may get a head start, as far as their names and sizes tell."""
    large = (item for item in items if item.file.size > limits.REGULAR_FILE_BYTES and not item.artifact.live)
    found = [i for i in large if names_weights_or_archive(i.path) and i.path not in hasher.digests]
    return found if sum(item.file.size for item in found) >= WORTH_IT_BYTES else []


def begin(remote: RemoteRound, tree: RoundTree, hasher: Hasher, items: list[LocalFile]) -> list[HeadStart]:
    """Start one transfer for each chain that has such files."""
    found = candidates(items, hasher)
    # A collision refuses the whole pass, so each file is taken to differ from its rival.
    if not found or tree.collisions(lambda path: "unknown"):
        return []
    begun = []
    for chain, members in grouped(found, lambda item: item.artifact.chain).items():
        if not (repo := _destination(remote, chain)):
            continue
        new = _one_commit_of(_new(remote, chain, members))
        handed_out = set(hasher.hand_out([item.file for item in new]))
        if chosen := [item for item in new if item.file in handed_out]:
            uploads = [_unhashed_upload(item, hasher) for item in chosen]
            begun.append(HeadStart(chosen, remote.hub.begin_transfer(repo, uploads)))
    return begun


def _destination(remote: RemoteRound, chain: Chain) -> Repo | None:
    """None where it takes the router to tell, or where the chain would expose its files."""
    first, *_ = members = remote.members[chain.key]
    has_overflowed = any(reroute.repo_type == chain.type for reroute in remote.ledger.reroutes)
    is_exposed = any(exposure(member, first) for member in members)
    return first.repo if first.head and not has_overflowed and not is_exposed else None


def _new(remote: RemoteRound, chain: Chain, items: list[LocalFile]) -> list[LocalFile]:
    ledger, family = remote.ledger, remote.families.of_chain(chain)
    new = [i for i in items if not ledger.knows(i.path) and not ledger.at_target(family, i.target)]
    for snapshot in remote.snapshots(chain) if new else ():
        snapshot.look([*(item.target for item in new), attributes.PATH])
        new = [
            i for i in new if not snapshot.lookup.file(i.target) and not snapshot.lookup.obstacle(i.target)
        ]
    return new


def _one_commit_of(items: list[LocalFile]) -> list[LocalFile]:
    """No more may be transferred and not committed than one commit holds."""
    sizes = accumulate(item.file.size for item in items[: limits.COMMIT_OPERATIONS - 1])
    return items[: max(1, sum(size <= limits.BATCH_LFS_BYTES for size in sizes))]


def _unhashed_upload(item: LocalFile, hasher: Hasher) -> Upload:
    blob = Blob(item.target, item.file.size, "", "")
    return Upload(blob, WholeFile(hasher.local_path(item.path)), is_lfs=True)
