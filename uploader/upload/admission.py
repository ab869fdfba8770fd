"""Settles on what terms a pass may write to a round, before it sends anything."""

from enum import Enum
from itertools import chain
from typing import NamedTuple

from uploader.disk.classify import ClassifiedTree, LocalFile
from uploader.disk.outputs import Outputs
from uploader.formats.attempts import Stage
from uploader.formats.identity import Why
from uploader.formats.record import Entry
from uploader.manifest.families import Families
from uploader.problems import Problem
from uploader.round.judge import judge
from uploader.round.lacking import RootContents
from uploader.round.model import Round
from uploader.round.own_attempt import OwnAttempt
from uploader.round.ownership import Ownership
from uploader.round.set_apart import Hashes
from uploader.round.starting import refusal
from uploader.round.tree import RoundTree


class Role(Enum):
    OWNER = "it works for the root's attempt"
    GUEST = "it has nothing that the round lacks, so it only verifies, and records no attempt"
    REFUSED = "the table for starting refuses it"
    OUSTED = "its attempt has been continued or replaced"


class Admission(NamedTuple):
    role: Role
    problem: Problem | None = None


def begin_attempt(
    attempt: OwnAttempt, round: Round, outputs: Outputs, disk: ClassifiedTree, hashes_of: Hashes
) -> Problem | None:
    """For `apply`, by the table for starting. Nothing is written yet."""
    if attempt.request.run:
        # Its command had finished already in another root, so it has begun nothing.
        return refusal(
            "the command has finished in another root, and this one has other files", attempt.request
        )
    attempt.look(round, outputs)
    start = attempt.decide(round, outputs, repeats_itself=_repeats_fresh(attempt, round, disk, hashes_of))
    if isinstance(start, Problem):
        return start
    attempt.begin(round, start)
    if start.continues and attempt.request.take_over:
        taken_over = Ownership(round.ledger, attempt.attempt, attempt.identity.marks)
        absent = taken_over.claims(RootContents(outputs).absent(round.ledger.current))
        undeclared = (claim for claim in taken_over.claims() if not round.rules.declaring(claim.path))
        attempt.mark_when_saved(Why.LEFT_OUT, chain(absent, undeclared))
    return None


def admit(
    attempt: OwnAttempt, round: Round, tree: RoundTree, refused: Problem | None, hashes_of: Hashes
) -> Admission:
    """`round` is as the Hub has it, and `refused` is what the table has said, if it has refused."""
    if not attempt.has_begun:
        if refused and not round.other_values() and not _has_news(round, tree, hashes_of):
            return Admission(Role.GUEST)
        return Admission(Role.OUSTED if attempt.was_superseded(round) else Role.REFUSED, refused)
    recorded = round.ledger.attempts.latest.get(attempt.attempt.id)
    if problem := attempt.obstacle(round, recorded):
        return Admission(Role.OUSTED, problem)
    if (
        not recorded
        and _has_nothing_to_settle(attempt, round, tree)
        and not _has_news(round, tree, hashes_of)
    ):
        return Admission(Role.GUEST)
    return Admission(Role.OWNER)


def _has_nothing_to_settle(attempt: OwnAttempt, round: Round, tree: RoundTree) -> bool:
    """Whether a new attempt would change nothing about the round, but for the files that it brings."""
    request, own = attempt.request, attempt.attempt
    if request.job or request.take_over or own.replaces or own.runs:
        return False
    if any(not problem.is_warning for problem in tree.disk.problems):
        return False
    if request.is_whole and any(each.stage is not Stage.UNKNOWN for each in judge(round).unfinished):
        return False
    # Their owner may still replace these.
    recorded = (round.ledger.current.get(item.path) for item in tree.disk.declared)
    return not any(entry and entry.origin.is_provisional for entry in recorded)


def _has_news(round: Round, tree: RoundTree, hashes_of: Hashes) -> bool:
    """Whether the pass has a file that the round lacks, or has with other bytes or in another place."""
    ledger, families, items = round.ledger, Families(round.rules.manifest), tree.disk.declared

    def may_be_recorded(item: LocalFile, entry: Entry | None) -> bool:
        if (
            not entry
            or item.path in ledger.ties
            or (entry.size, entry.target) != (item.file.size, item.target)
        ):
            return False
        return families.of_repo(entry.repo) == families.of_chain(item.artifact.chain)

    if not all(may_be_recorded(item, ledger.current.get(item.path)) for item in items):
        return True
    if not all(map(ledger.knows, tree.elsewhere)):
        return True
    hashes = hashes_of(items)
    return any(hashes.get(path) != ledger.current[path].sha256 for path in items.by_path)


def _repeats_fresh(attempt: OwnAttempt, round: Round, disk: ClassifiedTree, hashes_of: Hashes) -> bool:
    """Whether this is the same `apply --fresh` again, which must not replace what its --delete has taken."""
    found = attempt.found
    if not (attempt.request.fresh and found and found.is_fresh and attempt.is_current):
        return False
    current, recorded = round.ledger.current, round.ledger.attempts.latest.get(found.attempt.id)
    known = disk.declared.where(lambda item: item.path in current and not item.artifact.mutable)
    is_finished = recorded is not None and round.is_finished(recorded)
    if is_finished and any(item.path not in current for item in disk.declared):
        return False
    hashes = hashes_of(known)
    return all(hashes.get(item.path) == current[item.path].sha256 for item in known)
