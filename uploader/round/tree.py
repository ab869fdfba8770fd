"""A round as one tree: the files on this disk together with those that its records name.

Every rule about a round is judged here, on that union and by today's manifest, for all commands alike. The
artifact's name in a record is history, and decides nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from uploader.disk.classify import ClassifiedTree, LocalFile
from uploader.formats.ledger import Ledger
from uploader.formats.record import Entry
from uploader.formats.resolved import Resolved
from uploader.manifest.families import Families
from uploader.manifest.globs import GlobSet, escape
from uploader.manifest.model import Chain, Discard
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.paths import ancestors, folder_of, with_ancestors
from uploader.problems import ExitCode, Problem
from uploader.round.checkpoints import kept_folders, outermost, results_of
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
        self._artifacts = {artifact.name: artifact for artifact in rules.manifest.artifacts}
        self._everything = recorded_files(rules, ledger, resolved)
        self._on_disk = disk.judged_paths() if self._everything else set()
        self.recorded: dict[str, Entry] = {}
        self.elsewhere: dict[str, Entry] = {}
        self.undeclared: set[str] = set()
        for path, entry in self._everything.items():
            if path in self._on_disk:
                self.recorded[path] = entry
            elif scope.has_path(path):
                self._take_in(entry)
        self.vanished = self._vanished()
        self.departures = [] if disk.is_unseen else list(self._departures())
        self._retired = {folder for each in self.departures for folder in each.folders}
        self._retired_places = {(each.artifact, f) for each in self.departures for f in each.folders}
        self._place_of = place_finder(rules)
        self._let_depart()

    def missing(self, *, is_closed: bool = False) -> list[Problem]:
        """Nothing is missing from a closed round, unless this disk has something to add to it."""
        known = ((item, self._everything.get(item.file.path)) for item in self.disk.declared)
        if is_closed and all(entry and item.file.size in (0, entry.size) for item, entry in known):
            return []
        declared = (
            (p, self._artifacts[e.artifact]) for p, e in self.elsewhere.items() if p not in self.undeclared
        )
        emptied = remnants(self.rules, chain(self.elsewhere, (item.file.path for item in self.disk.declared)))

        def is_given_up(folder: str) -> bool:
            return any(above in self._retired or above in emptied for above in ancestors(f"{folder}/"))

        return missing_problems(self.rules, self.scope, self.disk, declared, is_given_up)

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
        return self.scope.unmatched(lambda: [*self.disk.judged_paths(), *self.recorded])

    def collisions(self, sha256_of: Callable[[str], str | None] = lambda path: None) -> list[Problem]:
        """Files that cannot both be restored, of which at least one is known only from the records.

        Two files may share a path in a repo if they have the same bytes, as far as `sha256_of` knows them.
        """
        passed_over = self._on_disk | self.vanished.keys() if self.vanished else self._on_disk
        absent = [entry for path, entry in self._everything.items() if path not in passed_over]
        if not absent:
            return []
        families = Families(self.rules.manifest)
        places: dict[str, dict[str, Entry | LocalFile]] = defaultdict(dict)
        for entry in absent:
            places[families.of_repo(entry.repo)][entry.target] = entry
        pairs: list[tuple[str, str, str]] = []
        for item in self.disk.declared:
            rival = places[families.of_chain(item.artifact.chain)].setdefault(item.target, item)
            # A listing gives no sizes.
            is_other_size = (
                isinstance(rival, Entry) and bool(item.file.stamp) and rival.size != item.file.size
            )
            if isinstance(rival, Entry) and (
                is_other_size or sha256_of(item.path) not in (None, "", rival.sha256)
            ):
                pairs.append((item.path, rival.path, f"both map to {item.target} in the repo"))
        local: dict[str, Entry | LocalFile] = {entry.path: entry for entry in absent}
        local.update((item.file.path, item) for item in self.disk.declared)
        for files in (local, *places.values()):
            pairs += _files_against_folders(files)
        problems: dict[str, Problem] = {}
        for one, other, clash in pairs:
            if all(map(self._is_declared, (one, other))) and any(map(self._is_in_scope, (one, other))):
                is_here = one in self._on_disk or other in self._on_disk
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
        folders: dict[tuple[Chain, str], list[Entry]] = defaultdict(list)
        if any(chain.type == "model" for chain in self.rules.manifest.chains):
            for path, entry in (self._everything | {entry.path: entry for entry in found}).items():
                artifact = self.rules.declaring(path)
                if (
                    artifact
                    and artifact.chain.type == "model"
                    and not entry.span
                    and not self.is_retired(path)
                    and path not in self.vanished
                ):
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
        for entry in self.ledger.rivals_aside() if self.ledger else ():
            if self._is_in_scope(entry.path):
                message = (
                    f"a run had other bytes for it, which are kept at {entry.path_in_repo} in "
                    f"{entry.repo.id}."
                )
                yield Problem("stored-aside", message, ExitCode.OK, entry.path)

    def _take_in(self, entry: Entry) -> None:
        artifact = self.rules.declaring(entry.path)
        if self.scope.artifacts and not (artifact and artifact.name in self.scope.artifacts):
            return
        if not artifact:
            self.undeclared.add(entry.path)
        elif artifact.name != entry.artifact:
            entry = entry._replace(artifact=artifact.name)
        self.recorded[entry.path] = self.elsewhere[entry.path] = entry

    def _is_declared(self, path: str) -> bool:
        return path in self._on_disk or self.rules.declaring(path) is not None

    def _is_in_scope(self, path: str) -> bool:
        return is_in_scope(self.rules, self.scope, path)

    def _vanished(self) -> dict[str, Entry]:
        if not self.ownership or self.disk.is_unseen:
            return {}
        by_a_rule = (file.path for file, rule in self.disk.discarded if not isinstance(rule, _Retiring))
        candidates = (*self.elsewhere, *by_a_rule, *(file.path for file, _ in self.disk.in_git))
        claims = filter(None, map(self.removable, candidates))
        return {claim.path: claim for claim in claims if claim.origin.is_provisional}

    def _departures(self) -> Iterator[Departure]:
        declared = [path for path in self.elsewhere if path not in self.undeclared]
        if kept_folders(self.rules.manifest):
            yield from retired(self.rules, self._holdings(declared))
        for artifact in self.rules.manifest.artifacts:
            if artifact.mirror:
                items = (*self.disk.declared, *self.disk.withheld)
                here = [item.path for item in items if item.artifact is artifact]
                own = (path for path in declared if self.elsewhere[path].artifact == artifact.name)
                yield from mirrored(here, list(filter(self.removable, own)))
        if self.vanished:
            staying = [path for path in declared if path not in self.vanished]
            yield from vanished(self.rules, self.disk, self.vanished, staying)

    def _holdings(self, declared: list[str]) -> Holdings:
        # Once its job has ended, what a pass holds back is torn for good.
        torn = [] if self.scope.settled else self.disk.withheld
        on_disk = [*self.disk.declared, *torn]
        for file, rule in self.disk.discarded:
            # An earlier tree of this pass has retired it.
            if isinstance(rule, _Retiring) and (taker := self.rules.declaring(file.path)):
                on_disk.append(LocalFile(file, taker, taker.path_in_repo(file.path)))
        staying = [path for path in declared if path not in self.vanished]
        # Of a folder outside the scope, or one that is still being written, this tree has seen too little.
        kept = kept_folders(self.rules.manifest)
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
                self.elsewhere.pop(path, None)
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
        items = (*disk.declared, *disk.withheld) if rules else ()
        if older := [item for item in items if item.file.path in rules]:
            self.disk = replace(
                disk,
                declared=[item for item in disk.declared if item.file.path not in rules],
                withheld=[item for item in disk.withheld if item.file.path not in rules],
                discarded=[*disk.discarded, *((item.file, rules[item.path]) for item in older)],
                problems=[problem for problem in disk.problems if problem.path not in rules],
            )


def recorded_files(rules: Rules, ledger: Ledger | None, resolved: Resolved | None) -> dict[str, Entry]:
    """All that is recorded, in any scope. The caller must not change it."""
    files = ledger.current if ledger else {}
    rows = [row for row in (resolved.claims() if resolved else ()) if not (ledger and ledger.knows(row.path))]

    def target_of(path: str) -> str:
        artifact = rules.declaring(path)
        return artifact.path_in_repo(path) if artifact else path

    return files | {row.path: row.as_claim(target_of(row.path)) for row in rows} if rows else files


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


def _files_against_folders(files: dict[str, Entry | LocalFile]) -> Iterator[tuple[str, str, str]]:
    """`files` go by their local paths, or by those in a repo. Two that are both on disk are `layout`'s."""
    blocking = with_ancestors(set(map(folder_of, files))).intersection(files)
    for place, below in files.items() if blocking else ():
        for folder in blocking.intersection(ancestors(place)):
            if isinstance(below, Entry) or isinstance(files[folder], Entry):
                yield below.path, files[folder].path, f"{folder} would have to be both a file and a folder"
