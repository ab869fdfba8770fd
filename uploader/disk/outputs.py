"""A round's files on this machine: the entry point to this package.

`Outputs` walks the root, or takes a listing of it, and sorts what it finds by the manifest's rules. After
the upload it walks once more, to show that nothing has changed.
"""

import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TypeVar

from uploader.disk.classify import ClassifiedTree, resolve
from uploader.disk.contents import look_into
from uploader.disk.digest import FileChanged, read_range
from uploader.disk.hasher import Hasher, changed, unreadable
from uploader.disk.layout import layout_problems
from uploader.disk.open_files import OpenFiles
from uploader.disk.own_output import OwnOutput
from uploader.disk.resolved_file import original_name, own_prefixes
from uploader.disk.roots import Roots, real_path
from uploader.disk.stamps import changed_at_ns
from uploader.disk.state import state_folder
from uploader.disk.suggestion import near_misses
from uploader.disk.walk import DiskFile, Tree, WalkRules, walk
from uploader.errors import UploaderError
from uploader.filetypes import SAMPLE_BYTES, has_binary_name, is_binary
from uploader.index.cache import Cache
from uploader.index.files import Files
from uploader.manifest.globs import literal
from uploader.manifest.model import Ignore, Manifest
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.paths import ancestors, folder_of, from_os, join, name_of, to_os
from uploader.problems import ExitCode, Problem
from uploader.watchdog import DEFAULT_STALL_TIMEOUT, Watchdog

R = TypeVar("R")

PARTIAL_DOWNLOADS = ".uploader-partial"
IDENTITY_FOLDER = ".uploader"
_DOES_NOT_EXIST = "does not exist"
_DELETED_BUT_OPEN = re.compile(r"\.nfs[0-9a-f]{24}|\.fuse_hidden[0-9a-f]{16}")


class Outputs:
    """The root as one manifest sees it. `root` is None only for a listing whose root is not known.

    It remembers nothing of what lies under the root, so it serves any number of passes.
    """

    def __init__(
        self,
        manifest: Manifest,
        root: Path | Roots | None,
        scope: Scope,
        resolved: Path | None,
        sandbox: Path | None = None,
        stall_timeout: float = DEFAULT_STALL_TIMEOUT,
    ) -> None:
        self.scope = scope
        # Files that are none of the round's business for as long as they stay just as they are.
        self.set_apart: dict[str, DiskFile] = {}
        self.watchdog = Watchdog(stall_timeout)
        self._as_given = Roots.of(root or Path("/"))
        self.roots = self._look(self._as_given.resolved)
        in_raw_completions = [
            name
            for name, real in self.roots.folders.items()
            if "raw_completions" in f"{self._as_given.folders[name]}/{real}".split("/")
        ]
        self.rules = Rules(manifest, roots_in_raw_completions=in_raw_completions)
        self._manifests = self._look(lambda: self._paths_of(manifest.sources))
        self.is_own = self._look(lambda: self._own_files(manifest, resolved, sandbox))

    def local_path(self, path: str) -> str:
        """Where a file of the round is on this machine. `os` wants it through `paths.to_os`."""
        return self.roots.local_path(path)

    def is_manifest(self, path: str) -> bool:
        """Whether a file is the manifest, or one that it extends."""
        return path in self._manifests

    def is_absent(self, path: str) -> bool:
        """True only if the file system says that nothing is there, in a folder that could be looked into."""
        return self._look(lambda: self._is_absent(path))

    def names_in(self, folder: str) -> set[str] | None:
        """What a folder of the round holds, whatever the scope. None if it cannot be looked into."""

        def look() -> set[str] | None:
            try:
                return set(map(from_os, os.listdir(to_os(self.local_path(folder)))))
            except (FileNotFoundError, NotADirectoryError):
                return set()
            except (OSError, ValueError):
                return None

        return self._look(look)

    def absent_root(self) -> Problem | None:
        """The first root that has to be there and is not. Raises where that cannot be told."""
        return next((problem for problem in self._look(self._absences) if not problem.is_warning), None)

    def of_disk(self, watchdog: Watchdog, cache: Cache | None = None) -> ClassifiedTree:
        tree = self._walk(watchdog)
        disk = self._checked(watchdog.run("files were sampled", lambda: self._resolve(tree, watchdog)))
        disk.problems += [problem for problem in self._look(self._absences) if problem.is_warning]
        declared, memory = disk.declared.by_path, cache or Cache.forgetful()
        disk.contents = watchdog.run(
            "checkpoints were looked into", lambda: look_into(tree, declared, self.roots, memory, watchdog)
        )
        return disk

    def of_listing(self, tree: Tree) -> ClassifiedTree:
        files = [file for file in tree.files if not any(map(self.is_own, (file.path, *ancestors(file.path))))]
        disk = self._checked(resolve(self.rules, Tree(Files(files)), self.scope, has_binary_name))
        listed = {file.path.partition("/")[0] for file in tree.files}
        for name in self.rules.manifest.root_names:
            if listed and name not in listed:
                message = f"the listing names no file of the root `{name}`, so nothing of it is judged."
                disk.problems.append(Problem("absent-root", message, ExitCode.OK))
        return disk

    def is_binary(self, path: str) -> bool:
        try:
            sample = read_range(self.local_path(path), 0, SAMPLE_BYTES)
        except (OSError, FileChanged):
            return False  # It may be text, so it is not given up: it is named as unreadable or undeclared.
        return is_binary(sample) if sample else has_binary_name(path)

    def changes_since(self, before: ClassifiedTree, hasher: Hasher, watchdog: Watchdog) -> list[Problem]:
        """Walk the scope once more, and name what is not as it was."""
        tree = self._walk(watchdog)
        changes = watchdog.run(
            "the last walk ran", lambda: list(self._changes(before, tree, hasher, watchdog))
        )
        hasher.forget(problem.path for problem in changes if problem.path)
        named = {problem.path for problem in changes}
        message = "was not read, so nothing shows that git's remote holds it."
        return changes + [
            Problem("not-pushed", message, ExitCode.DISK, file.path)
            for file, _ in before.in_git
            if not hasher.sha256_of(file.path) and file.path not in named
        ]

    def being_written(self, within_seconds: float) -> set[str]:
        """The files that are open for writing or have changed that recently, unless ignored or our log."""
        disk = self._look(lambda: self._resolve(self._walk(self.watchdog), self.watchdog))
        files = Files(
            chain((item.file for item in disk.declared), disk.undeclared, (file for file, _ in disk.in_git))
        )
        since = time.time_ns() - int(within_seconds * 1e9)
        open_now = self._look(lambda: OpenFiles.look(self.watchdog.step).among(files, self.roots))
        own_logs = set(map(self.roots.path_of, self._look(OwnOutput.look).feeds))
        recent = (file.path for file in files if changed_at_ns(file.stamp) > since)
        return {path for path in (*open_now, *recent) if path not in own_logs}

    def link_targets(self, watchdog: Watchdog) -> set[str]:
        """The files that declared links anywhere under the root stand for."""
        linked = (file for file in self._walk(watchdog, whole=True).files if file.real)
        return {
            f.real for f in linked if not isinstance(self.rules.rule_on(f.path, self.is_binary).rule, Ignore)
        }

    def _resolve(self, tree: Tree, watchdog: Watchdog) -> ClassifiedTree:
        return resolve(self.rules, tree, self.scope, self.is_binary, watchdog.step)

    def _changes(
        self,
        before: ClassifiedTree,
        now: Tree,
        hasher: Hasher,
        watchdog: Watchdog,
    ) -> Iterator[Problem]:
        accounted = {file.path for file in before.undeclared} | {oddity.path for oddity in before.oddities}
        others = Tree(oddities=[oddity for oddity in now.oddities if oddity.path not in accounted])
        discarded = {file.path for file, _ in before.discarded}
        open_paths = hasher.open_among(now.files)
        in_git = {file.path: file for file, _ in before.in_git}
        for file in now.files:
            watchdog.step()
            item = before.declared.by_path.get(file.path)
            if earlier := item.file if item else in_git.pop(file.path, None):
                try:
                    if hasher.has_changed(earlier, file, open_paths):
                        yield changed(file.path)
                except (OSError, FileChanged) as error:
                    yield unreadable(file.path, error)
            elif file.path not in accounted:
                others.files.by_path[file.path] = file
        unseen = [*before.declared.by_path.lacking_in(now.files.by_path), *in_git]
        yield from (changed(path, "vanished") for path in sorted(unseen))
        new = self._resolve(others, watchdog)
        appeared = new.judged_paths.without(file.path for file, _ in new.discarded)
        yield from (changed(path, "changed" if path in discarded else "appeared") for path in appeared)

    def _walk(self, watchdog: Watchdog, *, whole: bool = False) -> Tree:
        only = self.scope.only
        rules = WalkRules(
            enters=only.may_match_below if only and not whole else lambda folder: True,
            ignores_link=lambda path: bool(
                self.rules.ignoring(path, may_be_folder=not os.path.isfile(to_os(self.local_path(path))))
            ),
            may_leave_root=self.rules.may_leave_root,
            is_own=self.is_own,
            on_entry=watchdog.step,
        )
        self._look(self._require_same_roots)
        tree = watchdog.run("the root was listed", lambda: walk(self.roots, rules))
        apart = [
            file.path
            for file in tree.files.among(self.set_apart)
            if self.set_apart[file.path].stamp == file.stamp
        ]
        tree.files = tree.files.without(apart)
        tree.oddities = [o for o in tree.oddities if not (o.kind == "root" and self._may_lack(o.path))]
        return tree

    def _may_lack(self, name: str) -> bool:
        """Whether one of several roots need not be on this machine."""
        if not name or name not in self.roots.folders:
            return False
        only, manifest = self.scope.only, self.rules.manifest
        chosen = [artifact for artifact in manifest.artifacts if artifact.name in self.scope.artifacts]
        return (
            self.scope.partial
            or (bool(only) and not only.may_match_below(name))
            or (bool(chosen) and not any(artifact.files.may_match_below(name) for artifact in chosen))
        )

    def _absences(self) -> list[Problem]:
        """A warning for each root that may be absent. With none of them here, there is nothing to judge."""
        causes = {name: _absence(folder) for name, folder in self.roots.folders.items()}
        problems = []
        for name, cause in causes.items():
            folder, the_root = self.roots.folders[name], f"the root `{name}`" if name else "the root"
            if cause == _DOES_NOT_EXIST and self._may_lack(name) and not all(causes.values()):
                message = f"{the_root} {cause}, so nothing of it is judged here."
                problems.append(Problem("absent-root", message, ExitCode.OK, folder))
            elif cause:
                message = f"{the_root} {cause}. Correct --root, or `root` in the manifest."
                if cause == _DOES_NOT_EXIST and not all(causes.values()):
                    message += " If other machines or later phases hold it, pass --partial."
                problems.append(Problem("root", message, ExitCode.DISK, folder))
        return problems

    def _require_same_roots(self) -> None:
        if self._as_given.resolved() != self.roots.resolved():
            message = "the root is a link that has come to lead elsewhere. Run the same command again."
            raise UploaderError.of(Problem("root", message, ExitCode.DISK, str(self._as_given)))

    def _look(self, work: Callable[[], R]) -> R:
        return self.watchdog.run("the root was looked at", work)

    def _is_absent(self, path: str) -> bool:
        try:
            root, below = self.roots.split(path)
        except FileNotFoundError:
            return False  # No root has its name, so there is nowhere to look.
        local = to_os(root)
        # Level by level: a root that is not there, or a link that leads nowhere, may be a lost mount.
        for name in below.split("/"):
            try:
                if not stat.S_ISDIR(os.stat(local).st_mode):
                    return local != to_os(root)
            except (OSError, ValueError):
                return False
            local = os.path.join(local, to_os(name))
            try:
                os.lstat(local)
            except (OSError, ValueError) as error:
                return isinstance(error, FileNotFoundError)
        return False

    def _checked(self, disk: ClassifiedTree) -> ClassifiedTree:
        disk.problems += layout_problems(self.rules.manifest, disk.declared, self.rules)
        if not self.scope.is_narrow:
            disk.problems += near_misses(self.rules.manifest, disk)
        return disk

    def _paths_of(self, files: Iterable[Path]) -> set[str]:
        """What the round calls those of the files that lie under a root."""
        paths = (self.roots.path_of(from_os(os.path.realpath(file))) for file in files)
        return {path for path in paths if path}

    def _own_files(
        self, manifest: Manifest, resolved: Path | None, sandbox: Path | None
    ) -> Callable[[str], bool]:
        # A manifest is uploaded only where an artifact names it outright.
        named = {literal(glob) for artifact in manifest.artifacts for glob in artifact.files.patterns}
        paths = {path for path in self._manifests if path not in named}
        paths |= {join(name, PARTIAL_DOWNLOADS) for name in self.roots.folders}
        paths |= self._paths_of(filter(None, (state_folder(self.roots), sandbox)))
        resolved_paths = self._paths_of(filter(None, (resolved, manifest.path and manifest.resolved_path)))
        prefixes = tuple(
            join(folder_of(path), prefix) for path in resolved_paths for prefix in own_prefixes(name_of(path))
        )
        paths |= resolved_paths
        home = self.roots.path_of(real_path(from_os(str(manifest.folder))))

        def is_own(path: str) -> bool:
            # The root of another round may lie below this one.
            is_identity = path.endswith(IDENTITY_FOLDER) and name_of(path) == IDENTITY_FOLDER
            return is_identity or path in paths or path.startswith(prefixes) or _is_deleted_but_open(path)

        if home is None or not manifest.parameters:
            return is_own

        def is_of_another_round(path: str) -> bool:
            """Jobs that differ by a parameter leave their resolved manifests side by side."""
            return folder_of(path) == home and manifest.is_resolved_name(original_name(name_of(path)))

        return lambda path: is_own(path) or is_of_another_round(path)


def _is_deleted_but_open(path: str) -> bool:
    """NFS and FUSE show a deleted file under such a name until its last reader, which may be us, is done."""
    return (".nfs" in path or ".fuse_hidden" in path) and bool(_DELETED_BUT_OPEN.fullmatch(name_of(path)))


def _absence(root: str) -> str:
    """Why a root is not there, or ""."""
    try:
        return "" if stat.S_ISDIR(os.stat(to_os(root)).st_mode) else "is not a folder"
    except (FileNotFoundError, NotADirectoryError):
        return _DOES_NOT_EXIST
    except OSError as error:
        message = f"the root cannot be looked at ({error.strerror}). Make it readable, or correct its path."
        raise UploaderError.of(Problem("root", message, ExitCode.DISK, root)) from error
