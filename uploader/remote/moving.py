"""Moves the records of an older release into today's folder and version, ahead of the first write."""

from dataclasses import replace

from uploader import limits
from uploader.disk.sources import Upload
from uploader.formats.blobs import Blob, Repo
from uploader.formats.older_records import notes_for_older
from uploader.formats.record import Record, encode_record
from uploader.hub.messages import CommitRequest
from uploader.hub.publishing import commit
from uploader.hub.retry import RetryBudget
from uploader.remote.records import RecordFile
from uploader.remote.round import RemoteRound

_RECORDS_PER_COMMIT = limits.COMMIT_OPERATIONS // 2
_BYTES_PER_COMMIT = 50_000_000


def move_older_records(remote: RemoteRound, budget: RetryBudget) -> None:
    """Each record replaces one, so that it works in a full repo.

    The first commit to each repo has the notes of all attempts, since those follow from all records together.
    """
    if not _holders(remote):
        return
    remote.refresh()
    notes = notes_for_older(remote.recorded(), remote.families.of_repo)
    for repo in _holders(remote):
        _move(remote, repo, notes, budget)
    remote.refresh()


def _holders(remote: RemoteRound) -> list[Repo]:
    return [repo for repo in remote.heads if remote.names(repo) and remote.records.older(repo)]


def _move(remote: RemoteRound, repo: Repo, notes: Record, budget: RetryBudget) -> None:
    records = remote.records

    def compose() -> CommitRequest | None:
        if not (view := remote.hub.look(repo)):
            return None
        records.read(view)
        if not (files := _one_commit_of(records.older(repo))):
            return None
        first, *others = records.whole(repo, files)
        uploads: dict[str, Upload] = {}
        for record in (replace(first, attempts=notes.attempts, closings=notes.closings), *others):
            path, content = encode_record(remote.name, record, repo)
            uploads[path] = Upload(Blob.of(path, content), content)
        summary = f"{remote.name}: move the records"
        return CommitRequest(repo, summary, list(uploads.values()), [file.blob.path for file in files])

    while commit(remote.hub.destination(repo), compose, budget):
        budget.renew()


def _one_commit_of(files: list[RecordFile]) -> list[RecordFile]:
    """The smallest is first, and has the most room for the notes."""
    chosen: list[RecordFile] = []
    size = 0
    for file in sorted(files, key=lambda file: (file.blob.size, file.blob.path))[:_RECORDS_PER_COMMIT]:
        size += file.blob.size
        if chosen and size > _BYTES_PER_COMMIT:
            break
        chosen.append(file)
    return chosen
