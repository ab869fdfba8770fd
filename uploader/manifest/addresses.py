"""Addresses on the Hub, such as hf://datasets/lab/data/sweep_12, as typed or as pasted from a browser."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from uploader.formats.blobs import REPO_TYPES, Repo
from uploader.manifest.repo_ids import RepoIdError, parse_repo_id
from uploader.manifest.spelling import quoted

_WEB = re.compile(r"https?://(?:www\.)?(?:huggingface|hf)\.co/", re.IGNORECASE)
_TYPES = {f"{kind}s": kind for kind in REPO_TYPES}
_COMMIT_AT_THE_END = re.compile(r"@([0-9a-f]{40})\Z")


class Address(NamedTuple):
    """With no `revision`, it is of the head."""

    repo: Repo
    path: str
    revision: str = ""

    def __str__(self) -> str:
        at = f"@{self.revision}" if self.revision else ""
        return f"hf://{self.repo.type}s/{self.repo.id}{at}/{self.path}".rstrip("/")


def is_address(text: str) -> bool:
    return text.startswith("hf://") or _WEB.match(text) is not None


def parse_address(text: str) -> Address:
    """Raises `RepoIdError`."""
    if not is_address(text):
        raise RepoIdError(f"{quoted(text)} is no address; write one such as hf://datasets/lab/data/folder")
    web = _WEB.match(text)
    rest = unquote(re.split("[?#]", text[web.end() :])[0]) if web else text.removeprefix("hf://")
    revision = ""
    if at_the_end := _COMMIT_AT_THE_END.search(rest):
        rest, revision = rest[: at_the_end.start()], at_the_end[1]
    segments = [segment for segment in rest.split("/") if segment not in ("", ".")]
    kind = _TYPES[segments.pop(0)] if segments and segments[0] in _TYPES else "model"
    repo_id, _, named = "/".join(segments[:2]).partition("@")
    repo, path, revision = Repo(parse_repo_id(repo_id)[0], kind), segments[2:], unquote(named) or revision
    if web and path[:1] in (["tree"], ["blob"], ["resolve"]):
        revision, path = ("", path[1:]) if repo.is_bucket else ("".join(path[1:2]), path[2:])
    if ".." in path:
        raise RepoIdError(f"{quoted(text)} has `..` in it; write the path from the top of the repo")
    if revision and repo.is_bucket:
        raise RepoIdError("a bucket has no revisions; remove the `@`")
    return Address(repo, "/".join(path), "" if revision == "main" else revision)
