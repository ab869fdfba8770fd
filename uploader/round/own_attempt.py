"""The attempt that a command works for: it begins by the table, lives in the root, and writes notes."""

import threading
import uuid
from collections.abc import Callable, Iterable
from dataclasses import replace

from uploader.disk.identity_files import IdentityFiles
from uploader.disk.older_identity import older_identity
from uploader.disk.outputs import Outputs
from uploader.formats.attempts import Attempt, Extent, Run, RunStage, ScratchUse, Stage
from uploader.formats.identity import Identity, Mark, Why
from uploader.formats.provenance import UsedInput
from uploader.formats.record import Entry
from uploader.manifest.readable import recorded_chains
from uploader.problems import ExitCode, Problem
from uploader.round.history import provenance_of
from uploader.round.lacking import RootContents
from uploader.round.model import Round
from uploader.round.ownership import Ownership
from uploader.round.starting import (
    NOT_ITS_ROOT,
    Request,
    Root,
    Start,
    decide,
    obstacle_to,
    refusal,
    rival_of,
    succeeds,
)
from uploader.round.surroundings import Surroundings, now
from uploader.text import counted, one_line

# Tokens before the recorded one are kept for a while, since a commit that was given up may yet land.
_OLD_TOKENS_KEPT = 20
# For what is still being looked up, once no job waits.
_PROVENANCE_SECONDS = 0.5


class OwnAttempt:
    """After `look` and `decide`, `begin` takes the attempt up. The first change writes it into the root.

    Other processes may share the root, so each change starts from what the root has then. After `look`,
    `found` is the identity that the root had, `is_current` says whether that was current, and `living` has
    the runs that were alive in it.
    """

    def __init__(
        self, files: IdentityFiles, request: Request, surroundings: Surroundings | None = None
    ) -> None:
        self.request, self.files, self._surroundings = request, files, surroundings
        self.found: Identity | None = None
        self.is_current = self.has_begun = self.has_failed_run = False
        self.living: set[str] = set()
        self.identity = Identity(Attempt(""))
        self._run: Run | None = None
        self._why_not_current = ""
        self._is_saved = False
        self._borne_by: set[str] = set()
        self._offered_to: set[str] = set()
        self._ousted: Problem | None = None
        self._mutex = threading.RLock()

    @property
    def attempt(self) -> Attempt:
        return self.identity.attempt

    @property
    def former_attempt(self) -> Attempt:
        """The one that the root had, whether or not it goes on."""
        return self.found.attempt if self.found else Attempt("")

    def ownership(self, round: Round) -> Ownership:
        return Ownership(round.ledger, self.attempt, self.identity.marks)

    def look(self, round: Round, outputs: Outputs, *, has_orphan: bool = False) -> None:
        """Find the root's identity, and whether it is current. An orphan is a killed run's command."""
        self.found, self.is_current = self.files.read(), False
        self._why_not_current = self.files.damage
        if not self.found and not self.files.damage:
            self.found = older_identity(
                round.ledger, round.rules.manifest.round, self.files.roots, self.files.say
            )
        if not self.found:
            return
        attempt, self.living = self.found.attempt, self.files.living(self.found)
        is_in_use = bool(self.living) or has_orphan
        ownership = Ownership(round.ledger, attempt, self.found.marks)
        if why := self._why_superseded(round, self.found):
            self._why_not_current = why
        elif attempt.id not in round.ledger.attempts.latest and obstacle_to(
            round, attempt, is_running=is_in_use
        ):
            self._why_not_current = "another attempt has begun before this root's could be recorded"
        elif is_in_use:
            self.is_current = self.files.bearers() >= set(self.found.roots) or not self.files.bearers()
        elif lacking := RootContents(outputs).unaccounted(ownership):
            files = counted(len(lacking), "file")
            self._why_not_current = (
                f"it lacks {files} of its attempt, such as {one_line(next(iter(lacking)).path)}"
            )
        else:
            self.is_current = bool(self.files.in_use()) or any(ownership.claims())

    def decide(self, round: Round, outputs: Outputs, *, repeats_itself: bool = False) -> Start | Problem:
        """--fresh replaces nothing more if it `repeats_itself`, or comes with a second run of one root."""
        request, own = self.request, None
        if self.found and self.is_current:
            own = self.found.attempt
            if self.found.is_fresh and (self.living or repeats_itself):
                request = replace(request, fresh=False)
        if request.is_mid_run and self.was_ended(round) and not (request.fresh or request.take_over):
            # A job that began before the round was removed must not publish it again.
            return refusal("`uploader remove` has ended the attempt of this root", request)
        root = Root(own, self.former_attempt.id, self._has_every_path(round, outputs), bool(self.living))
        outcome = decide(round, request, root)
        if isinstance(outcome, Start) and self.living and not outcome.goes_on:
            message = (
                "a run is still alive in this root, and its files would be mixed with a new attempt's. End "
                "it first, or use another root."
            )
            return Problem("other-attempt", message, ExitCode.HUB_REFUSES)
        if isinstance(outcome, Problem) and self._why_not_current:
            not_current = f"this root is not current: {self._why_not_current}"
            return replace(outcome, message=outcome.message.replace(NOT_ITS_ROOT, not_current))
        return outcome

    def _has_every_path(self, round: Round, outputs: Outputs) -> bool:
        """Only of a root with no identity, for a whole `apply`."""
        has_identity = self.found and self.found.attempt.id in round.ledger.attempts.latest
        if has_identity or self.files.damage or self.request.run or not self.request.is_whole:
            return False
        return bool(round.ledger.current) and not RootContents(outputs).absent(round.ledger.current)

    def worked_here(self, round: Round) -> frozenset[str]:
        """The attempts of whose files the root has the latest versions, as far as it has them at all."""
        if not self.found or self._why_superseded(round, self.found):
            return frozenset()
        is_recorded = self.found.attempt.id in round.ledger.attempts.latest
        return self.found.attempt.lineage if is_recorded or self.is_current else frozenset()

    def was_ended(self, round: Round) -> bool:
        return self.found is not None and self.found.attempt.id in round.ledger.attempts.ended

    def was_superseded(self, round: Round) -> bool:
        return self.found is not None and bool(self._why_superseded(round, self.found))

    def begin(self, round: Round, start: Start) -> None:
        request, self.has_begun = self.request, True
        if start.goes_on and self.found:
            self.identity = replace(self.found, marks=dict(self.found.marks))
            self._borne_by = self.files.bearers()
        else:
            self.identity = Identity(Attempt(uuid.uuid4().hex[:12], replaces=start.replaces), request.fresh)
        attempt = self.attempt
        is_a_share = request.is_partial and not self.living
        if not start.goes_on:
            is_a_share = request.is_partial or (
                request.is_narrow and not (request.fresh or request.take_over)
            )
        if is_a_share and not attempt.job:
            attempt = replace(attempt, job=request.job or attempt.id)
        if request.take_over and not request.is_partial:
            attempt = replace(attempt, job="")
        if not start.goes_on and not attempt.job:
            attempt = replace(attempt, finishes=_ended_with_nothing(round))
        for earlier in start.continues:
            attempt = _continuing(round, attempt, earlier)
        manifest, started = round.rules.manifest, attempt.provenance.started or now()
        provenance = replace(attempt.provenance, started=started, chains=recorded_chains(manifest))
        self.identity.attempt = replace(attempt, params=dict(manifest.params), provenance=provenance)

    def obstacle(self, round: Round, recorded: Attempt | None) -> Problem | None:
        """Why the attempt may change the round no more. `recorded` is its last note on the Hub."""
        if not self._ousted:
            self._ousted = self._find_obstacle(round, recorded)
        return self._ousted

    def note(self, round: Round) -> Attempt:
        """The attempt as a note would describe it now, before anything is known of a pass's outcome."""
        attempt = self.attempt
        known = round.ledger.attempts.latest.get(attempt.id) or Attempt(attempt.id)
        return replace(
            attempt,
            stage=Stage.OPEN,
            files=0,
            extent=_widest(attempt.extent, known.extent),
            failure="" if round.is_accepted(known) else known.failure,
            finishes={**known.finishes, **attempt.finishes},
            runs=_caught_up(round, attempt, known),
            scratch=round.scratch,
            unknown=known.unknown,
        )

    def next_note(self, round: Round) -> Attempt:
        """The same under a new number, which is kept in the root before any record names it."""

        def change(identity: Identity) -> None:
            known = round.ledger.attempts.latest.get(identity.attempt.id) or Attempt(identity.attempt.id)
            number, token = max(identity.attempt.number, known.number) + 1, uuid.uuid4().hex[:12]
            oldest = known.number - _OLD_TOKENS_KEPT
            # With scratch out of sight, a much older note is the last.
            recorded = {note.token for record in round.ledger.records for note in record.attempts}
            identity.tokens = {
                each: n for each, n in identity.tokens.items() if n >= oldest or each in recorded
            }
            identity.tokens[token] = number
            runs = _caught_up(round, identity.attempt, known)
            provenance = replace(identity.attempt.provenance, noted=now())
            if self._surroundings:
                provenance = self._surroundings.add_to(provenance, 0 if self._run else _PROVENANCE_SECONDS)
            identity.attempt = replace(
                identity.attempt, number=number, token=token, runs=runs, provenance=provenance
            )

        with self._mutex:
            self._update(change)
            return self.note(round)

    def save(self) -> None:
        self._update(lambda identity: None)

    def note_use_of_scratch(self) -> None:
        """For good, and ahead of the first write there."""

        def change(identity: Identity) -> None:
            identity.attempt = replace(identity.attempt, scratch=ScratchUse.USED)

        if self.attempt.scratch is not ScratchUse.USED:
            self._update(change)

    def unseen_versions(self, round: Round) -> int:
        """How many a file may have in scratch, if that is out of sight. A pass makes two at the most."""
        attempt = self.attempt
        if attempt.scratch is not ScratchUse.USED or round.scratch is ScratchUse.USED:
            return 0
        return 2 * (attempt.number + sum(attempt.continues.values()))

    def mark(self, why: Why, entries: Iterable[Entry]) -> None:
        marks = {entry.path: Mark.of(why, entry.sha256) for entry in entries}
        if marks:
            self._update(lambda identity: identity.marks.update(marks))

    def mark_when_saved(self, why: Why, entries: Iterable[Entry]) -> None:
        """For an attempt that has just begun, and may yet be refused for its own files."""
        self.identity.marks.update((entry.path, Mark.of(why, entry.sha256)) for entry in entries)

    def read_marks(self) -> None:
        """Another process may have handed files over meanwhile."""
        with self._mutex:
            found = self.files.read() if self._is_saved else None
            if found and found.attempt.id == self.attempt.id and found.attempt.number >= self.attempt.number:
                self.identity = found

    def start_run(
        self, run: Run, *, restored: Iterable[str] = (), inputs: tuple[UsedInput, ...] = ()
    ) -> None:
        """It takes the place of the dead runs that it succeeds, and bears their failure meanwhile."""
        if self.request.is_partial and not run.job and not self.attempt.number:
            run = replace(run, job=self.attempt.job)

        def change(identity: Identity) -> None:
            living = self.files.living(identity)
            staying, failure = [], ""
            for earlier in identity.attempt.runs:
                if earlier.id not in living and self._displaces(run, earlier):
                    failure = failure or earlier.failure
                else:
                    staying.append(earlier)
            self._run = replace(run, failure=failure, number=identity.attempt.number + 1)
            provenance = identity.attempt.provenance.having_staged(inputs)
            identity.attempt = replace(identity.attempt, runs=(*staying, self._run), provenance=provenance)
            identity.holders = {each: identity.holders[each] for each in living} | {
                run.id: self.files.holder()
            }
            for path in restored:
                if path in identity.marks and identity.marks[path].why is not Why.BORROWED:
                    del identity.marks[path]

        self._update(change)

    def end_run(self, failure: str | None) -> None:
        """`failure` is empty if the command succeeded, and None if it was interrupted."""
        if not (run := self._run):
            return

        def change(identity: Identity) -> None:
            identity.holders.pop(run.id, None)
            if failure is not None:
                ended = replace(
                    run, stage=RunStage.ENDED, failure=failure, number=identity.attempt.number + 1
                )
                others = (each for each in identity.attempt.runs if each.id != run.id)
                identity.attempt = replace(identity.attempt, runs=(*others, ended))

        self._update(change)
        self._run, self.has_failed_run = None, bool(failure)

    def keep_alive(self) -> None:
        """Give a root its identity once it holds something, and show that the run is alive."""
        if not (run := self._run) or self._ousted:
            return
        if new := self.files.in_use() - self._borne_by - self._offered_to:
            self._offered_to |= new
            self.save()
        self.files.beat(run.id)

    def other_living_runs(self) -> set[str]:
        self.read_marks()
        return self.files.living(self.identity, but=[self._run.id] if self._run else [])

    def awaits_a_run(self) -> bool:
        """Whether one of the root's runs has failed or was cut off, as of the last pass."""
        return any(run.failure or run.stage is RunStage.STARTED for run in self.attempt.runs)

    def can_finish(self, round: Round) -> bool:
        """`apply` finishes what a killed run has left. A run leaves that to the successor of that one."""
        if self.other_living_runs() or self._run:
            return False
        pending = round.pending_runs(self.attempt)
        if self.request.run:
            return not pending
        return not any(run.failure for run in pending)

    def _displaces(self, run: Run, earlier: Run) -> bool:
        if succeeds(run, earlier):
            return True
        if earlier.failure:
            return self.request.take_over and not (run.job and earlier.job)
        is_cut_off = earlier.stage is RunStage.STARTED
        return is_cut_off and (not self.request.is_partial or not earlier.job)

    def _update(self, change: Callable[[Identity], None]) -> None:
        def updated(found: Identity | None) -> Identity | None:
            identity = self._with_ours(found)
            change(identity or self.identity)
            if identity:
                self.identity, self._is_saved = identity, True
            return identity

        with self._mutex:
            self.files.update(updated)
            self._borne_by.update(self.files.bearers())

    def _with_ours(self, found: Identity | None) -> Identity | None:
        """The identity to go on from. None if the root has become another attempt's."""
        ours = self.identity
        is_the_earlier = found and self.found and found.attempt.id == self.found.attempt.id
        if not found or (is_the_earlier and not self._is_saved and found.attempt.id != ours.attempt.id):
            return ours
        if found.attempt.id == ours.attempt.id:
            bearers = self.files.bearers()
            if self._run and bearers and set(found.roots) - self._borne_by - bearers:
                self._ousted = refusal(
                    "another machine shares only some of this attempt's roots", self.request
                )
                return None
            return (
                found
                if self._is_saved and found.attempt.number >= ours.attempt.number
                else _joined(found, ours)
            )
        if ours.roots:
            self._ousted = refusal("another attempt has begun in this root", self.request)
            return None
        # Both began in an empty root. Ours has sent nothing, and needs no finishing.
        theirs = found.attempt
        runs = tuple(replace(run, number=theirs.number + 1) for run in ours.attempt.runs)
        finishes = {ours.attempt.id: ours.attempt.number}
        attempt = replace(ours.attempt, number=0, job=theirs.job, finishes=finishes, runs=runs)
        return _joined(found, replace(ours, attempt=attempt, tokens={}))

    def _find_obstacle(self, round: Round, recorded: Attempt | None) -> Problem | None:
        self.read_marks()
        if why := self._why_superseded(round, self.identity):
            message = (
                f"this root no longer holds the round's attempt: {why}. So it replaces nothing more. To "
                "make its files count after all, run `uploader apply` with --fresh, or with --take-over "
                "--overwrite."
            )
            return Problem("other-attempt", message, ExitCode.HUB_REFUSES)
        if not recorded:
            return obstacle_to(round, self.attempt, is_running=self.request.run is not None)
        return rival_of(round, self.attempt)

    @staticmethod
    def _why_superseded(round: Round, identity: Identity) -> str:
        attempts, attempt = round.ledger.attempts, identity.attempt.id
        if attempt in attempts.ended:
            return "`uploader remove` has ended its attempt"
        if attempt in attempts.replaced:
            return "its attempt has been replaced"
        if attempt in attempts.continued:
            return "its attempt has been continued in another root"
        if not (recorded := attempts.latest.get(attempt)):
            return ""
        if attempt not in attempts.live:
            return "its attempt has given way to another"
        if recorded.token and recorded.token not in identity.tokens:
            return "its attempt has gone on in a copy of it"
        return ""


def _ended_with_nothing(round: Round) -> dict[str, int]:
    """The attempts of a round without files, but for those whose command may still be running."""
    if round.ledger.current:
        return {}
    idle = [each for each in round.attempts if all(run.stage is not RunStage.STARTED for run in each.runs)]
    return {attempt.id: attempt.number for attempt in idle if not round.is_finished(attempt)}


def _continuing(round: Round, attempt: Attempt, earlier: Attempt) -> Attempt:
    """The attempt with all that it takes over from an earlier one. A pass's failure is not among that."""
    runs = [replace(run, number=attempt.number + 1) for run in round.pending_runs(earlier)]
    runs += [replace(run, number=0) for run in round.done_runs(earlier)]
    known = {run.id for run in attempt.runs}
    return replace(
        attempt,
        continues={**earlier.continues, **attempt.continues, earlier.id: earlier.number},
        replaces=tuple(sorted({*attempt.replaces, *earlier.replaces})),
        finishes={**attempt.finishes, **earlier.finishes},
        extent=_widest(attempt.extent, earlier.extent),
        provenance=attempt.provenance.using(provenance_of(round, earlier).inputs),
        scratch=ScratchUse.USED if round.scratch is ScratchUse.USED else attempt.scratch,
        runs=(*attempt.runs, *(run for run in runs if run.id not in known)),
    )


def _joined(found: Identity, ours: Identity) -> Identity:
    """What the root has, with what this process knows besides."""
    theirs, own = found.attempt, ours.attempt
    known = {run.id for run in theirs.runs}
    attempt = replace(
        theirs,
        number=max(theirs.number, own.number),
        job=own.job,
        params=own.params,
        continues={**own.continues, **theirs.continues},
        replaces=tuple(sorted({*theirs.replaces, *own.replaces})),
        finishes={**own.finishes, **theirs.finishes},
        extent=_widest(theirs.extent, own.extent),
        provenance=replace(
            theirs.provenance.using(own.provenance.inputs),
            started=theirs.provenance.started or own.provenance.started,
            chains=own.provenance.chains,
        ),
        runs=(*theirs.runs, *(run for run in own.runs if run.id not in known)),
    )
    return replace(
        found,
        attempt=attempt,
        tokens=ours.tokens | found.tokens,
        marks=found.marks | ours.marks,
        holders=ours.holders | found.holders,
    )


def _caught_up(round: Round, attempt: Attempt, recorded: Attempt) -> tuple[Run, ...]:
    """The root's runs, with what only the records know: which are done, and which `close` has settled."""
    done = {run.id: run for run in round.done_runs(recorded)}
    pending = round.pending_runs(attempt)
    is_finished = round.is_finished(recorded)
    runs = []
    for run in attempt.runs:
        if run.failure and run not in pending:
            run = replace(run, failure="")
            if run.stage is RunStage.ENDED:
                continue
        is_given_up = is_finished and run.number <= recorded.number and not round.is_accepted(recorded)
        if run.id in done:
            runs.append(done[run.id])
        elif not is_given_up:
            runs.append(run)
    return tuple(runs)


def _widest(one: Extent, other: Extent) -> Extent:
    return max(one, other, key=list(Extent).index)
