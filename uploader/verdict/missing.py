"""Names what a manifest promises and a round does not hold."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import takewhile

from uploader.disk.classify import ClassifiedTree
from uploader.manifest.globs import GlobSet, escape, expand_braces, literal
from uploader.manifest.model import Artifact, Each
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.paths import folder_of, with_ancestors
from uploader.problems import ExitCode, Position, Problem
from uploader.text import counted

_FIX = "Produce it, correct the manifest, or use --partial if another machine holds it."


def missing_problems(
    rules: Rules, scope: Scope, disk: ClassifiedTree, elsewhere: Iterable[str] = ()
) -> list[Problem]:
    """Judge the disk together with the paths that are recorded as uploaded but are not on it."""
    judged = [artifact for artifact in rules.manifest.artifacts if scope.must_be_whole(artifact.name)]
    if not judged:
        return []
    held: dict[Artifact | None, list[str]] = defaultdict(list)
    for item in disk.declared:
        held[item.artifact].append(item.file.path)
    for path in elsewhere:
        held[rules.declaring(path)].append(path)
    declared = _Paths([path for artifact, paths in held.items() if artifact for path in paths])
    given_up = [file.path for file, _ in (*disk.discarded, *disk.ignored)]
    problems: list[Problem] = []
    for artifact in judged:
        own = _Paths(held[artifact])
        problems += _expected(artifact, own)
        for each in artifact.each:
            problems += _each(artifact, each, declared, _folders(rules, artifact, each, declared, disk))
        problems += _swallowed(artifact, declared, given_up)
        if not artifact.count.holds(len(own.paths)):
            message = f"has {counted(len(own.paths), 'file')}, but its `count` is {artifact.count}."
            fix = _FIX if len(own.paths) < artifact.count.min else "Correct the count or the globs."
            problems.append(_missing(artifact, f"{message} {fix}", None, artifact.position))
    return problems


class _Paths:
    """Answers whether a brace-free glob matches any path, looking only at those that could."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self.paths)

    def match(self, glob: str) -> bool:
        exact = literal(glob)
        start = exact if exact is not None else re.split(r"[*?\[\\]", glob, maxsplit=1)[0]
        first = bisect_left(self._sorted, start)
        if exact is not None:
            return self._sorted[first : first + 1] == [exact]
        following = (self._sorted[index] for index in range(first, len(self._sorted)))
        return any(map(GlobSet([glob]).matches, takewhile(lambda path: path.startswith(start), following)))


def _missing(artifact: Artifact, message: str, path: str | None, position: Position) -> Problem:
    return Problem("missing", f"artifact `{artifact.name}` {message}", ExitCode.DISK, path, position)


def _expected(artifact: Artifact, own: _Paths) -> Iterator[Problem]:
    for expected in artifact.expect:
        for glob in expand_braces(expected.glob):
            if not own.match(glob):
                yield _missing(
                    artifact, f"expects this, and has no such file. {_FIX}", glob, expected.position
                )


def _folders(
    rules: Rules, artifact: Artifact, each: Each, declared: _Paths, disk: ClassifiedTree
) -> list[str]:
    """Empty folders count too: that is how a cell looks when it crashed before it saved."""
    holding = with_ancestors({folder_of(path) for path in declared.paths})
    wanted = GlobSet([each.dir])
    return sorted(
        folder
        for folder in holding.union(disk.folders)
        if wanted.matches(folder)
        and not artifact.excepted.covers(folder)
        and (folder in holding or not rules.gives_up_folder(folder))
    )


def _each(artifact: Artifact, each: Each, declared: _Paths, folders: list[str]) -> Iterator[Problem]:
    names = [name for entry in each.has for name in expand_braces(entry)]
    for folder in folders:
        for name in names:
            if not declared.match(f"{escape(folder)}/{name}"):
                message = f"needs this in every folder that matches {each.dir}. {_FIX}"
                yield _missing(artifact, message, f"{folder}/{name}", each.position)
    if each.count and not each.count.holds(len(folders)):
        message = f"needs {each.count} of these folders, and finds {len(folders):,}. {_FIX}"
        yield _missing(artifact, message, each.dir, each.position)


def _swallowed(artifact: Artifact, declared: _Paths, given_up: list[str]) -> Iterator[Problem]:
    taken = [path for path in given_up if artifact.matches(path)]
    for glob in artifact.files.patterns if taken else ():
        matches = GlobSet([glob]).matches
        if any(map(matches, taken)) and not any(map(matches, declared.paths)):
            message = (
                "gets nothing from this glob: `discard` or `ignore` took all that it matches. "
                "Narrow that rule, or name it in the artifact's `overrides`."
            )
            yield _missing(artifact, message, glob, artifact.position)
