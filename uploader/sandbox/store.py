"""The sandbox's repos on disk: their commits, their trees at any commit, and the bytes of their files.

A SQLite file holds the repos, commits and tree entries. Beside it lie packs (the regular files of one commit,
end to end), LFS objects and Xet's xorbs. Any number of threads and processes may use one folder at a time.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from posixpath import basename, dirname
from typing import Any, BinaryIO, NamedTuple

from uploader.sandbox import refusals
from uploader.sandbox.messages import Refused
from uploader.sandbox.patterns import ATTRIBUTES_PATH, Patterns, tracked_patterns
from uploader.sandbox.xet_format import EMPTY_FILE, Term, XetFile, read_terms

MAIN = ("main", "refs/heads/main")

_ALIVE = 2**40
_BLOCK_SIZE = 2**20
_BUSY_SECONDS = 120
_PATHS_PER_QUERY = 900
_SHORTEST_OID = 5

# An entry is part of the trees of commits born <= number < died, so history costs a row per change.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS repos (
    key INTEGER PRIMARY KEY, type TEXT, id TEXT COLLATE NOCASE, private INT, padding INT, head INT,
    UNIQUE (type, id));
CREATE TABLE IF NOT EXISTS commits (
    repo INT, number INT, oid TEXT, message TEXT, date TEXT, file_count INT, added TEXT, deleted TEXT,
    UNIQUE (repo, number), UNIQUE (repo, oid));
CREATE TABLE IF NOT EXISTS entries (
    repo INT, path TEXT, died INT, parent TEXT,
    oid TEXT, size INT, lfs TEXT, pack TEXT, start INT, children INT, born INT,
    PRIMARY KEY (repo, path, died)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS entries_by_parent ON entries (repo, parent, path, died);
CREATE INDEX IF NOT EXISTS entries_by_object ON entries (repo, lfs, born) WHERE lfs IS NOT NULL;
CREATE TABLE IF NOT EXISTS objects (
    repo INT, sha256 TEXT, size INT, xet_terms TEXT, UNIQUE (repo, sha256));
CREATE TABLE IF NOT EXISTS former_ids (repo INT, type TEXT, id TEXT COLLATE NOCASE, UNIQUE (type, id));
CREATE TABLE IF NOT EXISTS tags (repo INT, name TEXT, number INT, UNIQUE (repo, name));
CREATE TABLE IF NOT EXISTS xet_files (hash TEXT PRIMARY KEY, size INT, terms TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS bucket_files (
    repo INT, path TEXT, xet_hash TEXT, size INT, modified_at TEXT, uploaded_at TEXT, mode INT,
    PRIMARY KEY (repo, path)) WITHOUT ROWID;
"""


class Repo(NamedTuple):
    key: int
    type: str
    id: str
    # 0 or 1, as SQLite keeps it.
    private: int
    # Phantom files, which count toward the file cap only.
    padding: int
    # The number of the newest commit when the repo was read. Reading at it gives a steady view.
    head: int

    @property
    def url_path(self) -> str:
        return f"/{self.id}" if self.type == "model" else f"/{self.type}s/{self.id}"


class Commit(NamedTuple):
    number: int
    oid: str
    message: str
    date: str
    file_count: int


class LoggedCommit(NamedTuple):
    oid: str
    message: str
    # As the writer sent them: overwrites count, and the Hub's own edit of .gitattributes does not.
    added: list[str]
    deleted: list[str]


class Entry(NamedTuple):
    """A regular file (`pack`, `start`), an LFS file (`lfs`, its SHA-256) or a folder (`children`)."""

    path: str
    # A file's git SHA-1. For a folder, a fingerprint of its content that only the store sees.
    oid: str
    size: int = 0
    lfs: str | None = None
    pack: str = ""
    start: int = 0
    children: int = 0
    # The number of the commit that last changed it.
    born: int = 0

    @property
    def is_folder(self) -> bool:
        return self.children > 0


_REPO = ", ".join(Repo._fields)
_COMMIT = ", ".join(Commit._fields)
_ENTRY = ", ".join(Entry._fields)


class Pack:
    """The regular files of one commit, end to end."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        self._name = name
        self._file = file
        self._size = 0

    def add(self, path: str, content: bytes) -> Entry:
        entry = Entry(path, git_hash(content), len(content), pack=self._name, start=self._size)
        self._size += self._file.write(content)
        return entry

    def flush(self) -> None:
        self._file.flush()


class Store:
    """One sandbox folder. A repo holds only the large objects that were uploaded to it."""

    def __init__(self, directory: Path) -> None:
        self.packs = directory / "packs"
        self.lfs = directory / "lfs"
        self.xorbs = directory / "xorbs"
        self.parts = directory / "parts"
        self._scratch = directory / "scratch"
        for folder in (self.packs, self.lfs, self.xorbs, self.parts, self._scratch):
            folder.mkdir(parents=True, exist_ok=True)
        self._database = directory / "hub.sqlite"
        self._idle: list[sqlite3.Connection] = []
        self._idle_lock = threading.Lock()
        self._is_closed = False
        # Has a `connection` while its thread is in a transaction.
        self._thread = threading.local()
        self._tracked: dict[int, tuple[str, Patterns]] = {}
        # Git's ids of folders, by fingerprint and hash algorithm.
        self._tree_ids: dict[tuple[str, str], str] = {}
        # Switching to WAL does not wait for other processes the way transactions do.
        with (directory / "hub.lock").open("w") as guard, self._connection() as connection:
            fcntl.flock(guard, fcntl.LOCK_EX)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(_SCHEMA)

    def close(self) -> None:
        """Later calls still work, each on a connection of its own."""
        with self._idle_lock:
            self._is_closed = True
            while self._idle:
                self._idle.pop().close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """What this thread does inside happens whole or not at all, while other writers wait."""
        with self._connection() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            self._thread.connection = connection
            try:
                yield
            finally:
                del self._thread.connection

    # Repos

    def repos(self, condition: str = "1", *values: object) -> list[Repo]:
        query = f"SELECT {_REPO} FROM repos WHERE {condition} ORDER BY type, id"
        return list(map(Repo._make, self.run(query, *values)))

    def find_repo(self, repo_type: str, repo_id: str) -> Repo | None:
        return next(iter(self.repos("type = ? AND id = ?", repo_type, repo_id)), None)

    def find_renamed(self, repo_type: str, former_id: str) -> Repo | None:
        condition = "key = (SELECT repo FROM former_ids WHERE type = ? AND id = ?)"
        return next(iter(self.repos(condition, repo_type, former_id)), None)

    def add_repo(self, repo_type: str, repo_id: str, private: bool) -> Repo:
        query = "INSERT INTO repos (type, id, private, padding, head) VALUES (?, ?, ?, 0, 0)"
        self.run(query, repo_type, repo_id, private)
        [repo] = self.repos("key = last_insert_rowid()")
        return repo

    def rename(self, repo: Repo, new_id: str) -> bool:
        """False if another repo has that id."""
        with self.transaction():
            if self.repos("type = ? AND id = ? AND key != ?", repo.type, new_id, repo.key):
                return False
            self.run("UPDATE repos SET id = ? WHERE key = ?", new_id, repo.key)
            self.run(
                "REPLACE INTO former_ids (repo, type, id) VALUES (?, ?, ?)", repo.key, repo.type, repo.id
            )
            return True

    def delete_repo(self, repo: Repo) -> None:
        """The bytes stay on disk, where other repos may share them."""
        with self.transaction():
            for table in ("commits", "entries", "objects", "former_ids", "tags", "bucket_files"):
                self.run(f"DELETE FROM {table} WHERE repo = ?", repo.key)
            self.run("DELETE FROM repos WHERE key = ?", repo.key)

    def set_private(self, repo: Repo, private: bool) -> None:
        self.run("UPDATE repos SET private = ? WHERE key = ?", private, repo.key)

    def pad(self, repo: Repo, files: int) -> None:
        self.run("UPDATE repos SET padding = padding + ? WHERE key = ?", files, repo.key)

    # Commits

    def commit(self, repo: Repo, number: int) -> Commit:
        """Refuses a commit that a squash has ended since the caller learned its number."""
        rows = self.run(f"SELECT {_COMMIT} FROM commits WHERE repo = ? AND number = ?", repo.key, number)
        for row in rows:
            return Commit._make(row)
        raise Refused(refusals.revision_not_found(str(number)))

    def find_commit(self, repo: Repo, revision: str | None) -> Commit | None:
        if revision is None or revision in MAIN:
            return self.commit(repo, repo.head)
        if tagged := self.tags(repo).get(revision):
            return tagged
        if len(revision) < _SHORTEST_OID:
            return None
        query = f"SELECT {_COMMIT} FROM commits WHERE repo = ?1 AND oid >= ?2 AND oid < ?2 || 'g'"
        return next(map(Commit._make, self.run(query, repo.key, revision.lower())), None)

    def log(self, repo: Repo) -> list[LoggedCommit]:
        query = "SELECT oid, message, added, deleted FROM commits WHERE repo = ? ORDER BY number"
        return [
            LoggedCommit(oid, message, json.loads(added), json.loads(deleted))
            for oid, message, added, deleted in self.run(query, repo.key)
        ]

    def add_commit(
        self, repo: Repo, message: str, file_count: int, files: Mapping[str, Entry | None]
    ) -> Commit:
        commit = Commit(repo.head + 1, secrets.token_hex(20), message, hub_date(time.time()), file_count)
        added = json.dumps(sorted(path for path, entry in files.items() if entry))
        deleted = json.dumps(sorted(path for path, entry in files.items() if not entry))
        query = f"INSERT INTO commits (repo, added, deleted, {_COMMIT}) VALUES (?, ?, ?, {_marks(commit)})"
        self.run(query, repo.key, added, deleted, *commit)
        self.run("UPDATE repos SET head = ? WHERE key = ?", commit.number, repo.key)
        return commit

    def squash(self, repo: Repo, message: str) -> Commit:
        """Puts one new commit in place of all, and frees the large objects that only the old ones held."""
        with self.transaction():
            [repo] = self.repos("key = ?", repo.key)
            files = {entry.path: entry for entry in self.below(repo, repo.head, "") if not entry.is_folder}
            commit = self.add_commit(repo, message, len(files), files)
            held = "SELECT lfs FROM entries WHERE repo = ?1"
            unused = f"{held} EXCEPT {held} AND died = {_ALIVE}"
            self.run(f"DELETE FROM objects WHERE repo = ?1 AND sha256 IN ({unused})", repo.key)
            self.run(f"DELETE FROM entries WHERE repo = ? AND died != {_ALIVE}", repo.key)
            self.run("UPDATE entries SET born = ? WHERE repo = ?", commit.number, repo.key)
            self.run("DELETE FROM commits WHERE repo = ? AND number < ?", repo.key, commit.number)
            self.run("DELETE FROM tags WHERE repo = ?", repo.key)
            return commit

    def history(self, repo: Repo, number: int, limit: int) -> list[Commit]:
        """Newest first, from the commit with this number."""
        query = f"SELECT {_COMMIT} FROM commits WHERE repo = ? AND number <= ? ORDER BY number DESC LIMIT ?"
        return list(map(Commit._make, self.run(query, repo.key, number, limit)))

    def age_commits(self, days: float) -> None:
        self.run("UPDATE commits SET date = strftime('%Y-%m-%dT%H:%M:%S.000Z', date, ?)", f"{-days} days")

    def add_tag(self, repo: Repo, name: str, commit: Commit) -> None:
        self.run("REPLACE INTO tags VALUES (?, ?, ?)", repo.key, name, commit.number)

    def tags(self, repo: Repo) -> dict[str, Commit]:
        rows = self.run("SELECT name, number FROM tags WHERE repo = ? ORDER BY name", repo.key)
        return {name: self.commit(repo, number) for name, number in rows}

    # Trees, each as of the commit with this `number`

    def entries(self, repo: Repo, number: int, paths: Sequence[str]) -> dict[str, Entry]:
        found = {}
        for start in range(0, len(paths), _PATHS_PER_QUERY):
            some = paths[start : start + _PATHS_PER_QUERY]
            rows = self._select(repo, number, f"path IN ({_marks(some)})", some)
            found.update({entry.path: entry for entry in rows})
        return found

    def file(self, repo: Repo, number: int, path: str) -> Entry | None:
        entry = self.entries(repo, number, [path]).get(path)
        return entry if entry and not entry.is_folder else None

    def children(self, repo: Repo, number: int, folder: str, after: str = "", limit: int = -1) -> list[Entry]:
        condition = "parent = ? AND path > ? ORDER BY path LIMIT ?"
        return self._select(repo, number, condition, (folder, after, limit), "INDEXED BY entries_by_parent")

    def below(self, repo: Repo, number: int, folder: str, after: str = "", limit: int = -1) -> list[Entry]:
        if not folder:
            return self._select(repo, number, "path > ? ORDER BY path LIMIT ?", (after, limit))
        # "0" is the character that follows "/".
        bounds = (max(after, f"{folder}/"), f"{folder}0", limit)
        return self._select(repo, number, "path > ? AND path < ? ORDER BY path LIMIT ?", bounds)

    def replace_entries(self, repo: Repo, old: Iterable[Entry], new: Iterable[Entry]) -> None:
        """Changes the tree of the commit that `add_commit` makes next."""
        number = repo.head + 1
        with self._connection() as connection:
            connection.executemany(
                f"UPDATE entries SET died = ? WHERE repo = ? AND path = ? AND died = {_ALIVE}",
                ((number, repo.key, entry.path) for entry in old),
            )
            connection.executemany(
                f"INSERT INTO entries (repo, died, parent, {_ENTRY}) "
                f"VALUES (?, ?, ?, {_marks(Entry._fields)})",
                ((repo.key, _ALIVE, dirname(entry.path), *entry._replace(born=number)) for entry in new),
            )

    def attributes(self, repo: Repo) -> Entry | None:
        return self.file(repo, repo.head, ATTRIBUTES_PATH)

    def tracked(self, repo: Repo, attributes: Entry | None) -> Patterns:
        """The LFS patterns of a `.gitattributes`. Each repo's latest is kept parsed, as it can be 10 MB."""
        if attributes is None:
            return Patterns([])
        oid, patterns = self._tracked.get(repo.key, ("", Patterns([])))
        if oid != attributes.oid:
            patterns = tracked_patterns(self.read(repo, attributes))
            self._tracked[repo.key] = attributes.oid, patterns
        return patterns

    def git_id(self, repo: Repo, entry: Entry, algorithm: str) -> str:
        """The id that git gives a file or folder. Commits pay only for the SHA-1 of files."""
        if entry.is_folder:
            if (entry.oid, algorithm) not in self._tree_ids:
                tree = bytearray()
                for child in sorted(self.children(repo, entry.born, entry.path), key=_git_order):
                    mode = "40000" if child.is_folder else "100644"
                    tree += f"{mode} {basename(child.path)}\0".encode()
                    tree += bytes.fromhex(self.git_id(repo, child, algorithm))
                self._tree_ids[entry.oid, algorithm] = git_hash(bytes(tree), algorithm, b"tree")
            return self._tree_ids[entry.oid, algorithm]
        if algorithm == "sha1":
            return entry.oid
        blob = lfs_pointer(entry.lfs, entry.size) if entry.lfs else self.read(repo, entry)
        return git_hash(blob, algorithm)

    # Content

    def object_size(self, repo: Repo, sha256: str) -> int | None:
        rows = self.run("SELECT size FROM objects WHERE repo = ? AND sha256 = ?", repo.key, sha256)
        return next((size for (size,) in rows), None)

    def objects(self, repo: Repo, after: str = "", limit: int = -1) -> dict[str, int]:
        """The size of each, in the order of their hashes."""
        query = "SELECT sha256, size FROM objects WHERE repo = ? AND sha256 > ? ORDER BY sha256 LIMIT ?"
        return dict(self.run(query, repo.key, after, limit))

    def first_use(self, repo: Repo, sha256: str) -> Entry | None:
        """The first file that ever pointed to an object."""
        query = (
            f"SELECT {_ENTRY} FROM entries INDEXED BY entries_by_object "
            "WHERE repo = ? AND lfs = ? ORDER BY born LIMIT 1"
        )
        return next(map(Entry._make, self.run(query, repo.key, sha256)), None)

    def add_lfs_file(self, repo: Repo, sha256: str, file: Path) -> None:
        size = file.stat().st_size
        file.replace(self.lfs / sha256)
        self._add_object(repo, sha256, size, None)

    def add_lfs_bytes(self, repo: Repo, path: str, content: bytes) -> Entry:
        sha256 = hashlib.sha256(content).hexdigest()
        with self.scratch_file() as file:
            file.write_bytes(content)
            self.add_lfs_file(repo, sha256, file)
        return lfs_entry(path, sha256, len(content))

    def add_xet_files(self, repo: Repo, files: Iterable[XetFile]) -> None:
        """Any bucket can then name them by their Xet hash. One with a SHA-256 is also the repo's object."""
        for file in files:
            size, terms = sum(term.size for term in file.terms), json.dumps(file.terms)
            self.run("REPLACE INTO xet_files VALUES (?, ?, ?)", file.xet_hash, size, terms)
            if file.sha256 and repo.type != "bucket":
                self._add_object(repo, file.sha256, size, terms)

    def xet_terms(self, xet_hash: str) -> list[Term] | None:
        """None for a file that Xet storage does not have."""
        for (terms,) in self.run("SELECT terms FROM xet_files WHERE hash = ?", xet_hash):
            return list(map(Term._make, json.loads(terms)))
        return [] if xet_hash == EMPTY_FILE else None

    def delete_object(self, repo: Repo, sha256: str) -> None:
        self.run("DELETE FROM objects WHERE repo = ? AND sha256 = ?", repo.key, sha256)

    def read(self, repo: Repo, entry: Entry) -> bytes:
        return b"".join(self.blocks(repo, entry, 0, entry.size))

    def blocks(self, repo: Repo, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        if entry.lfs is None:
            return read_blocks(self.packs / entry.pack, entry.start + start, stop - start)
        query = "SELECT xet_terms FROM objects WHERE repo = ? AND sha256 = ?"
        rows = self.run(query, repo.key, entry.lfs)
        if not rows:
            raise KeyError(f"{repo.id} no longer has the content of {entry.path}")
        [(terms,)] = rows
        if terms is None:
            return read_blocks(self.lfs / entry.lfs, start, stop - start)
        return read_terms(self.xorbs, map(Term._make, json.loads(terms)), start, stop)

    @contextmanager
    def scratch_file(self) -> Iterator[Path]:
        """A name to write to, and then to rename if the content is worth keeping."""
        file = self._scratch / secrets.token_hex(12)
        try:
            yield file
        finally:
            file.unlink(missing_ok=True)

    @contextmanager
    def new_pack(self) -> Iterator[Pack]:
        """The pack stays only if the block succeeds."""
        file = self.packs / secrets.token_hex(8)
        try:
            with file.open("wb") as stream:
                yield Pack(file.name, stream)
        except BaseException:
            file.unlink(missing_ok=True)
            raise

    @contextmanager
    def try_lock(self, name: str) -> Iterator[bool]:
        """Whether this thread, of all threads and processes, got the lock."""
        with (self._scratch / f"{name}.lock").open("w") as file:
            yield _try_flock(file.fileno())

    def _add_object(self, repo: Repo, sha256: str, size: int, terms: str | None) -> None:
        query = "INSERT OR IGNORE INTO objects (repo, sha256, size, xet_terms) VALUES (?, ?, ?, ?)"
        self.run(query, repo.key, sha256, size, terms)

    def _select(
        self, repo: Repo, number: int, condition: str, values: Iterable[object], index: str = ""
    ) -> list[Entry]:
        query = (
            f"SELECT {_ENTRY} FROM entries {index} WHERE repo = ? AND born <= ? AND died > ? AND {condition}"
        )
        return list(map(Entry._make, self.run(query, repo.key, number, number, *values)))

    def run(self, query: str, *values: object) -> list[Any]:
        with self._connection() as connection:
            return connection.execute(query, values).fetchall()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """That of this thread's transaction, or else one from the pool."""
        if hasattr(self._thread, "connection"):
            yield self._thread.connection
            return
        with self._idle_lock:
            connection = self._idle.pop() if self._idle else None
        if connection is None:
            connection = sqlite3.connect(
                self._database, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            # A killed process loses nothing without fsync, and a rehearsal need not outlast a power cut.
            connection.execute("PRAGMA synchronous = OFF")
        try:
            yield connection
        finally:
            with self._idle_lock:
                if self._is_closed:
                    connection.close()
                else:
                    self._idle.append(connection)


def hub_date(seconds: float) -> str:
    return (
        datetime.fromtimestamp(seconds, timezone.utc)
        .isoformat(timespec="milliseconds")
        .replace("+00:00", "Z")
    )


def lfs_entry(path: str, sha256: str, size: int) -> Entry:
    return Entry(path, git_hash(lfs_pointer(sha256, size)), size, sha256)


def lfs_pointer(sha256: str, size: int) -> bytes:
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n".encode()


def git_hash(content: bytes, algorithm: str = "sha1", kind: bytes = b"blob") -> str:
    digest = hashlib.new(algorithm, b"%s %d\0" % (kind, len(content)))
    digest.update(content)
    return digest.hexdigest()


def read_blocks(file: Path, start: int, size: int) -> Iterator[bytes]:
    with file.open("rb") as stream:
        stream.seek(start)
        while size > 0:
            block = stream.read(min(size, _BLOCK_SIZE))
            if not block:
                raise EOFError(f"{file} is shorter than the sandbox recorded")
            size -= len(block)
            yield block


def _try_flock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _git_order(entry: Entry) -> str:
    return f"{entry.path}/" if entry.is_folder else entry.path


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
