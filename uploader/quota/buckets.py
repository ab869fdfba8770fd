"""What a fleet's rounds hold in buckets. Only scratch has any to free: a bucket keeps no history."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from uploader.errors import UploaderError
from uploader.formats.blobs import Blob, Repo
from uploader.hub.destination import latest
from uploader.manifest.model import Manifest
from uploader.problems import ExitCode, Problem
from uploader.quota.needs import needed_entries
from uploader.remote.emptying import Contents, empty_scratch, survey_scratch
from uploader.remote.round import RemoteRound
from uploader.remote.session import Session
from uploader.round.model import unread_scratch
from uploader.round.tidying import drop_records

_DAY_SECONDS = 24 * 3600


class BucketShare(NamedTuple):
    """One round's bytes in one bucket."""

    bucket: Repo
    live: int
    dead: int = 0
    freeable: int = 0


def shares_of(session: Session, manifest: Manifest, remote: RemoteRound, days: float) -> list[BucketShare]:
    """`remote` may be of a cache of listings. Scratch is looked at anew, and has to be private."""
    # A token that is refused all buckets may yet free the repos.
    failing = [problem for problem in remote.scratch.failures() if problem.exit_code is ExitCode.HUB_FAILING]
    if failures := failing or unread_scratch(remote):
        raise UploaderError.of(*failures)
    shares = []
    for bucket in sorted(repo for repo, head in remote.heads.items() if head and repo.is_bucket):
        if bucket not in remote.scratch:
            blobs = {entry.blobs[0] for entry in needed_entries(remote.ledger.merged) if entry.repo == bucket}
            shares.append(BucketShare(bucket, _size(blobs)))
    for bucket in _in_use(remote):
        _, contents = _surveyed(session, manifest, bucket, days)
        due = _size(contents.due)
        shares.append(BucketShare(bucket, _size(contents.needed), due + _size(contents.undecided), due))
    return shares


def free_scratch(session: Session, manifest: Manifest, bucket: Repo, days: float) -> int:
    """Returns the bytes that the bucket no longer lists."""
    remote, contents = _surveyed(session, manifest, bucket, days)
    empty_scratch(remote, bucket, contents)
    drop_records(remote, manifest, bucket, contents, None, session.progress.say)
    left = latest(remote.destination(bucket)).stat([blob.path for blob in contents.due])
    return _size(blob for blob in contents.due if blob.path not in left)


def _in_use(remote: RemoteRound) -> Iterator[Repo]:
    for bucket in sorted(remote.scratch.present):
        listings = (
            remote.hub.list_scratch(remote.destination(bucket), home) for home in remote.scratch.homes[bucket]
        )
        if any(listings):
            yield bucket


def _surveyed(
    session: Session, manifest: Manifest, bucket: Repo, days: float
) -> tuple[RemoteRound, Contents]:
    remote = RemoteRound(session.hub, manifest, session.cache)
    if not session.hub.require(bucket).private:
        message = f"the scratch bucket {bucket.id} is public, so it may not be uploader's. Make it private."
        raise UploaderError.of(Problem("visibility", message, ExitCode.HUB_REFUSES))
    remote.refresh()
    contents = survey_scratch(remote, bucket, older_than=days * _DAY_SECONDS)
    if problems := [*remote.damage(), *remote.scratch.failures()]:
        raise UploaderError.of(*problems)
    return remote, contents


def _size(blobs: Iterable[Blob]) -> int:
    return sum(blob.size for blob in blobs)
