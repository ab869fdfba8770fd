"""Classes every way in which a call to the Hub fails, in one place."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto

from uploader.disk.digest import FileChanged
from uploader.hub.messages import Window
from uploader.problems import ExitCode, Problem


class Kind(Enum):
    # Worth another try.
    TRANSIENT = auto()
    SLOW = auto()
    RATE_LIMITED = auto()
    CONTENDED = auto()
    XET_FAILED = auto()
    CONTENT_MISSING = auto()
    # The sender can do something about these.
    TOO_LARGE = auto()
    FILE_CAP = auto()
    DIRECTORY_CAP = auto()
    PUBLIC_STORAGE = auto()
    BAD_FILE = auto()
    REFUSED = auto()
    LOCAL_FILES = auto()
    # Answers that a caller may expect.
    NO_REPO = auto()
    NO_REVISION = auto()
    NO_ENTRY = auto()
    EXISTS = auto()
    # Lasting.
    TOKEN = auto()
    ACCOUNT = auto()
    ATTRIBUTES = auto()
    OFFLINE = auto()
    LOCAL_WRITE = auto()
    GAVE_UP = auto()
    STOPPED = auto()
    BUG = auto()


RETRYABLE = frozenset(
    {Kind.TRANSIENT, Kind.SLOW, Kind.RATE_LIMITED, Kind.CONTENDED, Kind.XET_FAILED, Kind.CONTENT_MISSING}
)
NOT_FOUND = frozenset({Kind.NO_REPO, Kind.NO_REVISION, Kind.NO_ENTRY})

_TOKEN_FIX = "Set HF_TOKEN, or run `hf auth login`, with a token that may write to this repo."
_AGAIN = "Nothing is lost: run the same command again."
_VERDICTS = {
    Kind.TOKEN: ("token", ExitCode.HUB_REFUSES, _TOKEN_FIX),
    Kind.NO_REPO: (
        "token",
        ExitCode.HUB_REFUSES,
        f"The repo is gone, or hidden from this token. {_TOKEN_FIX}",
    ),
    Kind.ACCOUNT: ("account", ExitCode.HUB_REFUSES, "The account's owner has to settle this with the Hub."),
    Kind.PUBLIC_STORAGE: (
        "quota",
        ExitCode.HUB_REFUSES,
        "Free public storage, or add a private overflow repo.",
    ),
    Kind.ATTRIBUTES: (
        "gitattributes",
        ExitCode.HUB_REFUSES,
        "Replace the lines for single files in the repo's .gitattributes with patterns.",
    ),
    Kind.OFFLINE: (
        "offline",
        ExitCode.HUB_REFUSES,
        "Unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE for uploader.",
    ),
    Kind.NO_REVISION: ("not-on-hub", ExitCode.HUB_MISMATCH, "The repo's history may have been rewritten."),
    Kind.NO_ENTRY: ("not-on-hub", ExitCode.HUB_MISMATCH, "Run `uploader apply` where the file is on disk."),
    Kind.LOCAL_WRITE: (
        "local-write",
        ExitCode.DISK,
        "Make room on the disk, and run the same command again.",
    ),
    Kind.BUG: ("bug", ExitCode.BUG, "This is a bug in uploader."),
    **dict.fromkeys((*RETRYABLE, Kind.GAVE_UP, Kind.STOPPED), ("hub-failing", ExitCode.HUB_FAILING, _AGAIN)),
}
_REFUSALS = (
    (r"too many files per directory|offending directories", Kind.DIRECTORY_CAP),
    (r"would contain [\d,]+ files|contains too many files", Kind.FILE_CAP),
    (r"public storage", Kind.PUBLIC_STORAGE),
    (r"storage (limit|quota|patterns)|credit recharge|billing|payment", Kind.ACCOUNT),
    (r"lfs pointer pointed to a file that does not exist", Kind.CONTENT_MISSING),
    (r"larger than 10 ?mib.*[\s:]\.gitattributes\b", Kind.ATTRIBUTES),
    (r"larger than 10 ?mib|binary files|secrets|invalid file change|offending files", Kind.BAD_FILE),
)
_NOT_FOUND_CODES = {
    "RepoNotFound": Kind.NO_REPO,
    "RevisionNotFound": Kind.NO_REVISION,
    "EntryNotFound": Kind.NO_ENTRY,
}
_SECONDS = {"second": 1, "minute": 60, "hour": 3600}


@dataclass(eq=False)
class HubFailure(Exception):
    """A call to the Hub did not work. `kind` says what can be done about it, and `text` what happened.

    `wait` is what the Hub asked for, and `stood_still` how long a stall lasted, in seconds. `lfs_paths`
    are the uploads that the Hub wants by LFS.
    """

    kind: Kind
    text: str
    wait: float | None = None
    doing: str = ""
    stood_still: float = 0.0
    lfs_paths: frozenset[str] = frozenset()
    local_errors: dict[str, OSError | FileChanged] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.doing}: {self.text}" if self.doing else self.text

    def __reduce__(self) -> tuple[object, ...]:
        return HubFailure, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def problem(self, path: str | None = None) -> Problem:
        other = ("refused", ExitCode.HUB_REFUSES, "Mend what the Hub names, and run the same command again.")
        kind, exit_code, fix = _VERDICTS.get(self.kind, other)
        return Problem(kind, f"{str(self).rstrip('.')}. {fix}", exit_code, path)

    def file_counts(self) -> tuple[int | None, int | None]:
        """How many files the repo would hold, and its limit."""
        return _number(r"would contain ([\d,]+)", self.text), _number(r"limit of ([\d,]+)", self.text)

    def directory_limit(self) -> int | None:
        return _number(r"up to ([\d,]+) files", self.text)


def classify(status: int, text: str, headers: Mapping[str, str], *, from_storage: bool = False) -> HubFailure:
    """`headers` have lower-case names. `from_storage` marks the reply of a signed URL."""
    text = " ".join(text.split())
    kind = _kind(status, text, headers, from_storage)
    return HubFailure(
        kind, f"HTTP {status}: {text}" if text else f"HTTP {status}", _wait(status, text, headers)
    )


def _kind(status: int, text: str, headers: Mapping[str, str], from_storage: bool) -> Kind:
    by_status = {
        408: Kind.SLOW,
        504: Kind.SLOW,
        413: Kind.TOO_LARGE,
        429: Kind.RATE_LIMITED,
        412: Kind.CONTENDED,
    }
    if status in by_status:
        return by_status[status]
    if status >= 500 or from_storage:
        return Kind.TRANSIENT
    # The names of offending files must not pass for a cause.
    cause = re.split(r"(?<=offending files)", text.lower(), maxsplit=1)[0]
    for pattern, kind in _REFUSALS:
        if status in (400, 402, 403, 422) and re.search(
            pattern, text.lower() if kind is Kind.ATTRIBUTES else cause
        ):
            return kind
    if headers.get("x-error-code") in _NOT_FOUND_CODES:
        return _NOT_FOUND_CODES[headers["x-error-code"]]
    if status == 409:
        return Kind.CONTENDED if "in progress" in cause else Kind.EXISTS
    return {401: Kind.TOKEN, 402: Kind.ACCOUNT, 403: Kind.TOKEN, 404: Kind.NO_ENTRY}.get(status, Kind.REFUSED)


def rate_window(headers: Mapping[str, str]) -> Window | None:
    pattern = r'"(?P<limit>[^"]*)"\s*;\s*r\s*=\s*(?P<left>\d+)\s*;\s*t\s*=\s*(?P<seconds>\d+)'
    if not (found := re.search(pattern, headers.get("ratelimit", ""))):
        return None
    return Window(found["limit"].startswith("resolve"), int(found["left"]), int(found["seconds"]))


def _wait(status: int, text: str, headers: Mapping[str, str]) -> float | None:
    asked = _retry_after(headers.get("retry-after", "").strip())
    if asked is None and (
        told := re.search(
            r"retry this action in (?:about )?(?P<count>\d+|an?) (?P<unit>second|minute|hour)", text
        )
    ):
        asked = (int(told["count"]) if told["count"].isdigit() else 1) * _SECONDS[told["unit"]]
    window = rate_window(headers)
    return max(asked or 0, window.seconds) if status == 429 and window and not window.left else asked


def _retry_after(value: str) -> float | None:
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    date = parsedate_tz(value)
    return max(0.0, mktime_tz(date) - time.time()) if date else None


def _number(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text)
    return int(found[1].replace(",", "")) if found else None
