"""Turns the arguments of a command into the round's roots, scope and resolved manifest."""

import os
import stat
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from uploader.disk.outputs import Outputs
from uploader.disk.resolved_file import ResolvedFile
from uploader.disk.roots import Roots
from uploader.errors import UploaderError, usage_error
from uploader.manifest.model import Manifest, resolved_name
from uploader.manifest.variables import RootOverride, path_argument, resolve_roots
from uploader.paths import StrPath, from_os, to_os
from uploader.problems import ExitCode, Problem
from uploader.remote.session import HubOptions
from uploader.round.tree import is_among


def resolved_file_of(
    manifest: Manifest, override: StrPath | None, options: HubOptions, endpoint: str | None
) -> ResolvedFile:
    """`endpoint` is the Hub whose rows count; None takes those of any."""
    path = resolved_path(manifest, override, options.sandbox_folder)
    return ResolvedFile(path, manifest.round, endpoint, options.stall_timeout)


def take_literally(outputs: Outputs, recorded: Callable[[], Iterable[str]]) -> None:
    """Narrow each --only that names a path on the disk or in the records to that very path."""

    def exists(path: str) -> bool:
        is_on_disk = outputs.watchdog.run("a path was looked for", lambda: _is_on_disk(outputs, path))
        return is_on_disk or is_among(path, recorded())

    outputs.scope = outputs.scope.taking_literally(exists)


def _is_on_disk(outputs: Outputs, path: str) -> bool:
    root_name = "" if "" in outputs.roots.folders else path.partition("/")[0]
    return root_name in outputs.roots.folders and os.path.lexists(to_os(outputs.local_path(path)))


def folder_argument(flag: str, given: StrPath) -> Path:
    """A folder to write to, which need not exist yet."""
    path = path_argument(flag, given)
    if _mode_of(flag, path) not in (None, stat.S_IFDIR):
        raise usage_error(f"{flag} has to be a folder, which need not exist yet.")
    return path


def _mode_of(flag: str, path: Path) -> int | None:
    """What type of entry is at a path, if any."""
    try:
        return stat.S_IFMT(path.stat().st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        message = f"{flag} cannot be looked at ({error.strerror}). Make it readable, or name another place."
        raise UploaderError.of(Problem("unreadable", message, ExitCode.DISK, str(path))) from error


def root_of(manifest: Manifest, override: RootOverride) -> Roots:
    """The folders of the outputs, from the manifest and from what `--root` gave."""
    folders = resolve_roots(manifest, _by_name(manifest.root_names, override))
    return Roots({name: from_os(str(folder)) for name, folder in folders.items()})


def _by_name(names: Collection[str], override: RootOverride) -> Mapping[str, StrPath]:
    """With several roots, a plain folder holds each under its name, as `fetch` writes them."""
    if isinstance(override, Mapping):
        return override
    plain: dict[str, StrPath] = {}
    named: dict[str, StrPath] = {}
    for given in [override] if isinstance(override, str | os.PathLike) else override or ():
        name, equals, folder = os.fspath(given).partition("=")
        if not names:
            plain[""] = given
        elif equals and isinstance(given, str) and "/" not in name:
            named[from_os(name)] = folder
        else:
            # An empty one stays empty, to be refused.
            plain = {name: given and os.path.join(given, to_os(name)) for name in names}
    return plain | named


def root_if_known(manifest: Manifest, override: RootOverride) -> tuple[Roots | None, str]:
    """For a machine that may have only the manifest: the root, or why there is none."""
    try:
        return root_of(manifest, override), ""
    except UploaderError as error:
        if _by_name(manifest.root_names, override):
            raise
        return None, error.problems[0].message


def root_spellings(roots: Roots | None, override: RootOverride) -> dict[str, list[str]]:
    """The ways in which a listing may name each root."""
    if roots is None:
        return {}
    given = _by_name(list(filter(None, roots.folders)), override)
    spellings = {}
    for name, text in roots.folders.items():
        folder = to_os(text)
        ways = [folder, os.path.realpath(folder), os.fspath(given.get(name, folder))]
        with suppress(FileNotFoundError):  # The working folder was removed, so nothing is relative to it.
            ways.append(os.path.relpath(folder))
        spellings[name] = list(dict.fromkeys(map(from_os, ways)))
    return spellings


def resolved_path(manifest: Manifest, override: StrPath | None, sandbox: Path | None = None) -> Path | None:
    """None for a manifest that is a mapping, unless a place is given."""
    if override is None and not manifest.path:
        return None
    if override is None:
        return sandbox / resolved_name(manifest.round) if sandbox else manifest.resolved_path
    path = path_argument("--resolved", override)
    is_file = _mode_of("--resolved", path) in (None, stat.S_IFREG)
    if sandbox and not path.resolve().is_relative_to(sandbox.resolve()):
        raise usage_error(
            "a rehearsal keeps its resolved manifest in the sandbox. Drop --resolved, or point it there."
        )
    if not is_file or path.resolve() in map(Path.resolve, manifest.sources):
        raise usage_error(
            f"--resolved {path} is a manifest, a folder or a device. Give it a file of its own."
        )
    return path
