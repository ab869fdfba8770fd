"""Holds a tree against a manifest: every entry is declared, discarded, ignored or a problem."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from uploader import limits
from uploader.disk.contents import Contents
from uploader.disk.walk import LEAVES_ROOT, DiskFile, Oddity, Tree, Via
from uploader.filetypes import is_for_credentials
from uploader.index.files import Files
from uploader.index.pages import share
from uploader.index.table import Column, Table, table_of_paths
from uploader.manifest.globs import GlobSet, escape
from uploader.manifest.model import Artifact, Discard, Ignore, InGit
from uploader.manifest.rules import Rules, describe
from uploader.manifest.scope import Scope
from uploader.problems import ExitCode, Problem
from uploader.text import yaml_string

# Any of these stops `apply` before it sends a byte; other problems hold back only their file.
BLOCKING_KINDS = frozenset({"root", "undeclared", "missing", "collision", "too-wide", "too-many-links"})


share(Artifact)


class LocalFile(NamedTuple):
    """A file that an artifact takes. `target` is its path in the repo, before any pack or split."""

    file: DiskFile
    artifact: Artifact
    target: str

    @property
    def path(self) -> str:
        return self.file.path

    @property
    def may_pack(self) -> bool:
        return self.artifact.pack and self.file.size <= limits.PACK_MEMBER_BYTES

    @property
    def may_split(self) -> bool:
        return self.artifact.split and self.file.size > limits.SPLIT_ABOVE_BYTES


@dataclass
class ClassifiedTree:
    """The entries of a tree, by the rule that takes them. `is_unseen`: the disk could not be looked at."""

    is_unseen: bool = False
    declared: Files[LocalFile] = field(default_factory=Files)
    discarded: list[tuple[DiskFile, Discard]] = field(default_factory=list)
    ignored: list[tuple[DiskFile, Ignore]] = field(default_factory=list)
    # Declared files that a pass holds back before it starts, since their writer is not done with them.
    withheld: list[LocalFile] = field(default_factory=list)
    in_git: list[tuple[DiskFile, InGit]] = field(default_factory=list)
    undeclared: list[DiskFile] = field(default_factory=list)
    oddities: list[Oddity] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    contents: Contents = field(default_factory=Contents)

    @property
    def file_count(self) -> int:
        """The entries that are not ignored."""
        not_uploaded = len(self.discarded) + len(self.in_git) + len(self.withheld)
        return len(self.declared) + not_uploaded + len(self.undeclared) + len(self.oddities)

    def artifacts(self) -> Mapping[str, Artifact]:
        """That of each declared file that is not held back, by its path."""
        return artifacts_of(self.declared)

    def of_artifacts(self) -> Files[LocalFile]:
        """The declared files together with those that are held back."""
        return self.declared.plus(self.withheld)

    @cached_property
    def judged_paths(self) -> Table[None]:
        """The paths of the entries that are not ignored."""
        others = [item.path for item in self.withheld] + [file.path for file in self.undeclared]
        others += [oddity.path for oddity in self.oddities]
        others += [file.path for file, _ in (*self.discarded, *self.in_git)]
        return table_of_paths(chain(self.declared.by_path, sorted(others)))


def artifacts_of(items: Files[LocalFile]) -> Mapping[str, Artifact]:
    return Column(items.by_path, attrgetter("artifact"))


def resolve(
    rules: Rules,
    tree: Tree,
    scope: Scope,
    is_binary: Callable[[str], bool],
    on_file: Callable[[], None] = lambda: None,
) -> ClassifiedTree:
    found = ClassifiedTree(folders=tree.folders)
    found.declared.add(_sort_files(found, rules, tree, scope, is_binary, on_file))
    _sort_oddities(found, rules, tree, scope)
    return found


def _sort_files(
    found: ClassifiedTree,
    rules: Rules,
    tree: Tree,
    scope: Scope,
    is_binary: Callable[[str], bool],
    on_file: Callable[[], None],
) -> Iterator[LocalFile]:
    """Gives the declared files, and puts the others into `found`."""
    for file in tree.files:
        on_file()
        if not scope.has_path(file.path):
            continue
        rule, passed_over = rules.rule_on(file.path, is_binary)
        if isinstance(rule, Artifact):
            if not scope.artifacts or rule.name in scope.artifacts:
                item = LocalFile(file, rule, rule.path_in_repo(file.path))
                found.problems += _problems_of(rules, item)
                yield item
        elif scope.artifacts:
            continue
        elif isinstance(rule, Discard):
            found.discarded.append((file, rule))
        elif isinstance(rule, Ignore):
            found.ignored.append((file, rule))
        elif isinstance(rule, InGit):
            found.in_git.append((file, rule))
        else:
            found.undeclared.append(file)
            found.problems.append(_undeclared(rules, file, passed_over))


def _sort_oddities(found: ClassifiedTree, rules: Rules, tree: Tree, scope: Scope) -> None:
    for oddity in tree.oddities:
        if not _may_be_in_scope(oddity, rules, scope):
            continue
        if ignore := _ignoring(rules, oddity):
            found.ignored.append((DiskFile(oddity.path, 0), ignore))
        else:
            message = _with_way_to_ignore(rules, oddity)
            found.oddities.append(oddity._replace(message=message))
            found.problems.append(Problem(oddity.kind, message, ExitCode.DISK, oddity.path))


def _ignoring(rules: Rules, oddity: Oddity) -> Ignore | None:
    """A folder that cannot be listed is ignored only where all that it might hold would be."""
    path = oddity.path
    if path == "." or oddity.kind == "root":
        return None
    if oddity.kind != "unreadable" or not oddity.may_be_folder:
        return rules.ignoring(path, may_be_folder=oddity.may_be_folder)
    if _may_hide_results(rules, path):
        return None
    manifest = rules.manifest
    overridden = {name for a in manifest.artifacts if a.files.may_match_below(path) for name in a.overrides}
    for rule in manifest.ignores:
        is_whole = rule.files.covers(path) and not rule.excepted.may_match_below(path)
        if is_whole and rule.name not in overridden:
            return rule
    return None


def _may_hide_results(rules: Rules, folder: str) -> bool:
    """Whether `always_upload` points into a folder. Its built-in names alone may turn up anywhere."""
    manifest = rules.manifest
    if manifest.always_upload_exempt.covers(folder):
        return False
    return manifest.always_upload.may_match_below(folder) or rules.must_upload(f"{folder}/any.json")


def _with_way_to_ignore(rules: Rules, oddity: Oddity) -> str:
    if oddity.path == "." or oddity.kind == "root":
        return f"{oddity.message}."
    if oddity.kind != "unreadable" or not oddity.may_be_folder:
        return f"{oddity.message}, or {way_to_ignore(rules, oddity.path)}."
    glob = escape(oddity.path) + "/"
    exemption = _exemption(glob) if _may_hide_results(rules, oddity.path) else ""
    return f"{oddity.message}, or add {yaml_string(glob)} to `ignore`{exemption}."


def way_to_ignore(rules: Rules, path: str) -> str:
    """Advice that holds for an `always_upload` file too, which `ignore` alone cannot take."""
    return "add it to `ignore`" + (_exemption(escape(path)) if rules.must_upload(path) else "")


def _exemption(glob: str) -> str:
    return f" and exempt it by adding {yaml_string('!' + glob)} to `always_upload`"


def _undeclared(rules: Rules, file: DiskFile, passed_over: str) -> Problem:
    cause = f"no artifact takes this file; {passed_over}" if passed_over else "no rule takes this file"
    cause += ", whose name ends in a space" if file.path.endswith(" ") else ""
    fix = "Declare it under `artifacts`"
    if passed_over and rules.must_upload(file.path):
        fix += f", or {way_to_ignore(rules, file.path)}"
    return Problem("undeclared", f"{cause}. {fix}.", ExitCode.DISK, file.path)


def _problems_of(rules: Rules, item: LocalFile) -> Iterator[Problem]:
    path, artifact = item.file.path, item.artifact
    if artifact.captures and (misfit := artifact.misfit(path)):
        yield Problem("strip", misfit, ExitCode.DISK, path)
    if item.file.via is Via.OUTSIDE_LINK and not artifact.follow_symlinks:
        message = f"{LEAVES_ROOT}, or {way_to_ignore(rules, path)}."
        yield Problem("link", message, ExitCode.DISK, path)
    if (
        is_for_credentials(path) or is_for_credentials(item.file.real)
    ) and not artifact.allow_secrets.matches(path):
        message = (
            "a file of this name is for credentials, and is never sent unasked. "
            f"Add it to the artifact's `allow_secrets`, or {way_to_ignore(rules, path)}."
        )
        yield Problem("secret", message, ExitCode.DISK, path)
    if rival := rules.private_rival(artifact, path, item.file.real):
        message = (
            f"{describe(artifact)} sends it to {artifact.chain.repos[0].id}, which is not marked "
            f"`private: true`, while {describe(rival)} means it for the private {rival.chain.repos[0].id}. "
            "Put the private artifact first, or add an `except` to one of them."
        )
        yield Problem("visibility", message, ExitCode.HUB_REFUSES, path)


def _may_be_in_scope(oddity: Oddity, rules: Rules, scope: Scope) -> bool:
    def reaches(globs: GlobSet) -> bool:
        below = oddity.may_be_folder and (oddity.path == "." or globs.may_match_below(oddity.path))
        return below or globs.matches(oddity.path)

    chosen = (a for a in rules.manifest.artifacts if a.name in scope.artifacts)
    return (not scope.only or reaches(scope.only)) and (
        not scope.artifacts or any(reaches(a.files) for a in chosen)
    )
