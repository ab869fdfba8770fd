"""Makes commits, and finds out whether each has landed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from uploader.disk.sources import Upload
from uploader.errors import UploaderError
from uploader.hub.compare import Comparer
from uploader.hub.destination import Destination, Listed, Staged, View
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import CommitRequest
from uploader.hub.retry import RetryBudget
from uploader.problems import ExitCode, Problem


class Landed(NamedTuple):
    """Without `is_own`, the view was only found to show all that the commit was to do."""

    view: View
    is_own: bool


class Lost(NamedTuple):
    """No answer came, and after the wait that was due the commit does not show."""

    failure: HubFailure


class Refused(NamedTuple):
    failure: HubFailure


def land(
    destination: Destination, staged: Staged, budget: RetryBudget, say: Callable[[str], object] = str
) -> Landed | Lost | Refused:
    """One try. With no answer, it reads before anyone writes again: at once, and after a wait."""
    try:
        return Landed(destination.publish(staged), is_own=True)
    except HubFailure as error:
        failure = error
    if failure.kind not in (Kind.TRANSIENT, Kind.SLOW):
        return Refused(failure)
    landed = find_landed(destination, staged.request)
    if not landed:
        budget.wait_out(failure)
        landed = find_landed(destination, staged.request)
    if not landed:
        return Lost(failure)
    say(f"{str(failure).rstrip('.')}, but the commit has landed")
    return landed


def find_landed(destination: Destination, request: CommitRequest) -> Landed | None:
    # The pointers of content that is sent again were there all along, so they show nothing.
    if any(destination.was_lost(upload.blob) for upload in request.uploads):
        return None
    if not (view := destination.look()):
        return None
    found = view.stat([*(upload.blob.path for upload in request.uploads), *request.deletes])
    if absent_from(view, found, request.uploads) or not found.keys().isdisjoint(request.deletes):
        return None
    return Landed(view, is_own=False)


def absent_from(view: View, found: Mapping[str, Listed], uploads: Iterable[Upload]) -> list[str]:
    """The paths that do not hold their upload's bytes."""
    comparer = Comparer(view)
    return [upload.blob.path for upload in uploads if not comparer.finds(found, upload)]


def commit(
    destination: Destination, compose: Callable[[], CommitRequest | None], budget: RetryBudget
) -> View | None:
    """Try until the commit is proven, or until `compose`, which is asked anew for each try, has none left.

    The files of a pass take the same steps, but side by side: see upload/sender.py.
    """
    while request := compose():
        outcome: Landed | Lost | Refused
        try:
            staged = destination.stage(request)
        except HubFailure as failure:
            outcome = Refused(failure)
        else:
            outcome = land(destination, staged, budget)
        match outcome:
            case Landed(view, is_own):
                if is_own:
                    _require_held(view, staged.request)
                return view
            case Refused(refusal):
                budget.wait_out(as_contention(refusal, request.deletes))
    return None


def commit_as_it_is(destination: Destination, request: CommitRequest) -> View:
    view = commit(destination, lambda: request, destination.new_budget())
    assert view
    return view


def as_contention(refusal: HubFailure, deletes: Sequence[str]) -> HubFailure:
    """A path that is gone was deleted by another writer first. The look before the next try shows which."""
    if refusal.kind is Kind.NO_ENTRY and deletes:
        return replace(refusal, kind=Kind.CONTENDED)
    return refusal


def not_held(view: View) -> str:
    if not view.commit:
        return f"{view.repo.id} accepted the write, but does not hold"
    return f"commit {view.commit} of {view.repo.id} was accepted, but does not hold"


def _require_held(view: View, request: CommitRequest) -> None:
    found = view.stat([upload.blob.path for upload in request.uploads])
    if absent := absent_from(view, found, request.uploads):
        message = f"{not_held(view)} this as it was sent."
        if request.parent:
            message += f" What it deleted is still at commit {request.parent}."
        raise UploaderError.of(Problem("not-on-hub", message, ExitCode.HUB_MISMATCH, absent[0]))
