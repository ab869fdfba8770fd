"""A round's files on this machine: the entry point to this package.

`Outputs` walks the root, or takes a listing of it, and sorts what it finds by the manifest's rules. After
the upload it walks once more, to show that nothing has changed.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from uploader.disk.cache import state_folder
from uploader.disk.classify import ClassifiedTree, resolve
from uploader.disk.digest import FileChanged, read_range
from uploader.disk.hasher import Hasher, changed, unreadable
from uploader.disk.layout import layout_problems
from uploader.disk.resolved_file import ResolvedFile
from uploader.disk.suggestion import near_misses
from uploader.disk.walk import Tree, WalkRules, walk
from uploader.disk.watchdog import Watchdog
from uploader.filetypes import SAMPLE_BYTES, has_binary_name, is_binary
from uploader.manifest.globs import literal
from uploader.manifest.model import Ignore, Manifest
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.paths import ancestors, folder_of, join
from uploader.problems import ExitCode, Problem

PARTIAL_DOWNLOADS = ".uploader-partial"


class Outputs:
    """The root as one manifest sees it. `root` is None only for a listing whose root is not known."""

    def __init__(
        self, manifest: Manifest, root: Path | None, scope: Scope, resolved: Path, sandbox: Path | None = None
    ) -> None:
        self.root = Path(os.path.realpath(root or "/"))
        spellings = (*root.parts, *self.root.parts) if root else ()
        self.rules = Rules(manifest, root_in_raw_completions="raw_completions" in spellings)
        self.scope = scope
        self.is_own = self._own_files(manifest, resolved, sandbox)

    def absent_root(self) -> Problem | None:
        if self.root.is_dir():
            return None
        cause = "is not a folder" if self.root.exists() else "does not exist"
        message = f"the root {cause}. Correct --root, or `root` in the manifest."
        return Problem("root", message, ExitCode.DISK, str(self.root))

    def of_disk(self, watchdog: Watchdog) -> ClassifiedTree:
        tree = self._walk(watchdog)
        return self._checked(watchdog.run("files were sampled", lambda: self._resolve(tree, watchdog)))

    def of_listing(self, tree: Tree) -> ClassifiedTree:
        files = [file for file in tree.files if not any(map(self.is_own, (file.path, *ancestors(file.path))))]
        return self._checked(resolve(self.rules, Tree(files), self.scope, has_binary_name))

    def is_binary(self, path: str) -> bool:
        try:
            sample = read_range(f"{self.root}/{path}", 0, SAMPLE_BYTES)
        except (OSError, FileChanged):
            return False  # It may be text, so it is not given up: it is named as unreadable or undeclared.
        return is_binary(sample) if sample else has_binary_name(path)

    def changes_since(self, before: ClassifiedTree, hasher: Hasher, watchdog: Watchdog) -> list[Problem]:
        """Walk the scope once more, and name what is not as it was."""
        tree = self._walk(watchdog)
        return watchdog.run("the last walk ran", lambda: list(self._changes(before, tree, hasher, watchdog)))

    def link_targets(self, watchdog: Watchdog) -> set[str]:
        """The files that declared links anywhere under the root stand for."""
        linked = (file for file in self._walk(watchdog, whole=True).files if file.real)
        return {
            f.real for f in linked if not isinstance(self.rules.rule_on(f.path, self.is_binary).rule, Ignore)
        }

    def _resolve(self, tree: Tree, watchdog: Watchdog) -> ClassifiedTree:
        return resolve(self.rules, tree, self.scope, self.is_binary, watchdog.step)

    def _changes(
        self, before: ClassifiedTree, now: Tree, hasher: Hasher, watchdog: Watchdog
    ) -> Iterator[Problem]:
        unseen = {item.file.path for item in before.declared}
        accounted = {file.path for file in before.undeclared} | {oddity.path for oddity in before.oddities}
        others = Tree(oddities=[oddity for oddity in now.oddities if oddity.path not in accounted])
        discarded = {file.path for file, _ in before.discarded}
        for file in now.files:
            watchdog.step()
            if file.path in unseen:
                unseen.remove(file.path)
                try:
                    if file.path in hasher.digests and not hasher.is_unchanged(file.path, file.stamp):
                        yield changed(file.path)
                except (OSError, FileChanged) as error:
                    yield unreadable(file.path, error)
            elif file.path not in accounted:
                others.files.append(file)
        yield from (changed(path, "vanished") for path in sorted(unseen))
        new = self._resolve(others, watchdog)
        appeared = sorted(new.judged_paths() - {file.path for file, _ in new.discarded})
        yield from (changed(path, "changed" if path in discarded else "appeared") for path in appeared)

    def _walk(self, watchdog: Watchdog, *, whole: bool = False) -> Tree:
        only = self.scope.only
        rules = WalkRules(
            enters=only.may_match_below if only and not whole else lambda folder: True,
            ignores_link=lambda path: bool(
                self.rules.ignoring(path, may_be_folder=not (self.root / path).is_file())
            ),
            may_leave_root=self.rules.may_leave_root,
            is_own=self.is_own,
            on_entry=watchdog.step,
        )
        return watchdog.run("the root was listed", lambda: walk(self.root, rules))

    def _checked(self, resolution: ClassifiedTree) -> ClassifiedTree:
        resolution.problems += layout_problems(self.rules.manifest, resolution.declared)
        if not self.scope.is_narrow:
            resolution.problems += near_misses(self.rules.manifest, resolution)
        return resolution

    def _relative(self, path: Path) -> str:
        return os.path.relpath(os.path.realpath(path), self.root)

    def _own_files(self, manifest: Manifest, resolved: Path, sandbox: Path | None) -> Callable[[str], bool]:
        files = [ResolvedFile(path, manifest.round, None) for path in (resolved, manifest.resolved_path)]
        # A manifest is uploaded only where an artifact names it outright.
        named = {literal(glob) for artifact in manifest.artifacts for glob in artifact.files.patterns}
        paths = {self._relative(source) for source in manifest.sources} - named
        paths |= {self._relative(file.path) for file in files}
        paths |= {PARTIAL_DOWNLOADS, self._relative(state_folder(self.root))}
        paths |= {self._relative(sandbox)} if sandbox else set()
        prefixes = tuple(
            join(folder_of(self._relative(f.path)), name) for f in files for name in f.own_prefixes()
        )
        return lambda path: path in paths or path.startswith(prefixes)
