"""The sandbox as its user sees it: a server to start, a log of requests, and direct access to the repos."""

from __future__ import annotations

import io
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from email.message import Message
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, unquote

from uploader.sandbox import committing, refusals
from uploader.sandbox.api import Route, find_route
from uploader.sandbox.api.call import Call, Site
from uploader.sandbox.api.repos import repo_to_log
from uploader.sandbox.bucket import Bucket, xet_blocks
from uploader.sandbox.committing import Delete, Operation
from uploader.sandbox.link import Link, Pipe
from uploader.sandbox.messages import Refused, Reply, Request, Upload
from uploader.sandbox.patterns import SAMPLE_SIZE, goes_to_lfs
from uploader.sandbox.server import Server
from uploader.sandbox.settings import Settings
from uploader.sandbox.store import Entry, LoggedCommit, Repo, Store

logger = logging.getLogger(__name__)


class Sandbox(Settings):
    """A Hub that stores in `directory`, and serves from threads of this process inside a `with` block.

    Its methods set up and inspect repos without HTTP, tokens or caps. What does not exist is a `KeyError`.
    With no `port`, it takes any free one.
    """

    def __init__(
        self, directory: Path, *, xet: bool = False, link: Link | None = None, port: int = 0
    ) -> None:
        super().__init__(xet=xet, link=link)
        self._store = Store(directory.absolute())
        self.directory, self._port = directory, port
        # In order of arrival, without bodies.
        self.requests: list[Request] = []

    def __enter__(self) -> Sandbox:
        pipe = Pipe(lambda: self.link or Link())
        hub = Server(partial(self._serve, at_cdn=False), pipe, self._port)
        cdn = Server(partial(self._serve, at_cdn=True), pipe)
        self.endpoint, self.cdn_endpoint = hub.endpoint, cdn.endpoint
        self._site = Site(hub.endpoint, cdn.endpoint)
        self._servers = [hub, cdn]
        for server in self._servers:
            server.start()
        return self

    def __exit__(self, *exception: object) -> None:
        for server in self._servers:
            server.stop()
        self._store.close()

    def create_repo(self, repo_id: str, private: bool = False, *, repo_type: str = "dataset") -> bool:
        """Whether the repo is new. One that exists is left as it is."""
        _, is_new = committing.create_repo(self._store, repo_type, repo_id, private)
        return is_new

    def delete_repo(self, repo_id: str, *, repo_type: str = "dataset") -> None:
        self._store.delete_repo(self._repo(repo_type, repo_id))

    def rename(self, repo_id: str, new_id: str, *, repo_type: str = "dataset") -> None:
        """Over HTTP the old id redirects, until another repo takes it."""
        if not self._store.rename(self._repo(repo_type, repo_id), new_id):
            raise ValueError(f"the sandbox already has a {repo_type} repo {new_id}")

    def squash(self, repo_id: str, *, repo_type: str = "dataset") -> str:
        """Ends every commit of the repo, and returns the id of the one that replaces them."""
        return self._store.squash(self._repo(repo_type, repo_id), "squash").oid

    def delete_object(self, repo_id: str, path: str, *, repo_type: str = "dataset") -> None:
        """Deletes an LFS file's content and leaves its pointer. The CDN answers 403 until a new upload."""
        repo = self._repo(repo_type, repo_id)
        sha256 = self._file(repo, path).lfs
        if sha256 is None:
            raise KeyError(f"{repo.id} has no LFS file {path}")
        self._store.delete_object(repo, sha256)

    def tag(
        self, repo_id: str, name: str, revision: str | None = None, *, repo_type: str = "dataset"
    ) -> None:
        repo = self._repo(repo_type, repo_id)
        self._store.add_tag(repo, name, self._store.commit(repo, self._commit_number(repo, revision)))

    def age(self, days: float) -> None:
        """Makes every commit so far that much older."""
        self._store.age_commits(days)

    def objects(self, repo_id: str, *, repo_type: str = "dataset") -> dict[str, int]:
        """The size of each LFS object, by its SHA-256."""
        return self._store.objects(self._repo(repo_type, repo_id))

    def stored_bytes(self, repo_id: str, *, repo_type: str = "dataset") -> int:
        """What the quota counts: a repo's LFS objects, or a bucket's present files."""
        repo = self._repo(repo_type, repo_id)
        if repo_type != "bucket":
            return sum(self._store.objects(repo).values())
        _, size = Bucket(self._store, repo).totals()
        return size

    def repos(self) -> list[tuple[str, str]]:
        return [(repo.type, repo.id) for repo in self._store.repos()]

    def is_private(self, repo_id: str, *, repo_type: str = "dataset") -> bool:
        return bool(self._repo(repo_type, repo_id).private)

    def set_private(self, repo_id: str, private: bool, *, repo_type: str = "dataset") -> None:
        self._store.set_private(self._repo(repo_type, repo_id), private)

    def pad(self, repo_id: str, files: int, *, repo_type: str = "dataset") -> None:
        """Adds phantom files, which count toward the file cap only. A negative number takes some away."""
        self._store.pad(self._repo(repo_type, repo_id), files)

    def put(
        self,
        repo_id: str,
        files: Mapping[str, bytes] | None = None,
        delete: Iterable[str] = (),
        *,
        repo_type: str = "dataset",
    ) -> str:
        """Makes one commit and returns its id. A path to delete that ends in `/` is a folder."""
        store = self._store
        with store.new_pack() as pack, store.transaction():
            repo = self._repo(repo_type, repo_id)
            tracked = store.tracked(repo, store.attributes(repo))
            operations: list[Operation] = [Delete(path.rstrip("/"), path.endswith("/")) for path in delete]
            for path, content in (files or {}).items():
                if goes_to_lfs(path, len(content), content[:SAMPLE_SIZE], tracked):
                    operations.append(store.add_lfs_bytes(repo, path, content))
                else:
                    operations.append(pack.add(path, content))
            return committing.apply_commit(store, repo, pack, "put", operations, caps=None).oid

    def files(self, repo_id: str, revision: str | None = None, *, repo_type: str = "dataset") -> list[str]:
        repo = self._repo(repo_type, repo_id)
        if repo_type == "bucket":
            return [file.path for file in Bucket(self._store, repo).files()]
        entries = self._store.below(repo, self._commit_number(repo, revision), "")
        return [entry.path for entry in entries if not entry.is_folder]

    def read(
        self, repo_id: str, path: str, revision: str | None = None, *, repo_type: str = "dataset"
    ) -> bytes:
        repo = self._repo(repo_type, repo_id)
        if repo_type != "bucket":
            return self._store.read(repo, self._file(repo, path, revision))
        if not (file := Bucket(self._store, repo).file(path)):
            raise KeyError(f"{repo.id} has no file {path}")
        return b"".join(xet_blocks(self._store, file.xet_hash, 0, file.size))

    def is_lfs(self, repo_id: str, path: str, *, repo_type: str = "dataset") -> bool:
        return self._file(self._repo(repo_type, repo_id), path).lfs is not None

    def commits(self, repo_id: str, *, repo_type: str = "dataset") -> list[LoggedCommit]:
        """Oldest first, from the one that created the repo."""
        return self._store.log(self._repo(repo_type, repo_id))

    def _repo(self, repo_type: str, repo_id: str) -> Repo:
        repo = self._store.find_repo(repo_type, repo_id)
        if repo is None:
            raise KeyError(f"the sandbox has no {repo_type} repo {repo_id}")
        return repo

    def _commit_number(self, repo: Repo, revision: str | None) -> int:
        commit = self._store.find_commit(repo, revision)
        if commit is None:
            raise KeyError(f"{repo.id} has no revision {revision}")
        return commit.number

    def _file(self, repo: Repo, path: str, revision: str | None = None) -> Entry:
        entry = self._store.file(repo, self._commit_number(repo, revision), path)
        if entry is None:
            raise KeyError(f"{repo.id} has no file {path}")
        return entry

    def _serve(
        self, method: str, target: str, headers: Message, body: Iterator[bytes], *, at_cdn: bool
    ) -> Reply | None:
        path, _, query = target.partition("?")
        route = find_route(method, path, headers.get("Authorization", ""), at_cdn)
        request = Request(method, unquote(path), parse_qs(query), headers, route.kind, route.args.get("repo"))
        request.at_cdn = at_cdn
        with self._received(request, body):
            if request.kind in ("create-repo", "delete-repo"):
                request.repo = repo_to_log(request)
            logged = replace(request, upload=None)
            self.requests.append(logged)
            reply = self._answer(route, Call(request, target, route.args, self._site, self, self._store))
        if reply:
            logged.status = reply.status
            logged.reply_size = 0 if method == "HEAD" else reply.size
        return reply

    @contextmanager
    def _received(self, request: Request, body: Iterator[bytes]) -> Iterator[None]:
        if request.kind in ("lfs-put", "xet-xorb"):
            with self._store.scratch_file() as file:
                request.upload = Upload.write(file, body, hashed=request.kind == "lfs-put")
                request.body_size = file.stat().st_size
                yield
        else:
            buffer = io.BytesIO()
            buffer.writelines(body)
            request.body = buffer.getvalue()
            request.body_size = len(request.body)
            yield

    def _answer(self, route: Route, call: Call) -> Reply | None:
        request, proceed, intercept = call.request, partial(_proceed, route, call), self.intercept
        try:
            reply = intercept(request, proceed) if intercept else proceed()
            return reply.under_detail() if reply and self.errors_under_detail else reply
        except Exception as error:
            logger.exception("the sandbox failed on %s %s", request.method, request.path)
            return Reply.error(500, f"The sandbox failed: {error!r}")


def _proceed(route: Route, call: Call) -> Reply:
    try:
        reply = route.handler(call)
    except Refused as refusal:
        reply = refusal.reply
    if not call.request.at_cdn:
        reply.headers = {**refusals.rate_headers(), **reply.headers}
    return reply
