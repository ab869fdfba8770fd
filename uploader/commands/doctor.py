"""`doctor`: for the first minute on a new pod, and for bug reports, check all that an upload depends on."""

import logging
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from uploader.commands.trial_round import trial_round
from uploader.diagnosis import access
from uploader.diagnosis.bucket_guesses import BUCKET_EXPERIMENTS, BucketBench
from uploader.diagnosis.checklist import MachineChecks, Subject, silent_disk
from uploader.diagnosis.checks import (
    Check,
    checked,
    findings_of,
    skipped,
)
from uploader.diagnosis.experiments import Guess, outcomes
from uploader.diagnosis.guesses import try_guesses, untried
from uploader.diagnosis.trial_repo import scratch_name, scratch_repo
from uploader.disk.roots import Roots
from uploader.errors import Result, UploaderError, passed, usage_error
from uploader.formats.blobs import Repo
from uploader.hub.client import Hub
from uploader.hub.failures import HubFailure, Kind, problems_of
from uploader.manifest.load import ManifestSource, load_manifest, source_name
from uploader.manifest.model import Manifest
from uploader.manifest.params import Params
from uploader.manifest.variables import RootOverride
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress, Say
from uploader.remote.session import HubOptions, open_session
from uploader.round.arguments import root_of
from uploader.round.results import collecting
from uploader.threads import spawn

logger = logging.getLogger(__name__)

# With Python's start and the end of the worker, this keeps the command within 30 s.
DEADLINE_SECONDS = 20.0
LOOKING = HubOptions(sandbox=None, retry_budget=2.0, stall_timeout=12.0)
# The Hub takes up to a minute for a commit.
LIVE = HubOptions(sandbox=None, retry_budget=60.0, stall_timeout=90.0)
_GIT_SECONDS = 12.0


@dataclass(kw_only=True)
class DoctorResult(Result):
    """`guesses` and `scratch_repo` are those of `live`."""

    manifest: str | None = None
    checks: list[Check] = field(default_factory=list)
    guesses: list[Guess] = field(default_factory=list)
    scratch_repo: str | None = None

    def _is_a_proof(self) -> bool:
        return True

    def note(self, *checks: Check) -> None:
        self.checks += checks
        self.add(*(new for new in findings_of(checks) if new not in self.problems + self.warnings))

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "manifest": self.manifest,
            "checks": [check.to_json() for check in self.checks],
            "guesses": [guess.to_json() for guess in self.guesses],
            "scratch_repo": self.scratch_repo,
        }


class _Loaded(NamedTuple):
    """The manifest and its roots, as far as they could be had, and the row that says so."""

    check: Check
    manifest: Manifest | None = None
    roots: Roots | None = None


def doctor(
    manifest: ManifestSource | None = None,
    *,
    params: Params | None = None,
    root: RootOverride = None,
    live: str | None = None,
    say: Say | None = None,
) -> DoctorResult:
    """Check this machine and its way to the Hub. It writes there only under the namespace `live`."""
    result = DoctorResult(manifest=None if manifest is None else source_name(manifest))
    with collecting(result), Progress(say) as progress:
        if manifest is None and (params or root):
            raise usage_error("--set and --root go with a manifest. Name one, or drop them.")
        repo = None if live is None else scratch_name(live)
        progress.stage("checking")
        _look(result, spawn(_subject, manifest, params, root))
        if repo:
            try:
                _try_live(result, repo, progress)
            finally:
                result.guesses += untried(result.guesses)
    return passed(result)


def _subject(source: ManifestSource | None, params: Params | None, root: RootOverride) -> _Loaded:
    if source is None:
        return _Loaded(skipped("manifest", "none was named"))
    manifest = None
    try:
        manifest = load_manifest(source, params)
        return _Loaded(checked("manifest", f"round {manifest.round}"), manifest, root_of(manifest, root))
    except UploaderError as error:
        return _Loaded(checked("manifest", source_name(source), *error.problems), manifest)


def _look(result: DoctorResult, loading: Future[_Loaded]) -> None:
    """All checks run side by side, since any of them may hang."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    wait([loading], timeout=DEADLINE_SECONDS / 4)
    if loading.done():
        subject = loading.result()
    else:
        subject = _Loaded(checked("manifest", "no answer", silent_disk("manifest")))
    of_the_machine = MachineChecks(Subject(subject.manifest, subject.roots, _GIT_SECONDS), before_a_job=False)
    on_the_way = _check_access(subject.manifest, deadline)
    versions, *others = of_the_machine.rows(deadline)
    result.note(versions, subject.check, *on_the_way, *others)


def _check_access(manifest: Manifest | None, deadline: float) -> list[Check]:
    rows: list[Check] = []

    def gather(hub: Hub) -> None:
        # One by one, so that the rows before a check that hangs are kept.
        for row in access.check_access(hub, manifest):
            rows.append(row)

    # A row says why its check failed, so the tries on the way are only logged.
    quiet = Progress(logger.debug)
    try:
        with open_session(LOOKING, quiet, Result()) as session:
            gathering = spawn(gather, session.hub)
            is_done = bool(wait([gathering], timeout=max(deadline - time.monotonic(), 0)).done)
            found = list(rows)
            if is_done:
                gathering.result()
            elif len(found) < len(access.ROWS):
                found.append(access.unanswered(session.hub, access.ROWS[len(found)]))
    except HubFailure as failure:
        found = [checked("client", "cannot be started", failure.problem())]
    return [*found, *(skipped(name, "needs a check that failed") for name in access.ROWS[len(found) :])]


def _try_live(result: DoctorResult, repo: Repo, progress: Progress) -> None:
    if result.problems:
        result.note(skipped("live", "mend what failed first"))
        return
    progress.stage("trying a round in a scratch repo")
    try:
        with (
            open_session(LIVE, progress, Result()) as session,
            scratch_repo(session.hub, repo, result.note) as scratch,
        ):
            result.scratch_repo = repo.id
            result.note(checked("scratch repo", f"{repo.id} is created"))
            if scratch.head.private:
                for check in trial_round(repo, LIVE, logger.debug):
                    result.note(check)
                    progress.say(f"{check.name}: {check.status}")
            progress.stage("trying the guesses about the Hub")
            for guess, finding in try_guesses(session.hub, scratch):
                result.guesses.append(guess)
                result.add(*filter(None, [finding]))
            if scratch.head.private:
                _try_a_bucket(result, session.hub, repo._replace(type="bucket"))
    except (HubFailure, UploaderError) as error:
        result.note(checked("live", "was cut short", *problems_of(error)))
    except OSError as error:
        message = f"cannot keep the trial's files ({error}). Set TMPDIR to a folder with some room."
        result.note(checked("live", "was cut short", Problem("local-write", message, ExitCode.DISK)))


def _try_a_bucket(result: DoctorResult, hub: Hub, bucket: Repo) -> None:
    def note_failure(check: Check) -> None:
        if check.findings:
            result.note(check)

    try:
        hub.bucket(bucket).require_xet()
        with scratch_repo(hub, bucket, note_failure) as trial:
            if not trial.head.private:
                raise HubFailure(Kind.NO_BUCKETS, "one that was to be private came back public")
            for guess, finding in outcomes(BUCKET_EXPERIMENTS, BucketBench(hub, bucket)):
                result.guesses.append(guess)
                result.add(*filter(None, [finding]))
    except HubFailure as failure:
        if failure.kind not in (Kind.NO_BUCKETS, Kind.TOKEN, Kind.REFUSED):
            raise
        result.add(
            Problem(
                "no-buckets", f"buckets were not tried, and scratch cannot be used: {failure}.", ExitCode.OK
            )
        )
