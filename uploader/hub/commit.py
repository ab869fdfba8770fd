"""Makes a single commit and checks that it holds what was sent, for commands other than `apply`."""

from functools import partial

from uploader.errors import UploaderError
from uploader.hub.client import Hub
from uploader.hub.compare import Comparer
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import CommitRequest
from uploader.hub.retry import RetryBudget
from uploader.problems import ExitCode, Problem


def try_commit(hub: Hub, draft: CommitRequest, budget: RetryBudget) -> str | None:
    """None, after the wait that is due, where it is worth another try."""
    comparer = Comparer(hub)
    try:
        commit = hub.send(hub.prepare(draft))
    except HubFailure as failure:
        if failure.kind not in (Kind.TRANSIENT, Kind.SLOW):
            budget.wait_out(failure)
            return None
        return comparer.await_landing(
            draft.repo, draft.uploads, draft.deletes, partial(budget.wait_out, failure)
        )
    found = hub.paths_once_visible(draft.repo, commit, [upload.blob.path for upload in draft.uploads])
    for upload in draft.uploads:
        if not comparer.finds(draft.repo, commit, found, upload):
            before = f" What it deleted is still at commit {draft.parent}." if draft.parent else ""
            message = (
                f"commit {commit} of {draft.repo.id} was accepted, "
                f"but does not hold this as it was sent.{before}"
            )
            raise UploaderError.of(Problem("not-on-hub", message, ExitCode.HUB_MISMATCH, upload.blob.path))
    return commit


def commit(hub: Hub, draft: CommitRequest) -> str:
    budget = hub.connection.new_budget()
    while not (made := try_commit(hub, draft, budget)):
        continue
    return made
