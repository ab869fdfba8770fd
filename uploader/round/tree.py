"""A round as one tree: the files on this disk together with those that its records name.

Every rule about a round is judged here, on that union and by today's manifest, for all commands alike. The
artifact's name in a record is history, and decides nothing.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain

from uploader.disk.classify import ClassifiedTree, LocalFile
from uploader.disk.trainer_names import UNFINISHED_MARK
from uploader.formats.record import Entry
from uploader.index.ledger import Ledger
from uploader.index.rows import Resolved
from uploader.index.table import Table, table_of_paths
from uploader.index.versions import note_targets
from uploader.manifest.families import Families
from uploader.manifest.globs import GlobSet, escape
from uploader.manifest.model import Chain, Discard
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.paths import ancestors, folder_of
from uploader.problems import ExitCode, Problem
from uploader.round.checkpoints import kept_folders, outermost, results_of
from uploader.round.collisions import clashes
from uploader.round.conflicts import collision, race
from uploader.round.missing import missing_problems
from uploader.round.ownership import Ownership
from uploader.round.retention import Departure, Holdings, mirrored, place_finder, remnants, retired
from uploader.round.vanished import vanished
from uploader.text import one_line

NO_RECORDS = Problem(
    "no-records",
    "the Hub has no records of this round. Check its name, its repos and the token, or run `uploader apply`.",
    ExitCode.HUB_MISMATCH,
)


@dataclass(frozen=True, kw_only=True, eq=False)
class _Retiring(Discard):
    """The rule under which the files of a retired folder count as discarded."""


class RoundTree:
    """The files of a round that are in scope, sorted by where they are and what becomes of them.

    - `disk`: those on this disk. The folders that `keep_last` retires count as discarded.
    - `recorded`: those that are recorded as uploaded. Where the Hub's records are silent, the resolved
      manifest speaks.
    - `elsewhere`: the recorded ones that are not on this disk, and are not about to leave the round.
    - `vanished`: the attempt's provisional files that no artifact takes on this disk. They do not count.
    - `undeclared`: the paths among those that no artifact takes any more. They never block the round.
    - `departures`: what leaves it. Only files of the `ownership` do; with none, as for `plan`, any may.
    """

    def __init__(
        self,
        rules: Rules,
        scope: Scope,
        disk: ClassifiedTree,
        ledger: Ledger | None,
        resolved: Resolved | None,
        ownership: Ownership | None = None,
    ) -> None:
        self.rules, self.scope, self.disk, self.ledger = rules, scope, disk, ledger
        self.ownership = ownership
        self._everything = recorded_files(rules, ledger, resolved)
        self._absent = self._everything.only(self._everything.lacking_in(disk.judged_paths))
        self.undeclared: set[str] = set()
        self._renamed: Table[Entry] = Table()
        self.elsewhere = self._absent.only(filter(self._takes_in, filter(scope.has_path, self._absent)))
        self.elsewhere.put_all(self._renamed.items())
        self._absent_in_scope = self.elsewhere.copy()
        self.vanished = self._vanished()
        self.departures = [] if disk.is_unseen else list(self._departures())
        self._retired = {folder for each in self.departures for folder in each.folders}
        self._retired_places = {(each.artifact, f) for each in self.departures for f in each.folders}
        self._place_of = place_finder(rules)
        self._let_depart()

    @cached_property
    def recorded(self) -> Table[Entry]:
        on_disk = self._everything.lacking_in(self._absent)
        recorded = self._everything.only(heapq.merge(on_disk, self._absent_in_scope))
        recorded.put_all(self._renamed.items())
        return recorded

    def missing(self, *, is_closed: bool = False, scope: Scope | None = None) -> list[Problem]:
        """Nothing is missing from a closed round, unless this disk has something to add to it."""
        known = ((item, self._everything.get(item.file.path)) for item in self.disk.declared)
        if is_closed and all(entry and item.file.size in (0, entry.size) for item, entry in known):
            return []
        declared = self.elsewhere.without(self.undeclared)
        emptied = remnants(self.rules, chain(self.elsewhere, self.disk.declared.by_path))

        def is_given_up(folder: str) -> bool:
            return any(above in self._retired or above in emptied for above in ancestors(f"{folder}/"))

        return missing_problems(self.rules, scope or self.scope, self.disk, declared, is_given_up)

    def is_retired(self, path: str) -> bool:
        """Whether `keep_last` has no use for a file at this path."""
        return bool(self._retired) and self._place_of(path) in self._retired_places

    def removable(self, path: str) -> Entry | None:
        """A recorded file's entry, if it may leave the round."""
        return self.ownership.removable(path) if self.ownership else self._everything.get(path)

    def given_up(self) -> list[str]:
        """The files on this disk that this tree, or an earlier one of its pass, has retired."""
        return [file.path for file, rule in self.disk.discarded if isinstance(rule, _Retiring)]

    def unmatched(self) -> list[Problem]:
        return self.scope.unmatched(
            lambda: table_of_paths(chain(self.disk.judged_paths, self._absent_in_scope))
        )

    def collisions(self, sha256_of: Callable[[str], str | None] = lambda path: None) -> list[Problem]:
        """Files that cannot both be restored, of which at least one is known only from the records.

        Two files may share a path in a repo if they have the same bytes, as far as `sha256_of` knows them.
        """
        absent = self._absent.without(self.vanished)
        if not absent:
            return []
        problems: dict[str, Problem] = {}
        families, on_disk = Families(self.rules.manifest), self.disk.judged_paths
        for one, other, clash in clashes(self.disk.declared, absent, self._by_target(), families, sha256_of):
            if all(map(self._is_declared, (one, other))) and any(map(self._is_in_scope, (one, other))):
                is_here = one in on_disk or other in on_disk
                problems.setdefault(one, collision(one, other, clash, is_one_on_disk=is_here))
                problems.setdefault(other, collision(other, one, clash, is_one_on_disk=is_here))
        return list(problems.values())

    def races(self) -> list[Problem]:
        """The files for which two runs recorded different bytes."""
        ties = self.ledger.ties if self.ledger else {}
        return self.excused(race(path, tied) for path, tied in ties.items() if path in self.recorded)

    def excused(self, problems: Iterable[Problem]) -> list[Problem]:
        """The problems, with those of a file that no artifact declares any more made warnings."""
        return [replace(p, exit_code=ExitCode.OK) if p.path in self.undeclared else p for p in problems]

    def divided_folders(self, found: Iterable[Entry] = ()) -> dict[tuple[Chain, str], list[Entry]]:
        """The files of each model folder in scope that lies in several repos, by its chain and path.

        `found` are files on the Hub that may have no record.
        """
        manifest = self.rules.manifest
        if not manifest.is_written or all(chain.type != "model" for chain in manifest.chains):
            return {}
        folders: dict[tuple[Chain, str], list[Entry]] = defaultdict(list)
        entries = self._everything.copy()
        entries.put_all((entry.path, entry) for entry in found if not entry.span)
        for path, entry in entries.items():
            if entry.span or self.is_retired(path) or path in self.vanished:
                continue
            artifact = self.rules.declaring(path)
            if artifact and artifact.chain.type == "model":
                folders[artifact.chain, folder_of(entry.target)].append(entry)
        return {
            key: entries
            for key, entries in folders.items()
            if len({entry.repo for entry in entries}) > 1 and any(self._is_in_scope(e.path) for e in entries)
        }

    def divided(self, found: Iterable[Entry] = ()) -> Iterator[Problem]:
        for entries in self.divided_folders(found).values():
            examples = {entry.repo.id: entry.path for entry in sorted(entries, reverse=True)}
            where = ", and ".join(f"{one_line(path)} is in {repo}" for repo, path in sorted(examples.items()))
            message = f"this model folder is divided: {where}. Run `uploader apply`."
            yield Problem("divided", message, ExitCode.HUB_MISMATCH, folder_of(entries[0].path) + "/")

    def undeclared_warnings(self) -> Iterator[Problem]:
        message = (
            "is recorded, but no artifact declares it any more, so it is not judged. "
            "Declare it again, or take it off the Hub with `uploader remove`."
        )
        return (Problem("no-longer-declared", message, ExitCode.OK, path) for path in sorted(self.undeclared))

    def departure_warnings(self) -> Iterator[Problem]:
        for departure in self.departures:
            message = f"is still on the Hub, and leaves the round at the next `apply` ({departure.reason})."
            yield from (
                Problem("leaving", message, ExitCode.OK, p) for p in departure.paths if self.removable(p)
            )

    def aside_warnings(self) -> Iterator[Problem]:
        if not self.ledger:
            return
        for entry in self.ledger.rivals_aside():
            if self._is_in_scope(entry.path):
                message = (
                    f"a run had other bytes for it, which are kept at {entry.path_in_repo} in "
                    f"{entry.repo.id}."
                )
                yield Problem("stored-aside", message, ExitCode.OK, entry.path)

    def _takes_in(self, path: str) -> bool:
        """Whether a recorded file that is not on this disk belongs to the scope's artifacts."""
        artifact, entry = self.rules.declaring(path), self._absent[path]
        if self.scope.artifacts and not (artifact and artifact.name in self.scope.artifacts):
            return False
        if not artifact:
            self.undeclared.add(path)
        elif artifact.name != entry.artifact and self.rules.manifest.is_written:
            self._renamed[path] = entry._replace(artifact=artifact.name)
        return True

    def _by_target(self) -> Table[tuple[str, ...]]:
        """The files that may lie at each path in a repo."""
        if not self.ledger:
            by_target, unrecorded = Table[tuple[str, ...]](), iter(self._absent)
        else:
            by_target = self.ledger.versions.by_target.copy()
            unrecorded = self._absent.lacking_in(self.ledger.current)
        note_targets(by_target, map(self._absent.__getitem__, unrecorded))
        return by_target

    def _is_declared(self, path: str) -> bool:
        return path in self.disk.judged_paths or self.rules.declaring(path) is not None

    def _is_in_scope(self, path: str) -> bool:
        return is_in_scope(self.rules, self.scope, path)

    def _vanished(self) -> dict[str, Entry]:
        if not self.ownership or self.disk.is_unseen:
            return {}
        by_a_rule = (file.path for file, rule in self.disk.discarded if not isinstance(rule, _Retiring))
        candidates = chain(self.elsewhere, by_a_rule, (file.path for file, _ in self.disk.in_git))
        claims = filter(None, map(self.removable, candidates))
        return {claim.path: claim for claim in claims if claim.origin.is_provisional}

    def _departures(self) -> Iterator[Departure]:
        declared = self.elsewhere.without(self.undeclared)
        if kept_folders(self.rules.manifest):
            yield from retired(self.rules, self._holdings(declared))
        for artifact in self.rules.manifest.artifacts:
            if artifact.mirror:
                here = [item.path for item in self.disk.of_artifacts() if item.artifact is artifact]
                own = (path for path in declared if self.elsewhere[path].artifact == artifact.name)
                yield from mirrored(here, list(filter(self.removable, own)))
        if self.vanished:
            staying = [path for path in declared if path not in self.vanished]
            yield from vanished(self.rules, self.disk, self.vanished, staying)

    def _holdings(self, absent: Iterable[str]) -> Holdings:
        kept = kept_folders(self.rules.manifest)
        is_in_a_checkpoint = cache(lambda folder: outermost(kept, f"{folder}/") is not None)

        def bears_on_retention(path: str) -> bool:
            return is_in_a_checkpoint(folder_of(path)) or path.endswith(UNFINISHED_MARK)

        declared = list(filter(bears_on_retention, absent))
        # Once its job has ended, what a pass holds back is torn for good.
        torn = [] if self.scope.settled else self.disk.withheld
        on_disk = [item for item in chain(self.disk.declared, torn) if bears_on_retention(item.path)]
        for file, rule in self.disk.discarded:
            # An earlier tree of this pass has retired it.
            if isinstance(rule, _Retiring) and (taker := self.rules.declaring(file.path)):
                on_disk.append(LocalFile(file, taker, taker.path_in_repo(file.path)))
        staying = [path for path in declared if path not in self.vanished]
        # Of a folder outside the scope, or one that is still being written, this tree has seen too little.
        is_result = results_of(self.rules.manifest)
        waiting = (item for item in self.disk.withheld if not is_result(item.path))
        unsettled = {outermost(kept, item.path) for item in waiting if self.scope.settled}
        folders = (
            []
            if self.scope.is_narrow
            else [f for f in self.disk.folders if outermost(kept, f"{f}/") not in unsettled]
        )
        settled = (path for path in declared if outermost(kept, path) not in unsettled)
        return Holdings(
            on_disk=on_disk,
            torn={item.path for item in torn},
            contents=self.disk.contents,
            folders=folders,
            staying=staying,
            removable=list(filter(None, map(self.removable, settled))),
            taken=self.ownership.taken(declared) if self.ownership else [],
        )

    def _let_depart(self) -> None:
        rules: dict[str, Discard] = {}
        for each in self.departures:
            for path in each.paths:
                self.elsewhere.discard(path)
            if each.artifact and each.folders:
                rule = _Retiring(
                    name=each.artifact.name,
                    files=GlobSet(),
                    excepted=GlobSet(),
                    position=each.artifact.position,
                    reason=each.reason,
                    regen_recipe=None,
                )
                rules.update(dict.fromkeys(each.paths, rule))
        disk = self.disk
        if older := disk.of_artifacts().among(rules):
            self.disk = replace(
                disk,
                declared=disk.declared.without(rules),
                withheld=[item for item in disk.withheld if item.file.path not in rules],
                discarded=[*disk.discarded, *((item.file, rules[item.path]) for item in older)],
                problems=[problem for problem in disk.problems if problem.path not in rules],
            )


def recorded_files(rules: Rules, ledger: Ledger | None, resolved: Resolved | None) -> Table[Entry]:
    """All that is recorded, in any scope. Where the records are silent, the resolved manifest speaks."""
    files = ledger.current.copy() if ledger else Table[Entry]()
    if not resolved or not resolved.repos():
        return files
    # Scratch forgets a file that has left it, so only its own records speak for it.
    scratch = {chain.scratch for chain in rules.manifest.chains if ledger}
    for path in resolved.files.table.lacking_in(files.copy()):
        row = resolved.files[path]
        if (
            row.path_in_repo
            and not (ledger and ledger.knows(path))
            and (row.repo, row.repo_type) not in scratch
        ):
            artifact = rules.declaring(path)
            files[path] = row.as_claim(artifact.path_in_repo(path) if artifact else path)
    return files


def is_in_scope(rules: Rules, scope: Scope, path: str) -> bool:
    """For a recorded file, which belongs to the artifact that takes it today."""
    artifact = rules.declaring(path) if scope.artifacts else None
    return scope.has(path, artifact.name if artifact else None)


def among_recorded(scope: Scope, files: Collection[str]) -> Scope:
    """The scope, with `--only` taken as a path where it is one. A file's name never means a folder too."""
    scope = scope.taking_literally(lambda path: is_among(path, files))
    spelt = {glob: escape(text) for glob, text in scope.as_typed.items() if text in files}
    return replace(
        scope,
        only=GlobSet(spelt.get(glob, glob) for glob in scope.only),
        as_typed={spelt.get(glob, glob): text for glob, text in scope.as_typed.items()},
    )


def is_among(path: str, files: Iterable[str]) -> bool:
    """Whether a path is one of the files, or a folder of one."""
    return any(file == path or file.startswith(path + "/") for file in files)
