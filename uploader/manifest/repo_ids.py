"""Repo ids, as typed or as pasted from a browser."""

import re

from uploader.errors import usage_error
from uploader.formats.blobs import REPO_TYPES, RepoType
from uploader.manifest.spelling import quoted

MAX_NAME_LENGTH = 96

_HUB_URL = re.compile(r"hf://|(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/", re.IGNORECASE)
_NAME = re.compile(r"(?!.*(?:--|\.\.))\w(?:[\w.-]*\w)?(?<!\.git)", re.ASCII)
_TYPE_OF_FOLDER: dict[str, RepoType] = {f"{kind}s": kind for kind in REPO_TYPES}


class RepoIdError(ValueError):
    """The message gives the cause and the fix."""


def normalize_repo_id(text: str) -> str:
    """`namespace/name` for a repo that is given on the command line; a bad one is a usage error."""
    try:
        repo_id, _ = parse_repo_id(text)
    except RepoIdError as error:
        raise usage_error(str(error)) from None
    return repo_id


def parse_repo_id(text: str, *, may_be_numbered: bool = False) -> tuple[str, RepoType | None]:
    """`namespace/name`, and the repo's type where the text tells it."""
    segments, repo_type = _segments(text.strip())
    if len(segments) != 2:
        fix = "write `namespace/name`" + ("; a folder in it is a `prefix`" if len(segments) > 2 else "")
        raise RepoIdError(f"{quoted(text)} is not a repo id; {fix}")
    namespace, name = segments
    if "{n}" in name and not may_be_numbered:
        raise RepoIdError("{n} counts overflow repos only; name one repo here")
    for part in (namespace, name.replace("{n}", "99")):
        if len(part) > MAX_NAME_LENGTH or not _NAME.fullmatch(part):
            raise RepoIdError(
                f"the Hub refuses {quoted(part)} in a repo id; use up to {MAX_NAME_LENGTH} letters, digits "
                "and `-_.`, without `--`, `..`, or `-` or `.` at either end"
            )
    return f"{namespace}/{name}", repo_type


def _segments(text: str) -> tuple[list[str], RepoType | None]:
    url = _HUB_URL.match(text)
    if not url and "://" in text:
        raise RepoIdError("this is not a huggingface.co URL; write `namespace/name`, and set HF_ENDPOINT")
    path = re.split("[?#]", text[url.end() :])[0] if url else text
    segments = path.rstrip("/").removesuffix("/tree/main").removesuffix(".git").split("/")
    if len(segments) > 2 and segments[0] == "spaces":
        raise RepoIdError("a Space cannot take a round; name a dataset, a model repo or a bucket")
    if segments[0] in _TYPE_OF_FOLDER and (url or len(segments) > 2):
        return segments[1:], _TYPE_OF_FOLDER[segments[0]]
    return segments, "model" if url else None
