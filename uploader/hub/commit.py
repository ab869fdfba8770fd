"""Makes a single commit and checks that it holds what was sent, for commands other than `apply`."""

from functools import partial

from uploader.errors import UploaderError
from uploader.hub.client import Hub
from uploader.hub.compare import Comparer
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import CommitRequest
from uploader.hub.retry import RetryBudget
from uploader.problems import ExitCode, Problem


def try_commit(hub: Hub, request: CommitRequest, budget: RetryBudget) -> str | None:
    """None, after the wait that is due, where it is worth another try."""
    comparer = Comparer(hub)
    try:
        commit = hub.send(hub.prepare(request))
    except HubFailure as failure:
        if failure.kind not in (Kind.TRANSIENT, Kind.SLOW):
            budget.wait_out(failure)
            return None
        return comparer.await_landing(
            request.repo, request.uploads, request.deletes, partial(budget.wait_out, failure)
        )
    found = hub.paths_once_visible(request.repo, commit, [upload.blob.path for upload in request.uploads])
    for upload in request.uploads:
        if not comparer.finds(request.repo, commit, found, upload):
            before = f" What it deleted is still at commit {request.parent}." if request.parent else ""
            message = (
                f"commit {commit} of {request.repo.id} was accepted, "
                f"but does not hold this as it was sent.{before}"
            )
            raise UploaderError.of(Problem("not-on-hub", message, ExitCode.HUB_MISMATCH, upload.blob.path))
    return commit


def commit(hub: Hub, request: CommitRequest) -> str:
    budget = hub.connection.new_budget()
    while not (made := try_commit(hub, request, budget)):
        continue
    return made
