"""Works out what `--resume` does to a root, so that its job can go on where another machine left off."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain

from uploader.disk.outputs import Outputs
from uploader.formats.identity import Why
from uploader.formats.record import Entry
from uploader.job.unfit import unfit
from uploader.manifest.scope import Names, Scope
from uploader.problems import ExitCode, Problem
from uploader.round import vanished
from uploader.round.checkpoints import units_of
from uploader.round.conflicts import race
from uploader.round.lacking import RootContents
from uploader.round.ownership import Ownership
from uploader.round.retention import MIRRORED
from uploader.round.tree import among_recorded

# Gives the hash of each of these paths that is a readable file on this disk.
LocalHashes = Callable[[list[str]], dict[str, str]]


@dataclass
class Resumption:
    """`lacking` files are restored. `outdated` ones are replaced, and `withdrawn` ones, which the job had
    deleted elsewhere, are deleted. `differing` ones have bytes that the round never had.

    `borrowed` are the other attempts' among all these, `left_out` the own files that are not wanted, and
    `unfit` those that a job must not be given. `available` are all that the root will have.
    """

    lacking: list[Entry] = field(default_factory=list)
    outdated: list[Entry] = field(default_factory=list)
    withdrawn: list[str] = field(default_factory=list)
    differing: list[Entry] = field(default_factory=list)
    borrowed: list[Entry] = field(default_factory=list)
    left_out: list[Entry] = field(default_factory=list)
    unfit: list[Entry] = field(default_factory=list)
    available: dict[str, Entry] = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)


def plan_resumption(
    outputs: Outputs,
    ownership: Ownership,
    hashes_of: LocalHashes,
    only: Names,
    *,
    is_one_job: bool,
    worked_here: frozenset[str],
    is_current: bool,
    is_in_use: bool,
) -> Resumption:
    """`worked_here` are the attempts of whose files this root has the latest. A root that `is_in_use` by
    another run gets none of those back.
    """
    rules, ledger, plan = outputs.rules, ownership.ledger, Resumption()
    own = {entry.path: entry for entry in ownership.claims() if rules.declaring(entry.path)}
    entries = _others(outputs, ownership, own, is_one_job=is_one_job) | own
    scope = among_recorded(Scope.of(rules.manifest, only), entries)
    contents = RootContents(outputs)
    absent = contents.absent(sorted(entries))

    def is_meant_to_be_gone(entry: Entry) -> bool:
        if not is_current or entry.origin.attempt not in worked_here:
            return False
        why = ownership.why_absent(entry)
        if is_in_use:
            return why is not Why.LEFT_OUT
        return why in (None, Why.SEEN_TO_GO) and contents.is_given_up(entry)

    wanted = set()
    for path in sorted(absent):
        if is_meant_to_be_gone(entries[path]):
            continue
        if not scope.has_path(path):
            plan.left_out += [entries[path]] if path in own else []
        elif path in ledger.ties:
            plan.warnings.append(replace(race(path, ledger.ties[path]), exit_code=ExitCode.OK))
            plan.unfit.append(entries[path])
        else:
            wanted.add(path)

    present = {
        path: entry for path, entry in entries.items() if path not in absent and path not in ledger.ties
    }
    news = {path: entry for path, entry in present.items() if entry.origin.attempt not in worked_here}
    _compare(ownership, news, hashes_of, plan)
    if not is_current:
        plan.withdrawn = _withdrawn(ownership, hashes_of)
    staying = present.keys() - news.keys()
    for each in unfit(outputs, entries, wanted, staying, ledger.ties.keys(), hashes_of):
        paths = [path for path in each.paths if path in wanted]
        if each.cause:
            message = f"is not restored, since {each.cause}."
            plan.warnings.append(Problem("not-resumed", message, ExitCode.OK, each.place))
        if each.is_half_a_save:
            plan.unfit += [entries[path] for path in paths]
        else:
            plan.left_out += [entries[path] for path in paths if path in own]
        wanted.difference_update(paths)
    plan.lacking = [entries[path] for path in sorted(wanted)]
    here = (*wanted, *(news.keys() - {entry.path for entry in plan.differing}))
    plan.available = {path: entries[path] for path in (*wanted, *present)}
    plan.borrowed = [entries[path] for path in here if path not in own]
    return plan


def _others(
    outputs: Outputs, ownership: Ownership, own: dict[str, Entry], *, is_one_job: bool
) -> dict[str, Entry]:
    """The other attempts' files that the job gets too. One job of several gets just shared checkpoints."""
    rules, current = outputs.rules, ownership.ledger.current
    artifacts = {path: artifact for path in current if (artifact := rules.declaring(path))}
    if not is_one_job:
        confirmed = (path for path in artifacts if not current[path].origin.is_provisional)
        return {path: current[path] for path in confirmed if path not in own}
    shared = (
        paths for unit, paths in units_of(rules.manifest, artifacts).items() if unit and own.keys() & paths
    )
    return {path: current[path] for paths in shared for path in paths if path not in own}


def _compare(
    ownership: Ownership, entries: dict[str, Entry], hashes_of: LocalHashes, plan: Resumption
) -> None:
    """Sort the files that are on this disk although they were last written elsewhere."""
    hashes, borrowed = hashes_of(list(entries)), ownership.borrowed()
    other = {path for path, entry in entries.items() if hashes.get(path) != entry.sha256}
    earlier = {
        (entry.path, entry.sha256)
        for entry in chain.from_iterable(map(ownership.ledger.entries_of, sorted(other)))
    }
    for path in sorted(other):
        sha256 = hashes.get(path, "")
        if (path, sha256) in earlier or (path in borrowed and borrowed[path].fits(sha256)):
            plan.outdated.append(entries[path])
        else:
            plan.differing.append(entries[path])


def _withdrawn(ownership: Ownership, hashes_of: LocalHashes) -> list[str]:
    ledger = ownership.ledger
    given_up = {
        tombstone.path
        for tombstone in ledger.tombstones()
        if tombstone.attempt in ownership.lineage and tombstone.reason in (vanished.REASON, MIRRORED)
    }
    given_up = {path for path in given_up if ledger.has_removed(path)}
    versions = {(entry.path, entry.sha256) for entry in ledger.dead() if entry.path in given_up}
    # What lies behind a link is the file of another path.
    given_up -= {entry.path for entry in ledger.dead() if entry.traits.link}
    return [path for path, sha256 in hashes_of(sorted(given_up)).items() if (path, sha256) in versions]
