"""`uploader://ROUND/path`: a read-only fsspec filesystem over the original paths of every round.

fsspec makes an instance for each thread, and pickles one as its options. So instances hold nothing: all
those of a process that have the same options share a `_Link`, with one connection to the Hub.
"""

import atexit
import errno
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from functools import cache
from typing import Any, NamedTuple, NoReturn

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.disk.state import state_folder
from uploader.errors import Result, UploaderError, usage_error
from uploader.formats.blobs import REPO_TYPES
from uploader.formats.record import Entry
from uploader.hub.failures import HubFailure
from uploader.manifest.load import load_round
from uploader.manifest.model import Manifest
from uploader.manifest.params import Params, as_text
from uploader.manifest.readable import load_readable
from uploader.manifest.search import search_folders
from uploader.paths import StrPath, join
from uploader.progress import Progress
from uploader.reading.cached import CachedReader, OpenRound
from uploader.reading.index import microseconds_of
from uploader.reading.ranges import Ranges
from uploader.remote.session import HubOptions, open_session
from uploader.round.arguments import resolved_path
from uploader.text import one_line

MAX_AGE_SECONDS = 120.0
# Libraries probe for many files that are not there, and each look at the Hub takes several requests.
_MAX_AGE_OF_ABSENCE_SECONDS = 10.0
# `readline` takes this much at a time from the buffer.
_LINE_BYTES = 2**12
# A notebook may set these after its first read.
_SETTINGS = (
    "HF_ENDPOINT",
    "HF_HOME",
    "HF_HUB_OFFLINE",
    "HF_TOKEN",
    "TRANSFORMERS_OFFLINE",
    "UPLOADER_MANIFESTS",
    "XDG_CACHE_HOME",
)
_ERRORS: dict[str, type[OSError]] = {
    "no-manifest": FileNotFoundError,
    "no-match": FileNotFoundError,
    "no-records": FileNotFoundError,
    "account": PermissionError,
    "token": PermissionError,
    "hub-failing": ConnectionError,
    "offline": ConnectionError,
}
_FOLDERS_OF_TYPES = [f"{kind}s" for kind in REPO_TYPES]
# The type, the namespace, the repo and the round.
_SEGMENTS_OF_AN_ADDRESS = 4
_RESOLVED = re.compile(r"\.resolved\.json(/|\Z)")
_ERROR_NUMBERS = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES}

Info = dict[str, Any]


class _Options(NamedTuple):
    hub: HubOptions
    params: tuple[tuple[str, str], ...]
    keep: bool


class _Link:
    """A process's way to the Hub, which starts on first use, and the rounds that were read through it."""

    def __init__(self, options: _Options, settings: list[str | None]) -> None:
        self.options, self.settings = options, settings
        self.rounds: dict[str, tuple[OpenRound, float]] = {}
        self._reader: CachedReader | None = None
        self._stack = ExitStack()
        self._lock = threading.Lock()
        self._round_locks: dict[str, threading.Lock] = {}

    def reader(self) -> CachedReader:
        with self._lock:
            if not self._reader:
                session = open_session(self.options.hub, Progress(), Result(), None, state_folder())
                self._reader = CachedReader(self._stack.enter_context(session), keeps=self.options.keep)
            return self._reader

    def round(self, name: str, max_age: float) -> OpenRound:
        asked_at = time.monotonic()
        with self._round_locks.setdefault(name, threading.Lock()):
            known, read_at = self.rounds.get(name, (None, 0.0))
            if known and asked_at - read_at < max_age:
                return known
            # The client loads in its own process while the manifest is looked for.
            reader, read_at = self.reader(), time.monotonic()
            manifest = _manifest_of(name, dict(self.options.params))
            resolved = resolved_path(manifest, None, self.options.hub.sandbox_folder)
            opened = replace(reader.open(manifest, resolved, known), name=name)
            self.rounds[name] = opened, read_at
            return opened

    def close(self) -> None:
        with self._lock:
            self._reader = None
            self._stack.close()


_links: dict[_Options, _Link] = {}
_links_lock = threading.Lock()
# A forked child must not use its parent's pipes and threads, nor let the collector close them.
_inherited: list[_Link] = []


def _link(options: _Options) -> _Link:
    settings = [os.environ.get(name) for name in _SETTINGS]
    with _links_lock:
        link = _links.get(options)
        if not link or link.settings != settings:
            if link:
                link.close()
            link = _links[options] = _Link(options, settings)
        return link


def _start_anew_in_child() -> None:
    global _links_lock
    _links_lock = threading.Lock()
    for options, parents in list(_links.items()):
        _inherited.append(parents)
        _links[options] = _Link(options, parents.settings)
        _links[options].rounds.update(parents.rounds)


def disconnect() -> None:
    """End this process's connections to the Hub, and forget its rounds. The next read starts anew."""
    with _links_lock:
        while _links:
            _, link = _links.popitem()
            link.close()


os.register_at_fork(after_in_child=_start_anew_in_child)
atexit.register(disconnect)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Callers of fsspec expect these. The cause has the problems and the exit code."""
    try:
        yield
    except (HubFailure, UploaderError) as failure:
        cause = UploaderError.of(failure.problem()) if isinstance(failure, HubFailure) else failure
        kind = _ERRORS.get(cause.problems[0].kind, OSError)
        raise kind(_ERROR_NUMBERS.get(kind, errno.EIO), str(cause)) from cause


class RoundFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Reads a round by its name, wherever its files lie: in an overflow repo, in a pack or in parts.

    The Hub is asked again about a round after `max_age` seconds. Without `keep`, no file's content is added
    to the cache. `params` are for those that the round's name does not give. A folder is listed only in a
    round that is whole, unless `unfinished` accepts it as it is.
    """

    protocol = "uploader"

    def __init__(
        self,
        *,
        max_age: float = MAX_AGE_SECONDS,
        keep: bool = True,
        unfinished: bool = False,
        params: Params | None = None,
        sandbox: StrPath | None = None,
        retry_budget: float = RETRY_BUDGET,
        stall_timeout: float = STALL_TIMEOUT,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._max_age, self._accepts_unfinished = max_age, unfinished
        with _as_os_errors():
            hub = HubOptions(sandbox, retry_budget, stall_timeout)
            self._options = _Options(hub, tuple(sorted(as_text(params).items())), keep)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        text = super()._strip_protocol(path)
        if text.startswith("hf://"):
            is_typed = text.removeprefix("hf://").partition("/")[0] in _FOLDERS_OF_TYPES
            text = text.replace("hf://", "" if is_typed else "models/", 1)
        plain = "/".join(name for name in text.split("/") if name not in ("", "."))
        return f"/{plain}" if text.startswith("/") and _RESOLVED.search(plain) else plain

    def info(self, path: str, **options: Any) -> Info:
        with _as_os_errors():
            round, inner = self._find(path, _MAX_AGE_OF_ABSENCE_SECONDS)
        return _info(round, inner, round.index.files.get(inner))

    def ls(self, path: str, detail: bool = True, refresh: bool = False, **options: Any) -> list[Any]:
        if refresh:
            self.invalidate_cache(path)
        with _as_os_errors():
            round, inner = self._find(path, _MAX_AGE_OF_ABSENCE_SECONDS)
            if round.index.findings and inner not in round.index.files and not self._accepts_unfinished:
                _link(self._options).round(round.name, _MAX_AGE_OF_ABSENCE_SECONDS)
                round, inner = self._find(path, _MAX_AGE_OF_ABSENCE_SECONDS)
                round.require_whole()
            for refused, problem in round.index.refused.items():
                if refused not in round.index.files and refused.startswith(join(inner, "")):
                    raise UploaderError.of(problem)
        file = round.index.files.get(inner)
        children = [(inner, file)] if file else round.index.children(inner)
        infos = [_info(round, child, entry) for child, entry in children]
        return infos if detail else [info["name"] for info in infos]

    # fsspec's own versions of these four take a refused token or a failing Hub for an absent file.
    def exists(self, path: str, **options: Any) -> bool:
        return self._type_of(path) is not None

    def isfile(self, path: str) -> bool:
        return self._type_of(path) == "file"

    def isdir(self, path: str) -> bool:
        return self._type_of(path) == "directory"

    def walk(
        self,
        path: str,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: Any = None,
        **options: Any,
    ) -> Iterator[Any]:
        yield from super().walk(path, maxdepth, topdown, on_error or _raise_unless_absent, **options)

    def modified(self, path: str) -> datetime:
        """DuckDB keeps what it has read of a file for as long as this stays the same."""
        with _as_os_errors():
            round, inner = self._find(path, _MAX_AGE_OF_ABSENCE_SECONDS)
        files = round.index.files
        paths = [inner] if inner in files else files.below(inner)
        microseconds = max((microseconds_of(files[each]) for each in paths), default=0)
        return datetime.fromtimestamp(0, timezone.utc) + timedelta(microseconds=microseconds)

    def get_file(self, rpath: str, lpath: Any, **options: Any) -> None:
        """Older releases of fsspec do not make the file's folder."""
        if isinstance(lpath, str):
            os.makedirs(os.path.dirname(os.path.abspath(lpath)), exist_ok=True)
        super().get_file(rpath, lpath, **options)

    def ukey(self, path: str) -> str:
        return str(self.info(path).get("sha256") or super().ukey(path))

    def invalidate_cache(self, path: str | None = None) -> None:
        """Have the next call ask the Hub about this round, or about any."""
        (name, _), rounds = _split(self._strip_protocol(path or "")), _link(self._options).rounds
        for each in [name] if name else list(rounds):
            rounds.pop(each, None)

    def _open(self, path: str, mode: str = "rb", **options: Any) -> "RoundFile":
        if mode != "rb":
            self._refuse_to_write()
        with _as_os_errors():
            round, inner = self._find(path, 0)
            if inner not in round.index.files:
                message = f"{one_line(path)} is a folder. Name one of its files, or use `uploader.fetch_dir`."
                raise IsADirectoryError(errno.EISDIR, message)
            entry = round.file(inner, warns=not self._accepts_unfinished)
            ranges = Ranges(lambda: _link(self._options).reader(), round, entry)
        return RoundFile(self, _info(round, inner, round.index.files.get(inner)), ranges, **options)

    def _find(self, path: str, max_age_of_absence: float) -> tuple[OpenRound, str]:
        """The round, and the path of a file or folder that it has."""
        name, inner = _split(self._strip_protocol(path))
        if not name:
            raise usage_error("name one round, as in uploader://ROUND/path. `uploader status` lists them.")
        link = _link(self._options)
        known, _ = link.rounds.get(name, (None, 0.0))
        round = link.round(name, self._max_age)
        if not _has(round, inner) and round is known:
            round = link.round(name, max_age_of_absence)
        if not _has(round, inner):
            raise round.absence(inner)
        return round, inner

    def _type_of(self, path: str) -> str | None:
        try:
            return str(self.info(path)["type"])
        except FileNotFoundError:
            return None

    def _refuse_to_write(self, *arguments: Any, **options: Any) -> NoReturn:
        raise PermissionError(errno.EROFS, "uploader:// is read-only. Files get there by `uploader apply`.")

    # fsspec's own `mkdir` and `rmdir` would report success.
    mkdir = makedirs = rmdir = rm = rm_file = cp_file = mv = touch = pipe_file = put_file = _refuse_to_write


class RoundFile(AbstractBufferedFile):  # type: ignore[misc]
    """One version of a file, whatever happens to the round meanwhile. `Ranges` does its buffering."""

    def __init__(self, fs: RoundFileSystem, info: Info, ranges: Ranges, **options: Any) -> None:
        self._ranges = ranges
        defaults = {"block_size": _LINE_BYTES, "cache_type": "none"}
        given = {name: value for name, value in options.items() if value is not None}
        super().__init__(fs, info["name"], "rb", **(defaults | given | {"size": info["size"]}))
        self.details = info

    def _fetch_range(self, start: int, end: int) -> bytes:
        with _as_os_errors():
            return self._ranges.read(start, end)

    def close(self) -> None:
        self._ranges.close()
        super().close()

    def __reduce__(self) -> tuple[object, ...]:
        return _reopen, (self.fs, self.path, self.details["sha256"], self.tell())


def _reopen(fs: RoundFileSystem, path: str, sha256: str, position: int) -> RoundFile:
    """To go on from a position makes sense only in the same bytes."""
    if fs.ukey(path) != sha256:
        fs.invalidate_cache(path)
    file: RoundFile = fs.open(path)
    if file.details["sha256"] != sha256:
        file.close()
        raise OSError(errno.ESTALE, f"{one_line(path)} has changed since it was opened. Open it anew.")
    file.seek(position)
    return file


def _split(path: str) -> tuple[str, str]:
    """What names the round, and the path in it. That is a name, an address or a resolved manifest."""
    if resolved := _RESOLVED.search(path):
        name = path[: resolved.end()].rstrip("/")
        if os.path.isfile(name):
            return name, path[resolved.end() :]
    segments = path.lstrip("/").split("/")
    length = (
        _SEGMENTS_OF_AN_ADDRESS if segments[0] in _FOLDERS_OF_TYPES and not _is_a_round(segments[0]) else 1
    )
    return "/".join(segments[:length]), "/".join(segments[length:])


def _is_a_round(name: str) -> bool:
    """One may be called `models`."""
    return _has_a_manifest(name, tuple(search_folders()))


@cache
def _has_a_manifest(name: str, folders: tuple[str, ...]) -> bool:
    try:
        return load_round(name).round_template == name
    except UploaderError:
        return False


def _manifest_of(name: str, params: Params) -> Manifest:
    if _RESOLVED.search(name) and os.path.isfile(name):
        return load_readable(name)
    return load_readable(f"hf://{name}") if "/" in name else load_round(name, params)


def _has(round: OpenRound, path: str) -> bool:
    return not path or path in round.index.files or round.index.has_folder(path)


def _info(round: OpenRound, path: str, entry: Entry | None) -> Info:
    name = join(round.name, path).rstrip("/")
    if entry is None:
        return {"name": name, "size": 0, "type": "directory"}
    # By the ETag, `datasets` knows when its own cache is out of date.
    return {"name": name, "size": entry.size, "type": "file", "sha256": entry.sha256, "ETag": entry.sha256}


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
