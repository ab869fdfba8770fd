"""Commits that carry no file of the round: a record alone, or with the deletions that it explains."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from uploader.disk.sources import Upload
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Record
from uploader.hub.destination import View, latest
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import CommitRequest
from uploader.hub.publishing import commit
from uploader.hub.retry import RetryBudget
from uploader.index.ledger import Ledger
from uploader.manifest.model import Chain, Manifest
from uploader.progress import Say
from uploader.remote.chains import ChainRepo, create, exposure
from uploader.remote.division import holders, recorded_spread, spread_with, unseen_repos, untold
from uploader.remote.moving import move_older_records
from uploader.remote.records import RecordFile
from uploader.remote.round import RemoteRound

_NO_ROOM = (Kind.FILE_CAP, Kind.DIRECTORY_CAP)


def homes_for_records(remote: RemoteRound, chains: Iterable[Chain]) -> list[ChainRepo]:
    """The repos that may take a record, best first: those that exist, have the round, and are private."""
    usable = [
        member
        for members in (remote.members[chain.key] for chain in chains)
        for member in members
        if not exposure(member, members[0])
    ]
    in_use = holders(remote)
    return sorted(
        usable, key=lambda member: (not member.head, member.repo not in in_use, not member.is_private)
    )


def commit_note(
    remote: RemoteRound,
    manifest: Manifest,
    record: Record,
    summary: str,
    say: Say,
    budget: RetryBudget | None = None,
) -> View:
    """A record that names no file may go to any repo that the round uses."""
    in_use = dict.fromkeys(artifact.chain for artifact in manifest.artifacts)
    return commit_record(
        remote, homes_for_records(remote, in_use), lambda member: record, summary, say, budget
    )


def tell_of_division(remote: RemoteRound, *, gives_up_unseen: bool) -> list[View]:
    """Have each repo of a divided round say that there is more. Returns the commits.

    A round that only an older release has written to is left as it is, until something is added to it.
    """
    if any(map(remote.records.older, holders(remote))):
        return []
    commits = []
    for repo, spread in untold(remote, gives_up_unseen=gives_up_unseen).items():
        remote.records.tight.add(repo)  # The record takes the place of another.
        commits.append(commit_to(remote, repo, Record(spread=spread), [], "the round lies in several repos"))
    if commits and unseen_repos(remote):
        remote.refresh()
    return commits


def commit_record(
    remote: RemoteRound,
    homes: list[ChainRepo],
    record_for: Callable[[ChainRepo], Record],
    summary: str,
    say: Say,
    budget: RetryBudget | None = None,
) -> View:
    """Commit a record to the first of the repos that has room for it, and return that commit."""
    refusal = HubFailure(Kind.REFUSED, "no repo of the manifest may take a record of this")
    for member in homes:
        if not member.head:
            create(remote.hub, member.repo, say, private=member.is_private)
        try:
            return commit_to(remote, member.repo, record_for(member), [], summary, budget)
        except HubFailure as failure:
            if failure.kind not in _NO_ROOM:
                raise
            refusal = failure
    raise refusal


def commit_to(
    remote: RemoteRound,
    repo: Repo,
    record: Record | None,
    deletes: list[Blob],
    summary: str,
    budget: RetryBudget | None = None,
    *,
    on_other_bytes: Callable[[Repo, Blob], None] = lambda repo, blob: None,
    chosen_by: Ledger | None = None,
    home: str = "",
) -> View:
    """One commit, or none if there is nothing left to do. It deletes only files that still have these bytes.

    Nor does it delete one that was recorded anew since the ledger that they were `chosen_by`. It is refused,
    and composed again, if anyone has written there since the look.
    """
    records = remote.records
    budget = budget or remote.hub.new_budget()
    move_older_records(remote, budget)
    replaced: list[RecordFile] = []
    looks: list[View] = []

    def compose() -> CommitRequest | None:
        looks.append(view := _look(remote, repo))
        found = view.stat([blob.path for blob in deletes])
        if record or chosen_by:
            records.read(view)
        news = records.entries_since(repo, chosen_by) if chosen_by and deletes else []
        claimed = {blob.path for entry in news for blob in entry.blobs}
        doomed = [blob for blob in deletes if found.get(blob.path) == blob and blob.path not in claimed]
        for blob in deletes:
            if found.get(blob.path, blob) != blob or blob.path in claimed:
                on_other_bytes(repo, blob)
        uploads, old_records = [], []
        if record:
            if record == Record(spread=record.spread) and record.spread <= recorded_spread(remote, [repo]):
                return None  # Another writer has said it.
            replaced[:] = records.to_merge(repo, is_tight=repo in records.tight, home=home)
            spread = max(record.spread, spread_with(remote, repo))
            new = records.compose(
                repo, replace(record.for_a_repo(is_private=view.private), spread=spread), replaced, home
            )
            if new.blob.path not in records.files[repo]:
                uploads = [Upload(new.blob, new.content)]
                old_records = [old.blob for old in replaced]
        message = f"{remote.name}: {summary}"
        if doomed:
            return view.followed_by(message, uploads, doomed + old_records, records.listed(repo))
        return CommitRequest(repo, message, uploads, [old.path for old in old_records]) if uploads else None

    while True:
        try:
            return commit(remote.destination(repo), compose, budget) or looks[-1]
        except HubFailure as failure:
            if failure.kind in _NO_ROOM and record and not replaced and records.has_spare(repo):
                records.tight.add(repo)
            elif failure.kind is Kind.TOO_LARGE and len(replaced) > 1:
                records.may_merge_many = False
            else:
                raise


def _look(remote: RemoteRound, repo: Repo) -> View:
    return latest(remote.destination(repo)) if repo in remote.scratch else remote.hub.require(repo)
