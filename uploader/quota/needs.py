"""Which of the content that a round's records name the round still needs."""

from collections.abc import Iterable, Iterator
from itertools import chain

from uploader import limits
from uploader.disk.trainer_names import is_text
from uploader.formats.blobs import Blob, Repo
from uploader.formats.merge import Merge
from uploader.formats.record import Entry
from uploader.index.ledger import Ledger, Merged


def needed_entries(merge: Merge | Merged) -> Iterator[Entry]:
    """The present versions, and all others that a reader or an attempt may still come to ask for."""
    rivals = chain(merge.ties.values(), merge.claims.values(), merge.aside.values())
    return chain(merge.current.values(), merge.displaced.values(), chain.from_iterable(rivals))


def hashes_of(entries: Iterable[Entry]) -> Iterator[str]:
    """Of the files on the Hub that hold them."""
    return (blob.sha256 for entry in entries for blob in entry.blobs)


def dead_blobs(ledger: Ledger) -> list[tuple[Repo, Blob]]:
    """Those that the round needs no more, and that may lie in LFS. Each content comes once for each repo."""
    dead = {}
    for entry in ledger.entries():
        if entry.repo.is_bucket:
            continue
        for blob in entry.blobs:
            if blob.size >= limits.LFS_FROM_BYTES or not is_text(blob.path):
                dead[entry.repo, blob.sha256] = entry.repo, blob
    needed = {sha256 for _, sha256 in dead}.intersection(hashes_of(needed_entries(ledger.merged)))
    return [(repo, blob) for repo, blob in dead.values() if blob.sha256 and blob.sha256 not in needed]
