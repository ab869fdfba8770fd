"""Empties a round's scratch, as far as the gate in remote/emptying.py allows."""

from uploader.formats.attempts import Attempt, RunStage
from uploader.formats.blobs import Repo
from uploader.hub.destination import View
from uploader.hub.failures import HubFailure, Kind
from uploader.manifest.model import Manifest
from uploader.problems import ExitCode, Problem
from uploader.progress import Say
from uploader.remote.emptying import Contents, drop_scratch_records, empty_scratch, survey_scratch
from uploader.remote.round import RemoteRound
from uploader.round.model import RecordedRound


def tidy_scratch(
    remote: RemoteRound, manifest: Manifest, own: Attempt | None, say: Say, *, with_records: bool
) -> tuple[list[View], list[Problem]]:
    """Returns its commits, and a warning for each bucket that fails: all files are safe without it."""
    commits: list[View] = []
    warnings = []
    for bucket in sorted(remote.scratch.present - remote.scratch.unread.keys()):
        try:
            contents = survey_scratch(remote, bucket, own=own)
            empty_scratch(remote, bucket, contents)
            if with_records:
                commits += drop_records(remote, manifest, bucket, contents, own, say)
        except HubFailure as failure:
            if failure.kind is Kind.STOPPED:
                raise
            message = f"old files may be left in {bucket.id} ({failure}). `uploader gc` frees them."
            warnings.append(Problem("scratch-left", message, ExitCode.OK))
    return commits, warnings


def drop_records(
    remote: RemoteRound, manifest: Manifest, bucket: Repo, contents: Contents, own: Attempt | None, say: Say
) -> list[View]:
    """Not while an attempt is at work: it might merge some into its next record, and so bring those back."""
    round = RecordedRound(remote.ledger)

    def is_idle(attempt: Attempt) -> bool:
        if own and attempt.id == own.id:
            return all(run.stage is not RunStage.STARTED for run in round.pending_runs(attempt))
        return round.is_finished(attempt)

    if contents.needed or contents.undecided or not all(map(is_idle, round.attempts)):
        return []
    if RecordedRound(remote.outside_scratch()).relies_on_scratch:
        return []
    return drop_scratch_records(remote, manifest, bucket, say)
