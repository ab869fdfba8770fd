"""What a handler works with: the request, the Hub's state, and the checks that most calls start with."""

from __future__ import annotations

import hmac
import secrets
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from posixpath import dirname

from uploader.sandbox import refusals
from uploader.sandbox.messages import Refused, Reply, Request
from uploader.sandbox.settings import Access, Role, Settings
from uploader.sandbox.store import Commit, Repo, Store

_SIGNATURE = "X-Amz-Signature"
_NONCE_DIGITS = 16


@dataclass(frozen=True)
class Site:
    """What lasts as long as the server runs."""

    endpoint: str
    cdn_endpoint: str
    key: bytes = field(default_factory=secrets.token_bytes)
    namespaces_asked_for: set[str] = field(default_factory=set)

    def sign(self, subject: str, nonce: str | None = None) -> str:
        """The permission in a storage URL or Xet token. No two are alike, so a test can spot a reused one."""
        nonce = nonce or secrets.token_hex(_NONCE_DIGITS // 2)
        return nonce + hmac.digest(self.key, f"{nonce}{subject}".encode(), "sha256").hex()[:48]


@dataclass(frozen=True)
class Call:
    """One request on its way to an answer. A check that fails raises `Refused`."""

    request: Request
    # The path and query, as they were sent.
    target: str
    # The named parts of the URL, decoded.
    args: dict[str, str]
    site: Site
    settings: Settings
    store: Store

    def parameter(self, name: str) -> str:
        return next(iter(self.request.query.get(name, [])), "")

    def access(self) -> Access | None:
        """None for a caller without a token."""
        token, tokens = self.request.token, self.settings.tokens
        if token is None or tokens is None:
            return None
        if token not in tokens:
            raise Refused(refusals.invalid_token())
        if tokens[token].expired:
            raise Refused(refusals.expired_token())
        return tokens[token]

    def role_in(self, namespace: str) -> Role | None:
        if self.settings.tokens is None:
            self.site.namespaces_asked_for.add(namespace)
            return "write"
        access = self.access()
        return access.role_in(namespace) if access else None

    def require_write(self, namespace: str, denial: str) -> None:
        if self.role_in(namespace) != "write":
            raise Refused(Reply.error(403, denial) if self.access() else refusals.not_logged_in())

    def visible_repo(self, repo: Repo | None, asked_id: str) -> Repo:
        """A private repo looks missing to a caller without access."""
        role = self.role_in(dirname(repo.id if repo else asked_id))
        if repo and (role or not repo.private):
            return repo
        if self.settings.tokens is not None and self.request.token is None:
            raise Refused(refusals.not_logged_in({"X-Error-Code": "RepoNotFound"}))
        raise Refused(refusals.repo_not_found())

    def readable_repo(self) -> Repo:
        """The repo in the URL. A former name, or another letter case, is redirected to the present one."""
        repo_type, asked_id = self.args["type"], self.args["repo"]
        found = self.store.find_repo(repo_type, asked_id) or self.store.find_renamed(repo_type, asked_id)
        repo = self.visible_repo(found, asked_id)
        if repo.id != asked_id:
            raise Refused(
                Reply(307, headers={"Location": self.target.replace(f"/{asked_id}", f"/{repo.id}", 1)})
            )
        return repo

    def writable_repo(self, repo: Repo | None = None) -> Repo:
        """The given repo, or else the one in the URL."""
        repo = repo or self.readable_repo()
        self.require_write(dirname(repo.id), "You don't have the rights to write to this repository")
        return repo

    def repo_with_storage(self) -> Repo:
        repo = self.writable_repo()
        if self.settings.public_storage_full and not repo.private:
            raise Refused(refusals.public_storage())
        if self.settings.private_storage_full and repo.private:
            raise Refused(refusals.private_storage())
        return repo

    def storage_url(self, repo: Repo, *segments: object, at_cdn: bool = False) -> str:
        """A signed URL, through which LFS content travels without a token."""
        path = "/".join([f"/storage/{repo.type}s/{repo.id}", *map(str, segments)])
        query = f"X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Expires=900&{_SIGNATURE}={self.site.sign(path)}"
        endpoint = self.site.cdn_endpoint if at_cdn else self.site.endpoint
        return f"{endpoint}{path}?{query}"

    def storage_repo(self) -> Repo:
        """The repo of a request to such a URL."""
        return self.signed_repo(self.request.path, self.parameter(_SIGNATURE))

    def signed_repo(self, subject: str, signature: str) -> Repo:
        repo = self.store.find_repo(self.args["type"], self.args["repo"])
        if repo is None or signature != self.site.sign(subject, signature[:_NONCE_DIGITS]):
            raise Refused(Reply.error(403, "The request signature does not match"))
        return repo

    def revision(self, repo: Repo) -> Commit:
        commit = self.store.find_commit(repo, self.args.get("revision"))
        if commit is None:
            raise Refused(refusals.revision_not_found(self.args["revision"]))
        return commit


def is_true(text: str) -> bool:
    return text.lower() in ("true", "1")


@contextmanager
def parsing() -> Iterator[None]:
    """Inside, a request of the wrong shape is the client's error and not the sandbox's."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError, struct.error) as error:
        raise Refused(Reply.error(400, f"Malformed request: {type(error).__name__}: {error}")) from error
