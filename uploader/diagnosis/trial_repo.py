"""A private repo that exists only while uploader tries things out in it."""

import re
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import NamedTuple

from uploader.diagnosis.checks import Check, checked
from uploader.errors import usage_error
from uploader.formats.blobs import Repo
from uploader.hub.client import Hub
from uploader.hub.destination import View
from uploader.hub.failures import HubFailure, Kind
from uploader.problems import Problem
from uploader.threads import spawn


class TrialRepo(NamedTuple):
    """`head` is the repo as it came back from its creation."""

    repo: Repo
    head: View


def scratch_name(namespace: str) -> Repo:
    if not re.fullmatch(r"\w(?:[\w.-]{0,94}\w)?", namespace, re.ASCII) or re.search(r"--|\.\.", namespace):
        raise usage_error("--live takes the name of a user or an organization, with no slash.")
    return Repo(f"{namespace}/uploader-doctor-{uuid.uuid4().hex[:16]}", "dataset")


@contextmanager
def scratch_repo(hub: Hub, repo: Repo, report: Callable[[Check], None]) -> Iterator[TrialRepo]:
    """Creates the repo, and deletes it however the block ends. One that was there before is left alone."""
    taken = HubFailure(Kind.EXISTS, f"{repo.id} exists already")
    if hub.look(repo):
        raise taken
    # Said first, so that a process that is killed has named what it left.
    hub.connection.say(f"creating the private {'bucket' if repo.is_bucket else 'scratch repo'} {repo.id}")
    # On a thread, which no signal interrupts: a deletion must not overtake the creation.
    creation = spawn(hub.destination(repo).create, private=True)
    try:
        head, is_new = creation.result()
        if not is_new:
            raise taken
        yield TrialRepo(repo, head)
    finally:
        deletion = spawn(_delete, hub, repo, creation)
        try:
            wait([deletion])
        finally:  # A first signal may come just now.
            if check := deletion.result():
                report(check)


def _delete(hub: Hub, repo: Repo, creation: Future[tuple[View, bool]]) -> Check | None:
    """None where this process has created nothing."""
    try:
        if creation.exception():
            # A creation whose answer was lost may have worked, and nobody else knows the name.
            is_new = hub.look(repo) is not None
        else:
            _, is_new = creation.result()
        if not is_new:
            return None
        (hub.bucket(repo) if repo.is_bucket else hub.repo(repo)).delete()
    except HubFailure as refusal:
        message = f"the scratch repo {repo.id} may be left on the Hub ({refusal}). Delete it there by hand."
        return checked("clean-up", repo.id, Problem("scratch-left", message, refusal.problem().exit_code))
    return checked("clean-up", f"{repo.id} is deleted")
