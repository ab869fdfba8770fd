"""Classes every way in which a call to the Hub fails, in one place."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto

from uploader.disk.digest import FileChanged
from uploader.errors import UploaderError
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
    UNREACHABLE = auto()  # A proxy or an endpoint that has never answered is more likely mistyped than down.
    WITHHELD = auto()  # Storage refuses a download. If that lasts, it is CONTENT_GONE.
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
    NO_ROUTE = auto()
    EXISTS = auto()
    # Lasting.
    TOKEN = auto()
    ACCOUNT = auto()
    ATTRIBUTES = auto()
    OFFLINE = auto()
    SETUP = auto()
    NO_BUCKETS = auto()
    CONTENT_GONE = auto()
    LOCAL_WRITE = auto()
    GAVE_UP = auto()
    STOPPED = auto()
    BUG = auto()


RETRYABLE = frozenset(
    {
        Kind.TRANSIENT,
        Kind.SLOW,
        Kind.RATE_LIMITED,
        Kind.CONTENDED,
        Kind.XET_FAILED,
        Kind.CONTENT_MISSING,
        Kind.UNREACHABLE,
        Kind.WITHHELD,
    }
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
    Kind.ACCOUNT: (
        "account",
        ExitCode.HUB_REFUSES,
        "The account's owner has to settle this with the Hub. `uploader gc` shows what fills the storage.",
    ),
    Kind.PUBLIC_STORAGE: (
        "quota",
        ExitCode.HUB_REFUSES,
        "Free public storage, as `uploader gc` does, or add a private overflow repo.",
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
    Kind.SETUP: ("setup", ExitCode.HUB_REFUSES, _AGAIN),
    Kind.NO_BUCKETS: ("setup", ExitCode.HUB_REFUSES, "Or name a dataset repo in the bucket's place."),
    Kind.NO_ROUTE: ("refused", ExitCode.HUB_REFUSES, "Check that HF_ENDPOINT, if it is set, names a Hub."),
    Kind.CONTENT_GONE: (
        "not-on-hub",
        ExitCode.HUB_MISMATCH,
        "The Hub lists the file, but its storage does not give the content. Keep every copy that you have.",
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
_BY_STATUS = {
    401: Kind.TOKEN,
    407: Kind.SETUP,
    408: Kind.SLOW,
    412: Kind.CONTENDED,
    413: Kind.TOO_LARGE,
    429: Kind.RATE_LIMITED,
    504: Kind.SLOW,
}
_BY_ERROR_CODE = {
    "RepoNotFound": Kind.NO_REPO,
    "RevisionNotFound": Kind.NO_REVISION,
    "EntryNotFound": Kind.NO_ENTRY,
    "GatedRepo": Kind.TOKEN,
    "EgressLimitReached": Kind.ACCOUNT,
}
# The Hub has no error code for these. Each is several words, so that no name of a repo can spell one.
_BY_WORDS = (
    (r"(contains )?too many files per directory", Kind.DIRECTORY_CAP),
    (r"would contain [\d,]+ files|contains too many files", Kind.FILE_CAP),
    (r"your public storage|public storage (space|limit|quota)", Kind.PUBLIC_STORAGE),
    (r"storage (limit|quota|patterns)|credit recharge|payment (method|required)", Kind.ACCOUNT),
    (r"lfs pointer pointed to a file that does not exist", Kind.CONTENT_MISSING),
    (r"larger than 10 ?mib|binary files|hugging face secrets|invalid file change", Kind.BAD_FILE),
)
_OTHERWISE = {402: Kind.ACCOUNT, 403: Kind.TOKEN, 404: Kind.NO_ROUTE}
_QUOTED = re.compile(r"""(?<!\w)(".{0,1000}?"|'.{0,1000}?')(?!\w)""")
_FIRST_NAME = re.compile(r"offending (files?|director)|(?<!\S)\S*/|\b(?P<noun>paths?|files?): ")
_NAMES_ATTRIBUTES = re.compile(r"(offending files?:|\)| -)( -)? \.gitattributes( \(ref| - |\.?$)")
_WAIT_IN_WORDS = re.compile(
    r"retry this action in (?:about )?(?P<count>\d{1,18}|an?) (?P<unit>second|minute|hour)"
)
_COUNT = r"(\d[\d,]{0,20})"
_SECONDS = {"second": 1, "minute": 60, "hour": 3600}


@dataclass(eq=False)
class HubFailure(Exception):
    """A call to the Hub did not work. `kind` says what can be done about it, and `text` what happened.

    In seconds: `wait` is what the Hub asked for, `stood_still` how long a stall lasted, and `commit_seconds`
    about how long another writer's commit keeps the repo busy. `lfs_paths` are the uploads that the Hub wants
    by LFS. `host` is set where its certificate, or the way to it, is at fault.
    """

    kind: Kind
    text: str
    wait: float | None = None
    doing: str = ""
    stood_still: float = 0.0
    lfs_paths: frozenset[str] = frozenset()
    local_errors: dict[str, OSError | FileChanged] = field(default_factory=dict)
    status: int | None = None
    host: str = ""
    had_no_token: bool = False
    commit_seconds: float = 0.0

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
        return _number(f"would contain {_COUNT}", self.text), _number(f"limit of {_COUNT}", self.text)

    def directory_limit(self) -> int | None:
        return _number(f"up to {_COUNT} files", self.text)


def local_failure(errors: dict[str, OSError | FileChanged]) -> HubFailure:
    return HubFailure(Kind.LOCAL_FILES, "files changed or cannot be read", local_errors=errors)


def classify(status: int, text: str, headers: Mapping[str, str], *, from_storage: bool = False) -> HubFailure:
    """The failure that an HTTP reply stands for: by its status, then its error code, and last its words.

    `headers` have lower-case names. `from_storage` marks the reply of a signed URL, which sees no token.
    """
    text = " ".join(text.split())
    kind = _kind(status, text.lower(), headers.get("x-error-code", ""), from_storage)
    shown = f"HTTP {status}: {text}" if text else f"HTTP {status}"
    return HubFailure(kind, shown, _wait(status, text, headers), status=status)


def _kind(status: int, text: str, error_code: str, from_storage: bool) -> Kind:
    if from_storage and status == 401:
        return Kind.TRANSIENT
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status >= 500 or from_storage:
        return Kind.TRANSIENT
    if error_code in _BY_ERROR_CODE:
        return _BY_ERROR_CODE[error_code]
    sentence = _without_names(text)
    if status == 409:
        return Kind.CONTENDED if "in progress" in sentence else Kind.EXISTS
    if status in (400, 402, 403, 422):
        if "larger than 10" in sentence and _NAMES_ATTRIBUTES.search(text):
            return Kind.ATTRIBUTES
        # The cause comes first, and whatever follows it may be a name.
        said = {
            found.start(): kind
            for words, kind in reversed(_BY_WORDS)
            if (found := re.search(words, sentence))
        }
        if said:
            return said[min(said)]
        if "offending file" in text:
            return Kind.BAD_FILE
    return _OTHERWISE.get(status, Kind.REFUSED)


def _without_names(text: str) -> str:
    """The Hub's own words: what is not in quotes, up to the first path or list of paths."""
    text = _QUOTED.sub("", text)
    first_name = _FIRST_NAME.search(text)
    return text[: first_name.start() + len(first_name["noun"] or "")] if first_name else text


def rate_window(headers: Mapping[str, str]) -> Window | None:
    pattern = r'"(?P<limit>[^"]*)"\s*;\s*r\s*=\s*(?P<left>\d{1,18})\s*;\s*t\s*=\s*(?P<seconds>\d{1,18})'
    if not (found := re.search(pattern, headers.get("ratelimit", ""))):
        return None
    return Window(found["limit"].startswith("resolve"), int(found["left"]), int(found["seconds"]))


def _wait(status: int, text: str, headers: Mapping[str, str]) -> float | None:
    asked = _retry_after(headers.get("retry-after", "").strip())
    told = _WAIT_IN_WORDS.search(text)
    if asked is None and status == 429 and told:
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


def problems_of(error: UploaderError | HubFailure) -> list[Problem]:
    return [error.problem()] if isinstance(error, HubFailure) else error.problems
