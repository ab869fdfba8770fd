"""The data that passes between uploader and its worker process: answers first, then the frames."""

from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import NamedTuple

from uploader.disk.sources import Upload
from uploader.formats.blobs import Blob, Repo


class Head(NamedTuple):
    """A repo's newest commit, and its visibility. `id` is its present name, which a rename changes."""

    commit: str
    private: bool
    id: str = ""


class Folder(NamedTuple):
    path: str
    tree_id: str


class Page(NamedTuple):
    """Part of a folder's listing. `cursor` leads to the next page, and is None on the last.

    A bucket tells when each file was `written_at`, in seconds since 1970 by the Hub's clock.
    """

    entries: list[Blob | Folder]
    cursor: str | None
    written_at: Mapping[str, float] = {}


class StoredObject(NamedTuple):
    """The content of LFS files. `path` is just one of those that have had it."""

    sha256: str
    size: int
    path: str


class LastCommit(NamedTuple):
    """`made_at` is in seconds since 1970, by the Hub's clock; None if the Hub does not say."""

    id: str
    made_at: float | None


class Identity(NamedTuple):
    """Whose token it is. Names of users, organizations and repos are in lower case.

    It may create repos in `namespaces`, and sees the private repos of `readable`, which may also name single
    repos. `restricted` has the organizations whose security policy shuts it out, each with the reasons.
    `writable_repos` are the single repos that a fine-grained token may write to.
    """

    name: str
    namespaces: frozenset[str]
    readable: frozenset[str]
    restricted: dict[str, list[str]]
    writable_repos: frozenset[str] = frozenset()

    def may_create(self, repo_id: str) -> bool:
        return self._namespace(repo_id) in self.namespaces

    def could_see(self, repo_id: str) -> bool:
        return not self.readable.isdisjoint((self._namespace(repo_id), repo_id.lower()))

    def restriction(self, repo_id: str) -> str | None:
        """Why the token cannot act in the repo's organization, and what to do."""
        if not (reasons := self.restricted.get(organization := self._namespace(repo_id))):
            return None
        return (
            f"the security policy of {organization} shuts out {self.name}'s token ({', '.join(reasons)}). "
            "Set HF_TOKEN to a token that meets it, or ask an admin of the organization."
        )

    def _namespace(self, repo_id: str) -> str:
        return (repo_id.rpartition("/")[0] or self.name).lower()


class ClientSetup(NamedTuple):
    """What the client finds on this machine. `token_source` and `why_no_xet` are clauses, or empty."""

    version: str
    token_source: str
    is_copied_login: bool
    xet_version: str
    xet_cache: str
    why_no_xet: str


class Premise(NamedTuple):
    """What a commit was composed on: the files at some paths, and the paths of the records in some folders.

    A path may also be empty, or hold what the commit brings, unless the commit only relies on its file.
    """

    files: Mapping[str, Collection[Blob]] = {}
    folders: Mapping[str, Collection[str]] = {}


class CommitRequest(NamedTuple):
    """A commit to be made. Its last upload is the one that tells of the others, if any does.

    With `parent`, a repo refuses it if it has moved on. Without history, that is done by the `premise`.
    """

    repo: Repo
    message: str
    uploads: list[Upload]
    deletes: list[str]
    parent: str | None = None
    premise: Premise = Premise()


class RangeRequest(NamedTuple):
    """Asks for the bytes from `start` to `end` of the partial file `local`, under the mark `number`.

    They lie in `blob`, which begins at `blob_start` of that file. Where the server ignores the range,
    `may_run_on` allows taking all the rest of the blob.
    """

    blob: Blob
    blob_start: int
    local: str
    number: int
    start: int
    end: int
    may_run_on: bool


class Arrival(Enum):
    """What came of a `RangeRequest`."""

    WHOLE = auto()
    SOME = auto()  # A server may give less than it was asked for.
    RANGE_IGNORED = auto()
    OTHER_SIZE = auto()


class Call(NamedTuple):
    """Asks the worker to run its function `name`. The reply has the same `number`."""

    number: int
    name: str
    arguments: tuple[object, ...]


class Reply(NamedTuple):
    """`outcome` is what the function returned, or the `HubFailure` that it ended with."""

    number: int
    outcome: object


class Ready(NamedTuple):
    """The worker has loaded the client."""

    client_version: str


class Unusable(NamedTuple):
    """The worker cannot start on this machine. `text` names the setting or package to mend."""

    text: str


class Moved(NamedTuple):
    """The worker is not frozen, and has moved `size` bytes over the network since it last said so."""

    size: int


class Exchange(NamedTuple):
    """One HTTP request, for the log. It has no query, which may be signed. No `status` means no answer."""

    method: str
    host: str
    path: str
    status: int | None
    seconds: float


class Window(NamedTuple):
    """How many requests the rate limit has left, and in how many seconds it is refilled."""

    is_for_downloads: bool
    left: int
    seconds: int


Frame = Reply | Ready | Unusable | Moved | Exchange | Window
