"""Tells the Hub how a pass over a whole disk has ended: by a seal if it held, and else by a failure.

The seal rides in the commits that carry the files, so it normally costs no commit of its own.
round/state.py reads both.
"""

import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from typing import NamedTuple

from uploader.disk.cache import Cache
from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.outputs import Outputs
from uploader.disk.walk import DiskFile
from uploader.errors import UploaderError
from uploader.filetypes import has_binary_name
from uploader.formats.ledger import Ledger, file_sets
from uploader.formats.record import Entry, Failure, FileSet, LeftFile, Record
from uploader.hub.failures import HubFailure
from uploader.paths import is_utf8
from uploader.problems import ExitCode, Problem, worst
from uploader.progress import Say
from uploader.remote.bookkeeping import commit_record, homes_for_records
from uploader.remote.chains import ChainRepo
from uploader.remote.round import RemoteRound
from uploader.round.fates import Fates
from uploader.round.rows import PassLog
from uploader.round.state import RoundState, Standing, hashed_name, standing_of
from uploader.round.tree import RoundTree
from uploader.text import redact
from uploader.threads import spawn
from uploader.upload.changes import Work

_MOST_LEFT_TO_NAME = 20_000
_MOST_BYTES_TO_HASH = 256_000_000
# The files are safe, or the run fails anyway: either way the GPUs should not wait long for a note.
_NOTE_BUDGET_SECONDS = 60.0
_AFTER_AN_ERROR_SECONDS = 20.0
# A file that fails so has to change before it can arrive.
_CHANGES_FIRST = ("changed", "secret")


class Job(NamedTuple):
    """The command of `run`, by its hash. `failure` says how it failed, if it did."""

    digest: str
    failure: str = ""
    is_resumed: bool = False


class Outcome:
    def __init__(
        self,
        remote: RemoteRound,
        outputs: Outputs,
        machine: str,
        fates: Fates,
        log: PassLog,
        say: Say,
        job: Job | None = None,
    ) -> None:
        self._job = job or Job("")
        self._remote, self._outputs, self._machine = remote, outputs, machine
        self._rules, self._scope = outputs.rules, outputs.scope
        self._fates, self._log, self._say = fates, log, say
        self._before = standing_of(remote, self._rules)
        self._expected: set[FileSet] = set()
        self.notes = Record(lifted=self._before.lapsed(), params=dict(self._rules.manifest.params))

    def foresee(self, tree: RoundTree, work: Iterable[Work]) -> None:
        """Work out what the records will add up to, once this is sent. If all is well, seal that."""
        if self._scope.is_narrow:
            return
        ledger = self._before.ledger
        new = {
            e.path: e
            for e in self._fates.verified_entries()
            if not _counts_alike(e, ledger.current.get(e.path))
        }
        new.update((entry.path, entry) for each in work for entry in each.entries())
        leaving = {path for departure in tree.departures for path in departure.paths}
        files = chain((entry for path, entry in ledger.current.items() if path not in new), new.values())
        sets = file_sets(e for e in files if e.path not in leaving) if new or leaving else ledger.file_sets
        # A partial pass says nothing of other disks, and no pass speaks for one that still has files to send.
        others = {entry.by for entry in tree.elsewhere.values()} - {self._machine} - self._before.vouched
        unseen = others if self._scope.partial else others & self._before.cut_short
        sets = {each for each in sets if each.by not in unseen}
        self._expected = sets
        if not self._job.failure and not self._fates.has_errors() and not tree.missing():
            self.notes = replace(self.notes, seals=[self._before.seal(self._machine, sets)])

    def announce(self, items: list[LocalFile], *, has_commits: bool) -> None:
        """A pass with a deadline records its failure in advance, and its files lift that as they land."""
        ledger = self._before.ledger
        unsent = [i for i in items if not (entry := ledger.current.get(i.path)) or entry.size != i.file.size]
        if self._scope.is_narrow or not unsent:
            return
        left = tuple(
            _named(LeftFile(i.path, False, ledger.version_of(i.path))) for i in unsent[:_MOST_LEFT_TO_NAME]
        )
        failure = Failure(
            uuid.uuid4().hex[:16], self._machine, "its deadline", left, len(left) == len(unsent)
        )
        record = replace(self.notes, failures=[failure])
        if not has_commits:
            self._commit("a pass with a deadline has begun", partial(self._hidden_if_public, record))
            self._log.standing = None
            return
        # It rides in the next commits, to whichever repo they go.
        members = [member for some in self._remote.members.values() for member in some]
        self.notes = self._hidden_if_public(record, min(members, key=lambda member: member.is_private))

    def record(self, *, keep_going: bool) -> None:
        """After the last check. It commits only if the records do not tell the outcome yet."""
        standing = self._log.standing = standing_of(self._remote, self._rules)
        stranded = replace(self._remote.stranded(), entries=[])
        if stranded.removed or stranded.failures:
            self._commit("carry records over from a former repo", partial(self._hidden_if_public, stranded))
        if self._scope.is_narrow:
            self._warn_of_others(standing.failures)
        elif not self._job.failure and not self._fates.has_errors():
            self._record_success(standing)
        elif keep_going or self._log.commits or standing.state is not RoundState.EMPTY:
            self._record_failure(standing, None)

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        """An error that ends the pass is a failure too. The Hub may be its cause, so the try is brief."""
        try:
            yield
        except (HubFailure, UploaderError) as error:
            problem = error.problem() if isinstance(error, HubFailure) else error.problems[0]
            if not self._scope.is_narrow and not self._fates.is_concluded and problem.kind != "token":
                trying = spawn(self._record_error, problem)
                if wait([trying], _AFTER_AN_ERROR_SECONDS).done:
                    trying.result()
                else:
                    self._not_recorded("the Hub did not answer in time")
            raise

    def _record_error(self, problem: Problem) -> None:
        # While the Hub is failing, a round that shows as unfinished is not worth another request.
        is_passing_trouble = problem.exit_code is ExitCode.HUB_FAILING
        if not self._before.passes and (
            is_passing_trouble or not (self._log.commits or self._before.ledger.current)
        ):
            return
        try:
            self._remote.refresh()
        except (HubFailure, UploaderError) as error:
            self._not_recorded(str(error))
            return
        self._log.standing = standing_of(self._remote, self._rules)
        self._record_failure(self._log.standing, problem)

    def _record_success(self, standing: Standing) -> None:
        ledger = standing.ledger

        def is_made_good(failure: Failure) -> bool:
            """The command that failed has been resumed, and the whole round holds."""
            return self._job.is_resumed and failure.job == self._job.digest and not self._scope.partial

        lifted = [
            f.id
            for f in standing.failures
            if f.by == self._machine or is_made_good(f) or self._accounts_for(standing, f)
        ]
        # What others have added meanwhile is for their own passes to vouch for.
        sets = {each for each in ledger.file_sets if each in self._expected or each.by == self._machine}
        is_sealed = standing.state is RoundState.UNKNOWN or all(each.by in standing.vouched for each in sets)
        if lifted or not is_sealed:
            seals = [] if standing.closing else [standing.seal(self._machine, sets)]
            record = replace(self.notes, failures=[], seals=seals, lifted=[*lifted, *standing.lapsed()])
            self._commit("nothing is left on one disk", lambda member: record)
        self._warn_of_others([failure for failure in standing.failures if failure.id not in lifted])

    def _record_failure(self, standing: Standing, ending: Problem | None) -> None:
        left = sorted(self._left(standing.ledger))
        own = [failure for failure in standing.failures if failure.by == self._machine]
        self._warn_of_others(standing.failures)
        if not left and not self._job.failure:
            return
        errors = [p for p in (*self._fates.problems(was_cut_short=True), ending) if p and not p.is_warning]
        cause = f"exit {worst(p.exit_code for p in errors):d} ({', '.join(sorted({p.kind for p in errors}))})"
        named = tuple(left[:_MOST_LEFT_TO_NAME])
        if not self._job.failure and any(
            failure.left in (named, tuple(map(_hashed, named))) for failure in own
        ):
            return
        # Nobody knows what lies in a folder that could not be listed, so no rule can account for it.
        is_blind = any(
            each.kind in ("root", "unreadable") and each.may_be_folder for each in self._fates.disk.oddities
        )
        names_all = len(named) == len(left) and not is_blind
        failure = Failure(uuid.uuid4().hex[:16], self._machine, cause, named, names_all)
        if self._job.failure:
            # Only a resumed run can make good a command's failure, and only if no file was left as well.
            failure = failure._replace(
                cause=self._job.failure, names_all=False, job="" if left else self._job.digest
            )
        record = Record(failures=[failure], lifted=[earlier.id for earlier in own], params=self.notes.params)
        # Until it is recorded, the round passes elsewhere: that is worth the whole retry budget.
        is_urgent = standing.passes and not ending
        self._commit(
            "a pass has left files behind", partial(self._hidden_if_public, record), is_urgent=is_urgent
        )

    def _left(self, ledger: Ledger) -> Iterator[LeftFile]:
        def left(path: str, size: int = -1, sha256: str = "", is_binary: bool = False) -> LeftFile:
            return _named(LeftFile(path, False, ledger.version_of(path), size, sha256, is_binary))

        disk = self._fates.disk
        for path, fate in self._fates.items():
            if not fate.file or fate.is_safe:
                continue
            recorded, is_binary = ledger.current.get(path), has_binary_name(path)
            if any(entry.sha256 == fate.sha256 for entry in ledger.ties.get(path, ())):
                continue  # It lost a race, which the records show, and its bytes are on the Hub.
            if not fate.problem and recorded and recorded.sha256 == fate.sha256:
                continue  # The pass ended before it could verify it.
            if fate.file.artifact.mutable or (fate.problem and fate.problem.kind in _CHANGES_FIRST):
                yield left(path, is_binary=is_binary)
            else:
                yield left(path, fate.file.file.size, fate.sha256 or "", is_binary)
        unpushed = [file for file, _ in disk.in_git if not self._fates.is_safe(file.path)]
        # An undeclared file may be a short secret, which its hash would give away.
        is_private = all(member.is_private for members in self._remote.members.values() for member in members)
        hashes = self._hashes([*unpushed, *disk.undeclared] if is_private else unpushed)
        for number, file in enumerate(disk.undeclared):
            is_binary = number < _MOST_LEFT_TO_NAME and self._is_binary(file.path)
            yield left(file.path, file.size, hashes.get(file.path, ""), is_binary)
        yield from (left(file.path, sha256=hashes.get(file.path, "")) for file in unpushed)
        yield from (left(oddity.path) for oddity in disk.oddities)
        changed = {
            p.path
            for p in self._fates.problems(was_cut_short=True)
            if p.kind == "changed" and not p.is_warning
        }
        yield from (left(path) for path in changed if path and not self._fates.get(path))

    def _hashes(self, files: list[DiskFile]) -> dict[str, str]:
        """Of the smaller files, so that another pod's file of the same name and size is not taken for one."""
        by_size = sorted(files, key=lambda file: file.size)[:_MOST_LEFT_TO_NAME]
        affordable = bisect_right(list(accumulate(file.size for file in by_size)), _MOST_BYTES_TO_HASH)
        hasher = Hasher(
            self._outputs.roots, Cache(None, lambda line: None), self._outputs.watchdog, scan=False
        )
        # One that cannot be read is named all the same, without a hash.
        hasher.read(by_size[:affordable])
        return {path: digest.sha256 for path, digest in hasher.digests.items()}

    def _is_binary(self, path: str) -> bool:
        return self._outputs.watchdog.run("a file was sampled", lambda: self._outputs.is_binary(path))

    def _accounts_for(self, standing: Standing, failure: Failure) -> bool:
        """Whether the files that another machine left are on this disk too, and a rule takes them."""
        disk = self._fates.disk
        given_up = {hashed_name(file.path) for file, _ in (*disk.discarded, *disk.ignored)}
        return failure.names_all and all(
            _hashed(file).name in given_up for file in standing.still_left(failure)
        )

    def _warn_of_others(self, failures: list[Failure]) -> None:
        standing = self._log.standing or self._before
        others = [f for f in failures if f.by != self._machine or self._scope.is_narrow]
        self._fates.report(Problem("unfinished", standing.describe(f), ExitCode.OK) for f in others)

    @staticmethod
    def _hidden_if_public(record: Record, member: ChainRepo) -> Record:
        if member.is_private:
            return record
        return replace(
            record, failures=[f._replace(left=tuple(map(_hashed, f.left))) for f in record.failures]
        )

    def _commit(
        self, summary: str, record_for: Callable[[ChainRepo], Record], *, is_urgent: bool = False
    ) -> None:
        remote = self._remote
        in_use = dict.fromkeys(artifact.chain for artifact in self._rules.manifest.artifacts)
        budget = remote.hub.connection.new_budget(at_most=None if is_urgent else _NOTE_BUDGET_SECONDS)
        try:
            homes = homes_for_records(remote, in_use)
            self._log.commits.append(commit_record(remote, homes, record_for, summary, self._say, budget))
            remote.refresh()
        except (HubFailure, UploaderError) as error:
            self._not_recorded(str(error))
        else:
            self._log.standing = standing_of(remote, self._rules)

    def _not_recorded(self, cause: str) -> None:
        message = (
            "the outcome of this pass could not be recorded on the Hub, "
            "so the round's state does not show it: "
            f"{cause.rstrip('.')}. Run the same command again."
        )
        self._fates.report([Problem("state-not-recorded", message, ExitCode.OK)])


def _named(file: LeftFile) -> LeftFile:
    """A path that JSON cannot hold, or that shows a token, goes by its hash in any repo."""
    return file if is_utf8(file.name) and redact(file.name) == file.name else _hashed(file)


def _hashed(file: LeftFile) -> LeftFile:
    return file if file.is_hashed else file._replace(name=hashed_name(file.name), is_hashed=True)


def _counts_alike(entry: Entry, recorded: Entry | None) -> bool:
    """Whether a seal cannot tell the two apart."""
    return recorded is not None and entry.sha256 == recorded.sha256 and entry.by == recorded.by
