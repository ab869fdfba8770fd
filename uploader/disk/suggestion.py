"""Writes the artifact that would declare a set of undeclared files. It never proposes giving one up."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from uploader.disk.classify import ClassifiedTree
from uploader.manifest.conventions import is_of_one_run, marks_a_model
from uploader.manifest.globs import GlobError, GlobSet, escape
from uploader.manifest.model import Chain, Manifest, Rule
from uploader.paths import ancestors, folder_of, join, name_of
from uploader.problems import ExitCode, Problem
from uploader.text import yaml_string

_MOST_GLOBS = 12
_DEEPEST_WILDCARD = 4
_SAMPLED_FILES = 2_000


def suggested_rule(manifest: Manifest, disk: ClassifiedTree) -> str | None:
    """YAML to paste at the end of `artifacts`, indented like the artifacts that are there."""
    paths = [file.path for file in disk.undeclared]
    if not paths:
        return None
    lines = [f"- name: {yaml_string(_fresh_name(manifest, paths))}", "  files:"]
    lines += [f"    - {yaml_string(glob)}" for glob in _globs(paths)]
    if len(manifest.chains) > 1:
        lines.append(f"  repo: {yaml_string(_chain_for(manifest, disk, paths).key)}")
    indent = " " * max(manifest.artifacts[-1].position.column - 3, 0) if manifest.artifacts else "  "
    return "\n".join(indent + line for line in lines)


def _globs(paths: list[str]) -> list[str]:
    suffixes: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        suffixes[_for_any_run(folder_of(path))].add(_of_its_kind(name_of(path)))
    globs = sorted(join(folder, name) for folder, names in suffixes.items() for name in names)
    # Cells and phases are the outer folders; the inner ones and the extensions say what a file is.
    for depth in range(1, _DEEPEST_WILDCARD + 1):
        if len(globs) > _MOST_GLOBS:
            globs = sorted({_with_wildcards(glob, depth) for glob in globs})
    if len(globs) > _MOST_GLOBS:
        globs = sorted({f"**/{name}" for names in suffixes.values() for name in names})
    return globs if len(globs) <= _MOST_GLOBS else ["**"]


def _for_any_run(path: str) -> str:
    names = zip(path.split("/"), escape(path).split("/"), strict=True)
    return "/".join("*" if is_of_one_run(name) else escaped for name, escaped in names)


def _of_its_kind(name: str) -> str:
    if ".tfevents." in name:
        return "*.tfevents.*"
    suffix = os.path.splitext(name)[1]
    return "*" + escape(suffix) if suffix and not is_of_one_run(suffix) else _for_any_run(name)


def _with_wildcards(glob: str, depth: int) -> str:
    *folders, name = glob.split("/")
    return "/".join([*("*" for _ in folders[:depth]), *folders[depth:], name])


def near_misses(
    manifest: Manifest, disk: ClassifiedTree, *, among_declared: bool = False
) -> Iterator[Problem]:
    """Globs that match nothing, but would as .gitignore reads them: at any depth, or as a folder."""
    if among_declared:
        sample = list({folder_of(item.file.path): item.file.path for item in disk.declared}.values())
        rules: tuple[Rule, ...] = (*manifest.discards, *manifest.ignores, *manifest.in_git)
    else:
        sample = [file.path for file in disk.undeclared]
        rules = (*manifest.discards, *manifest.ignores, *manifest.in_git, *manifest.artifacts)
    if not sample:
        return
    for rule in rules:
        for glob in rule.files.patterns:
            better = _as_gitignore_reads_it(glob, sample[:_SAMPLED_FILES])
            if better and not _matches_anything(glob, disk):
                message = f"`{glob}` matches nothing, since globs start at the root; did you mean `{better}`?"
                yield Problem("near-miss", message, ExitCode.OK, position=rule.position)


def _as_gitignore_reads_it(glob: str, paths: list[str]) -> str | None:
    readings = [f"**/{glob}"]
    if "*" not in name_of(glob) and not glob.endswith("/"):
        readings = [f"{glob}/", f"**/{glob}", f"**/{glob}/"]
    for other in readings:
        with suppress(GlobError):  # With the root's name, it may be too long for a glob.
            if any(map(GlobSet([other]).matches, paths)):
                return other
    return None


def _matches_anything(glob: str, disk: ClassifiedTree) -> bool:
    paths = itertools.chain(disk.judged_paths, (file.path for file, _ in disk.ignored))
    return any(map(GlobSet([glob]).matches, paths))


def _fresh_name(manifest: Manifest, paths: list[str]) -> str:
    shared = os.path.commonpath([folder_of(path) for path in paths])
    name = re.sub(r"[^A-Za-z0-9]+", "_", name_of(shared)).strip("_")[:40]
    name = name if name and not is_of_one_run(name) else "other"
    taken = {
        rule.name for rule in (*manifest.artifacts, *manifest.discards, *manifest.ignores, *manifest.in_git)
    }
    while name in taken:
        name += "_more"
    return name


def _chain_for(manifest: Manifest, disk: ClassifiedTree, paths: list[str]) -> Chain:
    models = [chain for chain in manifest.chains if chain.type == "model"]
    if models and any(map(marks_a_model, paths)):
        return min(models, key=lambda chain: chain.repos[0].private is False)
    return _nearest_chain(manifest, disk, paths[0])


def _nearest_chain(manifest: Manifest, disk: ClassifiedTree, path: str) -> Chain:
    """Where the file's closest neighbours go; with none, a dataset repo, and a private one first."""
    neighbours = {folder_of(item.path): item.artifact.chain for item in disk.declared}
    for folder in ancestors(path):
        for other, chain in neighbours.items():
            if other == folder or (chain.type == "dataset" and other.startswith(folder + "/")):
                return chain
    return min(manifest.chains, key=lambda chain: (chain.type != "dataset", chain.repos[0].private is False))
