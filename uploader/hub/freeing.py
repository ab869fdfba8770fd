"""The one gate through which LFS objects are deleted. The Hub checks nothing, and has no undo.

An uploader may commit a pointer to an object at any moment, and sends no content that the repo has. So:

1. A commit adds a list of the condemned hashes.
2. Before each deletion the repo is looked at anew, and whatever has come into use is spared.
3. The list goes once no deletion can be under way.

A look sees every earlier commit. Whoever proves a later one finds the list, waits for it to go, and
only then asks for the content. A look holds for a limited time, so that wait ends even if `gc` has died.
"""

import time
from collections.abc import Callable

from uploader.disk.sources import Upload
from uploader.errors import UploaderError
from uploader.formats.blobs import Blob, Repo
from uploader.formats.condemned import encode_condemned, new_list_path
from uploader.hub import condemned
from uploader.hub.client import Hub
from uploader.hub.destination import View
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import CommitRequest
from uploader.hub.publishing import commit
from uploader.lists import chunks
from uploader.problems import ExitCode, Problem
from uploader.text import counted, human_duration

# Twice as many still make a regular file, which a full quota does not block.
_HASHES_PER_LIST = 50_000
_OBJECTS_PER_REQUEST = 1000

# Gives the hashes that are in use, by a look at the repo that is no older than this head.
InUse = Callable[[View], set[str]]


def free(hub: Hub, repo: Repo, hashes: set[str], in_use: InUse) -> None:
    """With no hashes, it only clears away the lists that others have left."""
    for some in list(chunks(sorted(hashes), _HASHES_PER_LIST)) or [[]]:
        _Freeing(hub, repo, in_use).run(some)


class _Freeing:
    def __init__(self, hub: Hub, repo: Repo, in_use: InUse) -> None:
        self._hub, self._repo, self._in_use = hub, repo, in_use
        self._destination, self._budget = hub.repo(repo), hub.new_budget()
        self._path = new_list_path()
        self._all_clear_at = 0.0

    def run(self, hashes: list[str]) -> None:
        """After a signal, or while the Hub is failing, the list stays for the next `gc`."""
        self._announce(hashes)
        try:
            self._delete(hashes)
        except (HubFailure, UploaderError) as error:
            if not isinstance(error, HubFailure) or error.kind not in (Kind.GAVE_UP, Kind.STOPPED):
                self._withdraw()
            raise
        self._withdraw()

    def _announce(self, hashes: list[str]) -> None:
        """The list takes the place of any other, whose `gc` has died, or stops at its next look."""
        taken_over: dict[Blob, set[str]] = {}

        def compose() -> CommitRequest | None:
            lists = condemned.CondemnedLists().at(self._hub.require(self._repo))
            if any(blob.path == self._path for blob in lists) or not (hashes or lists):
                return None
            taken_over.update(lists)
            content = encode_condemned(set(hashes).union(*lists.values()))
            upload = Upload(Blob.of(self._path, content), content)
            summary = f"uploader gc: about to free {counted(len(hashes), 'object')}"
            return CommitRequest(self._repo, summary, [upload], [blob.path for blob in lists])

        try:
            commit(self._destination, compose, self._budget)
        except HubFailure as failure:
            if failure.kind is not Kind.FILE_CAP:
                raise
            message = (
                f"{self._repo.id} has no room for the one file in which gc tells uploaders what it deletes. "
                "Free a file slot with `uploader consolidate` or `uploader remove`, and run this again."
            )
            raise UploaderError.of(Problem("no-room", message, ExitCode.HUB_REFUSES)) from failure
        if taken_over:
            self._all_clear_at = time.monotonic() + condemned.ALL_CLEAR_SECONDS

    def _delete(self, hashes: list[str]) -> None:
        while hashes:
            latest_start = time.time() + condemned.LOOK_HOLDS_SECONDS
            head = self._hub.require(self._repo)
            if not head.stat([self._path]):
                message = (
                    f"another `uploader gc` has begun in {self._repo.id}. Run this again once it has ended."
                )
                raise UploaderError.of(Problem("other-gc", message, ExitCode.HUB_FAILING))
            in_use = self._in_use(head)
            hashes = [sha256 for sha256 in hashes if sha256 not in in_use]
            if hashes and self._send(hashes[:_OBJECTS_PER_REQUEST], latest_start):
                hashes = hashes[_OBJECTS_PER_REQUEST:]

    def _send(self, hashes: list[str], latest_start: float) -> bool:
        """False if it is to be tried again, after a new look."""
        doing = f"freeing storage in {self._repo.id}"
        try:
            self._hub.connection.once(
                doing, "delete_objects", self._repo, hashes, latest_start, condemned.DELETION_SECONDS
            )
        except HubFailure as failure:
            was_turned_away = failure.kind is Kind.CONTENDED or 400 <= (failure.status or 0) < 500
            if not was_turned_away:
                self._all_clear_at = time.monotonic() + condemned.ALL_CLEAR_SECONDS
            self._budget.wait_out(failure)
            return False
        self._budget.renew()
        return True

    def _withdraw(self) -> None:
        if (seconds := self._all_clear_at - time.monotonic()) > 0:
            self._hub.connection.say(
                f"waiting {human_duration(seconds)}, since a deletion in {self._repo.id} may be under way"
            )
            self._budget.sleep(seconds)

        def compose() -> CommitRequest | None:
            if not self._hub.require(self._repo).stat([self._path]):
                return None
            return CommitRequest(self._repo, "uploader gc: done", [], [self._path])

        commit(self._destination, compose, self._hub.new_budget())
