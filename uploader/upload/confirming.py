"""The stage that verifies the files whose record is right already. It looks for them as `verify` does."""

from collections.abc import Iterator
from operator import attrgetter

from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.walk import DiskFile
from uploader.formats.record import Entry
from uploader.index.files import Files
from uploader.lists import grouped
from uploader.progress import Say
from uploader.remote.round import RemoteRound
from uploader.round.fates import Fates, State
from uploader.upload.writer import Writer


def confirm_recorded(
    remote: RemoteRound, items: Files[LocalFile], hasher: Hasher, writer: Writer, fates: Fates, say: Say
) -> Files[LocalFile]:
    """Returns the files that are left."""
    ledger, ownership = remote.ledger, writer.ownership(remote.ledger)
    tied = set(ledger.ties)
    repos = {
        key: {member.repo for member in members if member.head} for key, members in remote.members.items()
    }

    # Only a pass that would send a file to scratch, or may send none, is content with it there.
    scratch = set()
    if writer.diversion or not writer.attempt:
        scratch = set(filter(remote.scratch.is_working, remote.scratch.homes))
    in_scratch: list[Entry] = []

    def claims() -> Iterator[Entry]:
        recorded, digests = ledger.current.beside(items.by_path), hasher.digests.beside(items.by_path)
        for item, (path, entry), (_, digest) in zip(items, recorded, digests, strict=True):
            artifact = item.artifact
            if not entry or not digest or entry.sha256 != digest.sha256 or path in tied:
                continue
            is_in_place = entry.target == item.target and entry.repo in repos[artifact.chain.key]
            if not is_in_place and entry.repo not in scratch:
                continue
            if ownership and not _is_claimed(item.file, ownership.claim(path), writer):
                continue
            if entry.artifact != artifact.name:
                entry = entry._replace(artifact=artifact.name)
            if is_in_place:
                yield entry
            else:
                in_scratch.append(entry)

    if not ledger.current:
        return items
    fates.verified(held for _, held in remote.check(claims()) if held)
    for bucket, entries in grouped(in_scratch, attrgetter("repo")).items():
        with remote.scratch.pausing(bucket, say):
            fates.verified(held for _, held in remote.check(entries) if held)
    unconfirmed = fates.files_in(State.HASHED)
    return unconfirmed.without(unconfirmed.by_path.lacking_in(items.by_path))


def _is_claimed(file: DiskFile, claim: Entry | None, writer: Writer) -> bool:
    """Whether the attempt has recorded the file as it is, and as firmly as this pass would."""
    if not claim or (claim.traits.executable_bits, claim.traits.link) != (file.executable_bits, file.link):
        return False
    return not claim.origin.is_provisional or writer.origin_of(file.path).is_provisional
