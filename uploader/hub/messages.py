"""What passes between a command and its worker process."""

from typing import NamedTuple

from uploader.disk.sources import Upload
from uploader.formats.blobs import Blob, Repo


class Head(NamedTuple):
    commit: str
    private: bool


class Folder(NamedTuple):
    path: str
    tree_id: str


class Page(NamedTuple):
    """`cursor` leads to the next page, and is None on the last."""

    entries: list[Blob | Folder]
    cursor: str | None


class Identity(NamedTuple):
    """`namespaces` are those, in lower case, in which the token may create a repo."""

    name: str
    namespaces: frozenset[str]

    def may_create(self, repo_id: str) -> bool:
        return (repo_id.rpartition("/")[0] or self.name).lower() in self.namespaces


class CommitRequest(NamedTuple):
    """A commit to be made. With `parent`, the Hub refuses it if the repo has moved on."""

    repo: Repo
    message: str
    uploads: list[Upload]
    deletes: list[str]
    parent: str | None = None


class Window(NamedTuple):
    """How many requests the rate limit has left, and in how many seconds it is refilled."""

    is_for_downloads: bool
    left: int
    seconds: int
