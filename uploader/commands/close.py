"""`close`: accept a round as it is on the Hub."""

from dataclasses import dataclass, field
from typing import Any

from uploader.commands.amending import amending, checked_reason
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.errors import UploaderError, passed
from uploader.formats.attempts import Closing, ScratchUse
from uploader.formats.record import Record
from uploader.manifest.load import ManifestSource, load_manifest, source_name
from uploader.manifest.params import Params
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress, Say
from uploader.remote.bookkeeping import commit_note, tell_of_division
from uploader.remote.division import unseen_repos
from uploader.remote.session import HubOptions
from uploader.round.judge import RoundState, describe_unseen, judge
from uploader.round.model import round_of
from uploader.round.results import RoundResult, collecting
from uploader.round.tree import NO_RECORDS


@dataclass(kw_only=True)
class CloseResult(RoundResult):
    """`accepted` has the failures and the missing files that closing has put aside."""

    accepted: list[Problem] = field(default_factory=list)
    commits: int = 0

    def to_json(self) -> dict[str, Any]:
        accepted = [problem.to_json() for problem in self.accepted]
        return super().to_json() | {"accepted": accepted, "commits": self.commits}


def close(
    manifest: ManifestSource,
    reason: str,
    *,
    params: Params | None = None,
    resolved: StrPath | None = None,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> CloseResult:
    """Finish the round's attempts, and stop judging what is missing, until one of them goes on."""
    result = CloseResult(manifest=source_name(manifest), rehearsal=sandbox is not None)
    with collecting(result), Progress(say) as progress:
        reason, loaded = checked_reason(reason), load_manifest(manifest, params)
        result.round = loaded.round
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        with amending(result, loaded, resolved, options, progress) as (remote, tree):
            round = round_of(remote, tree.rules)
            judgement = judge(round)
            if judgement.state is RoundState.EMPTY:
                raise UploaderError.of(NO_RECORDS)
            if not round.closing or (round.closing.has_scratch and round.scratch is not ScratchUse.USED):
                accepted = [*judgement.findings(failed=ExitCode.OK, open=ExitCode.OK), *tree.missing()]
                passes = {attempt.id: attempt.number for attempt in round.attempts}
                has_scratch = any(round.ledger.counts.by_repo[bucket] for bucket in remote.scratch.homes)
                record = Record(closings=[Closing(reason, passes, len(round.ledger.current), has_scratch)])
                commit_note(remote, loaded, record, "close", progress.say)
                result.accepted, result.commits = accepted, 1
                remote.refresh()
            result.commits += len(tell_of_division(remote, gives_up_unseen=True))
            if unseen := unseen_repos(remote):
                result.add(Problem("unfinished", describe_unseen(unseen), ExitCode.HUB_MISMATCH))
        if result.state != RoundState.CLOSED and not result.problems:
            message = (
                "the round was written to while it was being closed. Look at it anew, and run this again."
            )
            result.add(Problem("unfinished", message, ExitCode.HUB_MISMATCH))
    return passed(result)
