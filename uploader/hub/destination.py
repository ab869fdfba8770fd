"""What a kind of storage has to implement: a `Destination`. The rest of uploader asks it through a `View`.

tests/hub/test_destinations.py holds every kind to the same behaviour.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from uploader.disk.sources import Upload
from uploader.formats.blobs import Blob, HashKind, Repo
from uploader.formats.record import Entry
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import Arrival, CommitRequest, Folder, Premise, RangeRequest
from uploader.hub.retry import RetryBudget

Listed = Blob | Folder
LATEST = "main"


class StorageTraits(NamedTuple):
    """Only the `hashes` that it vouches for can prove a file.

    With `has_history`, a view stays readable when the destination has moved on, and a commit lands whole or
    not at all. With `has_folders`, `stat` finds folders too, and no file can have a folder's path.
    """

    hashes: tuple[HashKind, ...]
    has_history: bool
    has_folders: bool


class Staged(Protocol):
    """A commit whose large files are transferred, and which has changed nothing yet."""

    request: CommitRequest
    lfs_paths: frozenset[str]

    def drop(self) -> None: ...


class Destination(Protocol):
    """A place that holds files under paths. Its methods raise `HubFailure`.

    Reads retry by themselves. `stage` and `publish` never do, since a commit that seems to have failed may
    have landed: hub/publishing.py finds that out. `address` tells it from any other, in the cache.
    `has_tree_ids` is None until hub/tree_ids.py has found out whether a folder's id vouches for its content.
    """

    repo: Repo
    address: str
    traits: StorageTraits
    has_tree_ids: bool | None

    def look(self) -> "View | None":
        """How it is now. None if it is missing, or hidden from a valid token."""

    def create(self, *, private: bool) -> "tuple[View, bool]":
        """How it is afterwards, and whether it had to be created."""

    def stat(self, at: "View", paths: Sequence[str]) -> dict[str, Listed]:
        """Paths that hold nothing are left out."""

    def folders_among(self, at: "View", paths: Collection[str]) -> set[str]:
        """Those with a file below them."""

    def describes(self, listed: Blob, upload: Upload) -> bool:
        """Whether local bytes have the hash that is listed. Raises `SourceChanged`."""

    def with_hashes(self, uploads: Sequence[Upload]) -> Sequence[Upload]:
        """Each with the hash that it will be listed by, for its record. That may take its transfer."""

    def list(self, at: "View", folder: str, *, recursive: bool = False) -> Iterator[Listed]:
        """Nothing for a folder that is not there."""

    def read(self, at: "View", path: str, span: tuple[int, int] | None = None) -> bytes:
        """`span` is an offset and a length."""

    def download(self, at: "View", blob: Blob, local: str) -> None:
        """Append a blob to a file, from wherever an earlier try stopped."""

    def download_range(self, at: "View", left: Callable[[], RangeRequest]) -> Arrival:
        """`left` tells what is still to be asked for, so that each try goes on where the last one stopped."""

    def added_by(self, at: "View", paths: Sequence[str]) -> dict[str, str]:
        """The revision that last changed each path, as far as that can be told within seconds."""

    def lost(self, at: "View", blobs: Iterable[Blob], *, anew: bool = False) -> set[Blob]:
        """Those of the listed files whose content is gone. Answers hold until `forget_contents`."""

    def was_lost(self, blob: Blob) -> bool:
        """Whether `lost` has ever named it."""

    def forget_contents(self) -> None: ...

    def stage(self, request: CommitRequest) -> Staged:
        """Read the uploads, check each by its hash, and transfer the large ones."""

    def publish(self, staged: Staged) -> "View":
        """Add and delete the files, unless the request's `parent` or `premise` is outdated."""

    def new_budget(self, at_most: float | None = None) -> RetryBudget: ...


@dataclass(frozen=True)
class View:
    """A destination at one moment. Two are equal if they show the same.

    With no history, each look gives another `revision`, which names nothing. `name` is its present one, which
    a rename changes. A view that `is_new` may not have reached every server.
    """

    destination: Destination = field(compare=False)
    repo: Repo
    revision: str
    private: bool = field(default=True, compare=False)
    name: str = field(default="", compare=False)
    is_new: bool = field(default=False, compare=False)

    @property
    def commit(self) -> str:
        """By which an entry can name it. Empty where there is no history."""
        return self.revision if self.destination.traits.has_history else ""

    def stat(self, paths: Sequence[str]) -> dict[str, Listed]:
        return self.destination.stat(self, paths)

    def folders_among(self, paths: Collection[str]) -> set[str]:
        return self.destination.folders_among(self, paths)

    def describes(self, listed: Blob, content: bytes) -> bool:
        return self.destination.describes(listed, Upload(Blob(listed.path, len(content), "", ""), content))

    def list(self, folder: str, *, recursive: bool = False) -> Iterator[Listed]:
        return self.destination.list(self, folder, recursive=recursive)

    def read(self, path: str, span: tuple[int, int] | None = None) -> bytes:
        return self.destination.read(self, path, span)

    def read_checked(self, blob: Blob) -> bytes:
        """A file that was listed: other bytes than those are a fault of the transfer."""
        budget = self.destination.new_budget()
        while not self.describes(blob, content := self.read(blob.path)):
            text = f"{blob.path} in {self.repo.id} arrived with other bytes than the Hub lists"
            budget.wait_out(HubFailure(Kind.CONTENT_MISSING, text))
        return content

    def lost(self, blobs: Iterable[Blob], *, anew: bool = False) -> set[Blob]:
        return self.destination.lost(self, blobs, anew=anew)

    def place(self, entry: Entry, stored_as: Entry | None = None) -> Entry:
        """The entry of a file that was found here: in its own blobs, or in those of another entry."""
        stored = stored_as or entry
        return entry.stored(self.repo, self.commit, stored.blobs, stored.span)

    def followed_by(
        self,
        message: str,
        uploads: Sequence[Upload],
        deletes: Sequence[Blob],
        folders: Mapping[str, Collection[str]] | None = None,
    ) -> CommitRequest:
        """A commit that is refused if what it deletes, or the `folders`, are no longer as in this view."""
        premise = Premise({blob.path: [blob] for blob in deletes}, folders or {})
        paths = [blob.path for blob in deletes]
        return CommitRequest(self.repo, message, [*uploads], paths, self.commit or None, premise)


def latest(destination: Destination) -> View:
    """Whatever it holds when it is asked, which saves the request of a `look`."""
    return View(destination, destination.repo, LATEST)
