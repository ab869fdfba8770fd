"""What a git repo and a bucket do alike on the Hub: they are looked at, created, deleted and read."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from uploader.formats.blobs import Blob, Repo
from uploader.hub.connection import Connection
from uploader.hub.destination import Destination, View
from uploader.hub.failures import RETRYABLE, HubFailure, Kind
from uploader.hub.messages import Arrival, Head, RangeRequest
from uploader.hub.retry import RetryBudget
from uploader.paths import from_os


class Hosted:
    """Each method is a call to the worker. `patience` shortens the retry budget of each."""

    def __init__(
        self, connection: Connection, endpoint: str, repo: Repo, patience: float | None = None
    ) -> None:
        self.repo, self.address = repo, f"{endpoint}/{repo.url_path}"
        self._connection, self._patience = connection, patience

    def new_budget(self, at_most: float | None = None) -> RetryBudget:
        if self._patience is None:
            return self._connection.new_budget(at_most)
        return self._connection.quiet_budget(self._patience)

    def look(self) -> View | None:
        try:
            head: Head = self._call(f"looking at {self.repo.id}", "head", self.repo)
        except HubFailure as failure:
            if failure.kind is not Kind.NO_REPO:
                raise
            return None
        return View(cast(Destination, self), self.repo, head.commit, head.private, head.id)

    def create(self, *, private: bool) -> tuple[View, bool]:
        """It looks first, since creation is rationed."""
        repo, budget, was_created = self.repo, self.new_budget(), False
        while (view := self.look()) is None:
            try:
                if was_created:
                    raise HubFailure(Kind.CONTENDED, f"{repo.id} was created, but does not show yet")
                self._connection.once(f"creating {repo.id}", "create_repo", repo, private)
                was_created = True
            except HubFailure as failure:
                if failure.kind is Kind.EXISTS:
                    if view := self.look():
                        return view, False
                    raise HubFailure(
                        Kind.TOKEN, f"{repo.id} exists, but is hidden from this token"
                    ) from failure
                if failure.kind is Kind.NO_ROUTE:
                    raise replace(failure, kind=Kind.REFUSED) from failure  # No such namespace.
                if failure.kind in RETRYABLE and (view := self.look()):
                    return view, True
                budget.wait_out(failure)
        return view, was_created

    def delete(self) -> None:
        """With all its files and history. One that is gone already is no failure."""
        try:
            self._call(f"deleting {self.repo.id}", "delete_repo", self.repo)
        except HubFailure as failure:
            if failure.kind not in (Kind.NO_REPO, Kind.NO_ROUTE) or self.look():
                raise

    def read(self, at: View, path: str, span: tuple[int, int] | None = None) -> bytes:
        return bytes(
            self._call(f"downloading {path} from {self.repo.id}", "read", self.repo, at.revision, path, span)
        )

    def download(self, at: View, blob: Blob, local: str) -> None:

        def size() -> int:
            return os.path.getsize(local) if os.path.exists(local) else 0

        doing = f"downloading {blob.path} from {self.repo.id}"
        self._call(doing, "download", self.repo, at.revision, blob, from_os(local), done=size)

    def download_range(self, at: View, left: Callable[[], RangeRequest]) -> Arrival:
        budget, asked = self.new_budget(), left()
        while asked.start < asked.end:
            doing = f"downloading {asked.blob.path} from {self.repo.id}"
            try:
                arrival: Arrival = self._connection.once(
                    doing, "download_range", self.repo, at.revision, asked
                )
            except HubFailure as failure:
                if asked != (asked := left()):
                    budget.renew()
                budget.wait_out(failure)
                continue
            if arrival is not Arrival.SOME:
                return arrival
            asked = left()
        return Arrival.WHOLE

    def _call(
        self, doing: str, name: str, *arguments: object, done: Callable[[], object] = lambda: None
    ) -> Any:
        return self._connection.call(doing, name, *arguments, done=done, budget=self.new_budget())
