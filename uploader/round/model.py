"""A round as its records tell it at one moment, read by today's manifest."""

from dataclasses import dataclass, replace
from functools import cached_property

from uploader.formats.attempts import Attempt, Closing, Run, RunStage, ScratchUse, Stage
from uploader.index.ledger import Ledger, Share
from uploader.lists import grouped
from uploader.manifest.params import as_options
from uploader.manifest.rules import Rules
from uploader.problems import ExitCode, Problem
from uploader.remote.division import unseen_repos
from uploader.remote.round import RemoteRound
from uploader.text import one_line


@dataclass(frozen=True)
class RecordedRound:
    """What the records tell with no manifest."""

    ledger: Ledger

    @property
    def attempts(self) -> list[Attempt]:
        """Those that nobody has continued, replaced or ended."""
        return list(self.ledger.attempts.live.values())

    def has_files(self, attempt: Attempt) -> bool:
        return bool(self.ledger.shares.get(attempt.id, Share()).files)

    def is_finished(self, attempt: Attempt) -> bool:
        if self.is_accepted(attempt):
            return True
        if attempt.stage is not Stage.FINISHED:
            return False
        has_landed = self.ledger.landed(attempt) >= attempt.files
        return has_landed and not self.ledger.shares.get(attempt.id, Share()).provisional

    def is_accepted(self, attempt: Attempt) -> bool:
        return self.ledger.attempts.is_accepted(attempt.id, attempt.number)

    def pending_runs(self, attempt: Attempt) -> list[Run]:
        """Those that keep it from finishing: they have failed, or are not known to have ended."""
        runs = (run for run in attempt.runs if run.failure or run.stage is RunStage.STARTED)
        return [run for run in runs if not self.ledger.attempts.is_accepted(attempt.id, run.number)]

    def done_runs(self, attempt: Attempt) -> list[Run]:
        """Those whose command has succeeded, and whose outputs have all been recorded."""
        done = [run for run in attempt.runs if run.stage is RunStage.DONE]
        if self.is_finished(attempt):
            return done
        return [run for run in done if run.number < attempt.number and not attempt.failure]

    def failures(self, attempt: Attempt) -> list[str]:
        if self.is_accepted(attempt):
            return []
        causes = (*(run.failure for run in self.pending_runs(attempt)), attempt.failure)
        return list(dict.fromkeys(filter(None, causes)))

    def jobs(self, attempt: Attempt) -> set[str]:
        """The names of all shares that it holds, with "" for the whole round."""
        latest = self.ledger.attempts.latest
        notes = [attempt, *(latest[other] for other in attempt.continues if other in latest)]
        return {note.job for note in notes} | {run.job for note in notes for run in note.runs if run.job}

    @cached_property
    def rivals(self) -> list[Attempt]:
        """Attempts that began unaware of each other, and have each recorded files for the same share."""
        authors = (each for each in self.attempts if each.id in self.ledger.attempts.authors)
        by_job = grouped(filter(self.has_files, authors), lambda attempt: attempt.job)
        return [attempt for some in by_job.values() if len(some) > 1 for attempt in some]

    @cached_property
    def closing(self) -> Closing | None:
        """That of `uploader close`, if no attempt has moved since."""
        for closing in sorted(self.ledger.closings, key=lambda closing: closing.files):
            covers = all(closing.attempts.get(each.id, -1) >= each.number for each in self.attempts)
            if self.attempts and covers and len(self.ledger.current) <= closing.files:
                return closing
        return None

    @property
    def relies_on_scratch(self) -> bool:
        """By the notes and closings, so that a reader who cannot see scratch knows what is missing."""
        if self.closing:
            return self.closing.has_scratch
        return any(attempt.scratch is ScratchUse.USED for attempt in self.attempts)

    @property
    def params(self) -> dict[str, str]:
        """The values that the round was made with."""
        return {name: value for attempt in self.attempts for name, value in attempt.params.items()}


@dataclass(frozen=True)
class Round(RecordedRound):
    """It never changes: `round_of` gives a new one.

    `damage` names the records that could not be read. Those in `unseen_repos` could not even be listed.
    `scratch` is what a new note has to say of that.
    """

    rules: Rules
    damage: tuple[Problem, ...] = ()
    unseen_repos: int = 0
    scratch: ScratchUse = ScratchUse.OPEN

    def other_values(self, attempts: list[Attempt] | None = None) -> Problem | None:
        """A problem if the files were made with other values of the parameters than the manifest has now."""
        ours = self.rules.manifest.params
        differences = []
        for attempt in self.attempts if attempts is None else attempts:
            theirs = {name: value for name, value in attempt.params.items() if ours.get(name, value) != value}
            if attempt.params and self.has_files(attempt):
                differences.append(theirs)
        # Older releases let jobs with different values share a round, and each of them still opens it.
        if not differences or not all(differences):
            return None
        message = (
            f"the round {one_line(self.rules.manifest.round)} was made with other values: "
            f"{one_line(as_options(differences[0]))}. Pass those. For these values, write `round` so that "
            "each job gets a name of its own; or replace that round with `run --fresh` or `apply --fresh`."
        )
        return Problem("other-attempt", message, ExitCode.HUB_REFUSES)


def round_of(remote: RemoteRound, rules: Rules) -> Round:
    """As of the last refresh."""
    scratch, has_records = remote.scratch, any(map(remote.heads.get, remote.scratch.homes))
    use = ScratchUse.USED if has_records else ScratchUse.UNUSED if scratch.unread else ScratchUse.OPEN
    round = Round(remote.ledger, rules, tuple(remote.damage()), unseen_repos(remote), use)
    if scratch.homes and not has_records and round.relies_on_scratch:
        return replace(round, unseen_repos=round.unseen_repos + 1)
    return round


def unread_scratch(remote: RemoteRound, exit_code: ExitCode | None = None) -> list[Problem]:
    """The failures to read scratch, unless the records show that it has nothing of the round."""
    round = RecordedRound(remote.ledger)
    unfinished = (attempt for attempt in round.attempts if not round.is_finished(attempt))
    may_have_some = any(attempt.scratch is not ScratchUse.UNUSED for attempt in unfinished)
    return remote.scratch.failures(exit_code) if may_have_some or round.relies_on_scratch else []
