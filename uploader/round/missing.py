"""Names what a manifest promises and a round does not hold."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import chain, islice
from operator import itemgetter

from uploader.disk.classify import ClassifiedTree
from uploader.formats.record import Entry
from uploader.index.table import MOST_ROWS_IN_A_PAGE, Table
from uploader.lists import chunks, range_starting_with
from uploader.manifest.globs import GlobSet, escape, expand_braces, literal
from uploader.manifest.model import Artifact, Each
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.paths import folder_of, with_ancestors
from uploader.problems import ExitCode, Position, Problem
from uploader.round.series import absent_parts
from uploader.text import counted

_FEW_PATHS = 20
_WILD = re.compile(r"[*?\[\]\\]")
_FIX = "Produce it, correct the manifest, or use --partial if another machine holds it."


def missing_problems(
    rules: Rules,
    scope: Scope,
    disk: ClassifiedTree,
    elsewhere: Table[Entry] | None = None,
    is_retired: Callable[[str], bool] = lambda folder: False,
) -> list[Problem]:
    """Judge the disk together with the recorded files that are not on it, each under today's artifact.

    A narrow scope gets only warnings, for the folders that lie wholly in it.
    """
    artifacts = rules.manifest.artifacts
    judged = [artifact for artifact in artifacts if scope.must_be_whole(artifact.name)]
    sampled = [a for a in artifacts if scope.is_narrow and a.each and a.name in (scope.artifacts or [a.name])]
    if not judged and not sampled:
        return []
    here, absent = disk.of_artifacts(), elsewhere or Table()
    declared = _Paths(lambda: chain(here.by_path, absent))
    counts = _counts(
        judged, chain((item.artifact.name for item in here), (e.artifact for e in absent.values()))
    )

    def paths_of(artifact: Artifact) -> Iterator[str]:
        yield from (item.path for item in here if item.artifact is artifact)
        yield from (path for path, entry in absent.items() if entry.artifact == artifact.name)

    given_up = [file.path for file, _ in (*disk.discarded, *disk.ignored)]
    problems: list[Problem] = []

    def folders_of(artifact: Artifact, each: Each) -> list[str]:
        return [
            folder for folder in _folders(rules, artifact, each, declared, disk) if not is_retired(folder)
        ]

    for artifact, each in [(a, each) for a in sampled for each in a.each]:
        folders = [
            folder for folder in folders_of(artifact, each) if not scope.only or scope.only.covers(folder)
        ]
        for problem in _each(artifact, replace(each, count=None), declared, folders):
            taker = rules.declaring(problem.path or "") or artifact
            if scope.has(problem.path or "", taker.name):
                problems.append(replace(problem, exit_code=ExitCode.OK))
    for artifact in judged:
        own, number = _Paths(partial(paths_of, artifact)), counts[artifact.name]
        problems += _expected(artifact, own)
        for each in artifact.each:
            problems += _each(artifact, each, declared, folders_of(artifact, each))
        problems += _swallowed(artifact, declared, given_up)
        if not artifact.count.holds(number):
            message = f"has {counted(number, 'file')}, but its `count` is {artifact.count}."
            fix = _FIX if number < artifact.count.min else "Correct the count or the globs."
            problems.append(_missing(artifact, f"{message} {fix}", None, artifact.position))
    last = artifacts[-1]
    takes_the_rest = len(judged) > 1 and last in judged and last.files.patterns == ("**",)
    if takes_the_rest and not (problems or disk.is_unseen or absent or any(disk.judged_paths)):
        message = "takes whatever the job writes, and the round has no file at all. Correct `root`."
        problems.append(_missing(last, message, None, last.position))
    for folder, path in absent_parts(rules, declared.paths, disk.contents.parts).items():
        owner = rules.declaring(path)
        if owner and owner in judged and not is_retired(folder):
            message = f"has only some of the files that these weights lie in. {_FIX}"
            problems.append(_missing(owner, message, path, owner.position))
    return problems


def _counts(artifacts: list[Artifact], names: Iterable[str]) -> Counter[str]:
    """How often each is named. Counting ends once no more files could change what their `count` says."""
    counts: Counter[str] = Counter()
    for batch in chunks(names, MOST_ROWS_IN_A_PAGE):
        counts.update(batch)
        if all(each.count.max is None and counts[each.name] >= each.count.min for each in artifacts):
            break
    return counts


def lacking(artifacts: list[Artifact], folder: str, paths: list[str]) -> list[str]:
    """What `each.has` asks of a folder that holds these paths, and does not find."""
    if not artifacts:
        return []
    held, below = _Paths(lambda: paths), with_ancestors({folder, *map(folder_of, paths)})
    within = [other for other in below if f"{other}/".startswith(f"{folder}/")]
    absent: list[str] = []
    for artifact in artifacts:
        for each in artifact.each:
            if folders := list(filter(_globs(each.dir).matches, within)):
                problems = _each(artifact, replace(each, count=None), held, folders)
                absent += [problem.path or "" for problem in problems]
    return absent


@lru_cache(maxsize=4096)
def _globs(glob: str) -> GlobSet:
    return GlobSet([glob])


class _Paths:
    """Answers whether a brace-free glob matches any path, looking only at those that could."""

    def __init__(self, paths: Callable[[], Iterable[str]]) -> None:
        self._paths = paths

    @property
    def paths(self) -> Iterable[str]:
        return self._paths()

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self.paths)

    @cached_property
    def _reversed(self) -> list[str]:
        return sorted(path[::-1] for path in self.paths)

    @cached_property
    def _by_name(self) -> tuple[list[str], list[str]]:
        """Every name along every path, in order, and the path that each is from."""
        pairs = sorted((f"{name}/", path) for path in self.paths for name in path.split("/"))
        return [name for name, _ in pairs], [path for _, path in pairs]

    def match(self, glob: str) -> bool:
        if (exact := literal(glob)) is not None:
            first = bisect_left(self._sorted, exact)
            return self._sorted[first : first + 1] == [exact]
        matches, tried = GlobSet([glob]).matches, []
        # An index is built only where the ones before it have not told.
        for number, candidates in self._candidates(glob + "**" * glob.endswith("/")):
            if any(map(matches, islice(candidates, _FEW_PATHS))):
                return True
            if number <= _FEW_PATHS:
                return False
            tried.append((number, candidates))
        _, fewest = min(tried, key=itemgetter(0))
        return any(map(matches, fewest))

    def _candidates(self, glob: str) -> Iterator[tuple[int, Iterator[str]]]:
        """Counted sets of paths, each with every match: by the glob's fixed start, end, and inner names."""
        start, *_, end = _WILD.split(glob)
        ahead = range_starting_with(self._sorted, start)
        yield len(ahead), map(self._sorted.__getitem__, ahead)
        behind = range_starting_with(self._reversed, end.lstrip("/")[::-1])
        yield len(behind), (self._reversed[index][::-1] for index in behind)
        # Behind a bracket or an escape, a slash may not be what it seems.
        for name in re.findall(r"(?<=/)[^*?/]+/?", re.split(r"[\[\\]", glob)[0]):
            names, paths = self._by_name
            within = range_starting_with(names, name)
            yield len(within), map(paths.__getitem__, within)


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
                message = (
                    f"needs this in every folder that matches {each.dir}. {_FIX} "
                    "To give the folder up, delete it here and take it off the Hub with `uploader remove`."
                )
                yield _missing(artifact, message, f"{folder}/{name}", each.position)
    if each.count and not each.count.holds(len(folders)):
        message = f"needs {each.count} of these folders, and finds {len(folders):,}. {_FIX}"
        yield _missing(artifact, message, each.dir, each.position)


def _swallowed(artifact: Artifact, declared: _Paths, given_up: list[str]) -> Iterator[Problem]:
    """One that needs no file promises none."""
    taken = [path for path in given_up if artifact.matches(path)]
    if not taken or not artifact.count.min:
        return
    for glob in artifact.files.patterns:
        matches = GlobSet([glob]).matches
        if any(map(matches, taken)) and not any(map(matches, declared.paths)):
            message = (
                "gets nothing from this glob: `discard` or `ignore` took all that it matches. "
                "Narrow that rule, or name it in the artifact's `overrides`."
            )
            yield _missing(artifact, message, glob, artifact.position)
