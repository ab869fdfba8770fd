"""Restores what a round has and this disk lacks, so that its job can go on where another machine left off."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from uploader.disk.classify import ClassifiedTree
from uploader.disk.destination import Destination, has_bytes
from uploader.disk.outputs import Outputs
from uploader.formats.ledger import Ledger
from uploader.formats.record import Entry
from uploader.manifest.scope import Names, Scope
from uploader.paths import to_os
from uploader.problems import ExitCode, Problem
from uploader.remote.restore import Restorer
from uploader.remote.round import RemoteRound
from uploader.remote.session import Session
from uploader.round.tree import RoundTree, among_recorded
from uploader.round.units import broken_units, units_of


def restore_lacking(session: Session, outputs: Outputs, only: Names) -> tuple[list[str], list[Problem]]:
    """The paths that were restored, and the problems. No file on the disk is replaced."""
    rules, remote = outputs.rules, session.round(outputs.rules.manifest)
    session.progress.stage("reading the round's records")
    remote.refresh()
    if damage := remote.damage():
        return [], damage
    tree = RoundTree(rules, Scope(), ClassifiedTree(), remote.ledger, None)
    scope = among_recorded(Scope.of(rules.manifest, only), tree.recorded)
    entries = {path: entry for path, entry in tree.elsewhere.items() if path not in tree.undeclared}
    present = outputs.watchdog.run("the root was looked at", lambda: _on_disk(outputs, entries))
    wanted = {path for path in entries if path not in present and scope.has_path(path)}
    problems = [replace(problem, exit_code=ExitCode.OK) for problem in tree.races() if problem.path in wanted]
    wanted.difference_update(remote.ledger.ties)
    for folder, cause, paths in _unfit(outputs, entries, present, wanted, remote.ledger):
        problems.append(Problem("not-resumed", f"is not restored, since {cause}.", ExitCode.OK, folder + "/"))
        wanted.difference_update(paths)
    restored, failures = _restore(session, remote, outputs, [entries[path] for path in sorted(wanted)])
    return restored, problems + failures


def _on_disk(outputs: Outputs, paths: Iterable[str]) -> set[str]:
    """What cannot be looked at cannot be written either, and is named then."""
    found = set()
    for path in paths:
        outputs.watchdog.step()
        if os.path.exists(to_os(outputs.local_path(path))):
            found.add(path)
    return found


def _unfit(
    outputs: Outputs, entries: dict[str, Entry], present: set[str], wanted: set[str], ledger: Ledger
) -> Iterator[tuple[str, str, list[str]]]:
    """The wanted units that a job must not be given, each with the cause and its files."""
    rules = outputs.rules
    artifacts = {path: artifact for path in entries if (artifact := rules.declaring(path))}
    units = units_of(rules.manifest, artifacts)
    broken = broken_units(rules.manifest, artifacts, units)

    def differs(path: str) -> bool:
        """By its bytes, since two saves of one model have the same size."""
        try:
            return not has_bytes(Path(to_os(outputs.local_path(path))), entries[path])
        except OSError:
            return True

    for unit, paths in units.items():
        if wanted.isdisjoint(paths):
            continue
        if unit in broken:
            yield unit, "it lacks something that `each.has` names", paths
        elif any(path in ledger.ties for path in paths):
            yield unit, "a file of it is in conflict", paths
        elif any(map(differs, present.intersection(paths))):
            yield unit, "this disk has another version of it", paths


def _restore(
    session: Session, remote: RemoteRound, outputs: Outputs, entries: list[Entry]
) -> tuple[list[str], list[Problem]]:
    at_head = {entry.path: held for entry, held in remote.check(entries) if held}
    if len(at_head) < len(entries):
        remote.pin()
    placed = [at_head.get(entry.path) or remote.ledger.current[entry.path] for entry in entries]
    restored: list[str] = []
    problems: list[Problem] = []
    for name, folder in outputs.roots.folders.items():
        start = name and name + "/"
        below = [e._replace(path=e.path.removeprefix(start)) for e in placed if e.path.startswith(start)]
        if below:
            restorer = Restorer(session.hub, session.progress)
            restorer.restore(below, Destination(Path(to_os(folder)), overwrite=False))
            restored += [start + entry.path for entry in restorer.restored.written]
            problems += [*restorer.restored.problems, *restorer.restored.unavailable.values()]
    return sorted(restored), problems
