"""A repo, and a file in it as the Hub describes one."""

import hashlib
from typing import Literal, NamedTuple

RepoType = Literal["dataset", "model"]


def repo_type(name: object) -> RepoType:
    if name not in ("dataset", "model"):
        raise ValueError(f"{name!r} is not a repo type")
    return "dataset" if name == "dataset" else "model"


class Repo(NamedTuple):
    id: str
    type: RepoType

    @property
    def url_path(self) -> str:
        return f"datasets/{self.id}" if self.type == "dataset" else self.id


HashKind = Literal["sha256", "git"]
HASH_KINDS: tuple[HashKind, ...] = ("sha256", "git")


class Blob(NamedTuple):
    """One file on the Hub. The Hub tells an LFS file's `sha256` and a regular file's `git` hash.

    A hash that is not known is empty, and a size that is not known is -1.
    """

    path: str
    size: int
    sha256: str
    git: str

    @classmethod
    def of(cls, path: str, content: bytes | memoryview) -> "Blob":
        return cls(path, len(content), hashlib.sha256(content).hexdigest(), git_hash(content))

    @classmethod
    def named(cls, path: str, sha256: str = "") -> "Blob":
        """One whose size is not known."""
        return cls(path, -1, sha256, "")

    def same_bytes(self, other: "Blob", kinds: tuple[HashKind, ...] = HASH_KINDS) -> bool | None:
        """None where the two have none of these kinds of hash in common."""
        if self.size != other.size and min(self.size, other.size) >= 0:
            return False
        for kind in kinds:
            ours, theirs = getattr(self, kind), getattr(other, kind)
            if ours and len(ours) == len(theirs):
                return bool(ours == theirs)
        return None

    def describes(self, content: bytes) -> bool:
        if self.sha256:
            return hashlib.sha256(content).hexdigest() == self.sha256
        return git_hash(content, len(self.git)) == self.git


def git_hasher(size: int, digits: int = 40) -> "hashlib._Hash":
    header = b"blob %d\0" % size
    return hashlib.sha256(header) if digits == 64 else hashlib.sha1(header, usedforsecurity=False)


def git_hash(content: bytes | memoryview, digits: int = 40) -> str:
    hasher = git_hasher(len(content), digits)
    hasher.update(content)
    return hasher.hexdigest()
