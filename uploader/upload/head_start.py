"""Transfers new weights before they are hashed, so that the link does not wait for the processor.

Nothing that a hash could show would keep such a file back: its scan is done first, and nothing on
the Hub stands at its path. Its bytes only reach the Hub's storage, and are committed like any others.
"""

from collections.abc import Callable
from concurrent.futures import Future
from itertools import accumulate
from typing import NamedTuple

from uploader import limits
from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.walk import DiskFile
from uploader.filetypes import names_weights_or_archive
from uploader.hub.messages import Unhashed
from uploader.lists import grouped
from uploader.manifest.model import Chain
from uploader.paths import folder_of
from uploader.remote.round import RemoteRound
from uploader.round.tree import RoundTree
from uploader.upload import attributes
from uploader.upload.repos import ChainRepos

# Less is hashed in the time that a transfer of its own takes to start.
WORTH_IT_BYTES = 200_000_000
_MOST_OPEN_FILES = 100

ReposOf = Callable[[Chain], ChainRepos]


class HeadStart(NamedTuple):
    """A transfer that is under way. It ends with the hash of each file, or None where it has none."""

    items: list[LocalFile]
    transfer: Future[list[str | None]]

    def hashes(self) -> dict[DiskFile, str | None]:
        return dict(zip((item.file for item in self.items), self.transfer.result(), strict=True))

    def holds_up(self, item: LocalFile) -> bool:
        """Whether another file could be committed before this transfer ends, if its hashes were known."""
        chain = self.items[0].artifact.chain
        if item.artifact.chain.key != chain.key or item.may_split:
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


def begin(
    remote: RemoteRound, tree: RoundTree, hasher: Hasher, items: list[LocalFile], repos_of: ReposOf
) -> list[HeadStart]:
    """Start one transfer for each chain that has such files."""
    found = candidates(items, hasher)
    # A collision refuses the whole pass, so each file is taken to differ from its rival.
    if not found or tree.collisions(lambda path: "unknown"):
        return []
    begun = []
    for chain, members in grouped(found, lambda item: item.artifact.chain).items():
        if not (repo := repos_of(chain).first_choice()):
            continue
        new = _one_commit_of(_new(remote, chain, members))
        handed_out = set(hasher.hand_out([item.file for item in new]))
        if chosen := [item for item in new if item.file in handed_out]:
            files = [Unhashed(item.target, hasher.local_path(item.path), item.file) for item in chosen]
            begun.append(HeadStart(chosen, remote.hub.begin_transfer(repo, files)))
    return begun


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
    sizes = accumulate(item.file.size for item in items[:_MOST_OPEN_FILES])
    return items[: max(1, sum(size <= limits.BATCH_LFS_BYTES for size in sizes))]
