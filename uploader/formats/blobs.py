"""A repo, and a file in it as the Hub describes one."""

import hashlib
from typing import Literal, NamedTuple, get_args

RepoType = Literal["dataset", "model", "bucket"]
REPO_TYPES: tuple[RepoType, ...] = get_args(RepoType)


def repo_type(name: object) -> RepoType:
    for known in REPO_TYPES:
        if name == known:
            return known
    raise ValueError(f"{name!r} is not a repo type")


class Repo(NamedTuple):
    """A git repo, or a bucket."""

    id: str
    type: RepoType

    @property
    def url_path(self) -> str:
        return self.id if self.type == "model" else f"{self.type}s/{self.id}"

    @property
    def is_bucket(self) -> bool:
        return self.type == "bucket"

    def url_of(self, verb: str, revision: str) -> str:
        """Below the Hub's address, where its files are served (`resolve`) or shown (`tree`)."""
        return f"{self.url_path}/{verb}" if self.is_bucket else f"{self.url_path}/{verb}/{revision}"


HashKind = Literal["sha256", "native"]
HASH_KINDS: tuple[HashKind, ...] = ("sha256", "native")
# It makes a Xet hash longer than any of git's, so that the two are never compared.
XET = "xet:"


class Blob(NamedTuple):
    """One file on the Hub. The Hub tells an LFS file's `sha256`, and any other's `native` hash.

    That is git's in a repo, and Xet's in a bucket. A hash that is not known is empty, and a size that is not
    known is -1.
    """

    path: str
    size: int
    sha256: str
    native: str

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
        """For a blob with a SHA-256 or a git hash."""
        if self.sha256:
            return hashlib.sha256(content).hexdigest() == self.sha256
        return git_hash(content, len(self.native)) == self.native


def git_hasher(size: int, digits: int = 40) -> "hashlib._Hash":
    header = b"blob %d\0" % size
    return hashlib.sha256(header) if digits == 64 else hashlib.sha1(header, usedforsecurity=False)


def git_hash(content: bytes | memoryview, digits: int = 40) -> str:
    hasher = git_hasher(len(content), digits)
    hasher.update(content)
    return hasher.hexdigest()
