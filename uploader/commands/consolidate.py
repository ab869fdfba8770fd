"""`consolidate`: pack a prefix that is on the Hub already, to free file slots in a full repo."""

from dataclasses import dataclass, field
from typing import Any

from uploader.commands.defaults import COMMITS_PER_HOUR, RETRY_BUDGET, STALL_TIMEOUT
from uploader.errors import passed, usage_error
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress, Say
from uploader.remote.consolidate import Consolidation, estimated_seconds, estimated_shards, sort_files
from uploader.remote.prefix import Prefix
from uploader.remote.session import HubOptions, open_session
from uploader.round.results import HubResult, collecting
from uploader.text import counted, human_duration


@dataclass(kw_only=True)
class ConsolidateResult(HubResult):
    """In a dry run, `packed` and `shards` are estimates. `left` counts the files that stay, by reason."""

    dry_run: bool
    packed: int = 0
    shards: int = 0
    left: dict[str, int] = field(default_factory=dict)
    estimated_seconds: float = 0.0

    def _is_a_proof(self) -> bool:
        return not self.dry_run

    @property
    def files_won(self) -> int:
        return self.packed - 2 * self.shards

    def to_json(self) -> dict[str, Any]:
        names = ("dry_run", "packed", "shards", "files_won", "left", "estimated_seconds")
        return super().to_json() | {name: getattr(self, name) for name in names}


def consolidate(
    repo: str,
    prefix: str,
    *,
    yes: bool = False,
    type: str = "dataset",
    commits_per_hour: int = COMMITS_PER_HOUR,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> ConsolidateResult:
    """Replace the small files under a prefix with shards. Without `yes`, only say what that would free."""
    result = ConsolidateResult(dry_run=not yes, rehearsal=sandbox is not None)
    with collecting(result), Progress(say) as progress:
        place = Prefix.of(repo, type, prefix)
        if place.repo.is_bucket:
            raise usage_error("a bucket has no cap on its files, so there is no slot to free.")
        if commits_per_hour < 1:
            raise usage_error("--commits-per-hour has to be at least 1.")
        with open_session(HubOptions(sandbox, retry_budget, stall_timeout), progress, result) as session:
            hub = session.hub
            snapshot, files = place.read(hub, progress)
            packable, left = sort_files(files)
            shards = estimated_shards(packable)
            result.left, result.packed, result.shards = dict(left), sum(shards), len(shards)
            result.estimated_seconds = round(estimated_seconds(sum(shards), len(shards), commits_per_hour), 1)
            if yes and shards:
                progress.say(
                    f"packing {counted(sum(shards), 'file')} takes about "
                    f"{human_duration(result.estimated_seconds)}"
                )
                work = Consolidation(
                    hub, place.repo, place.path, snapshot.packs.next_number, commits_per_hour, progress
                )
                try:
                    work.run(snapshot.view, packable)
                finally:
                    result.packed, result.shards = sum(work.shards), len(work.shards)
                    message = "was changed or removed by someone else meanwhile, and is left as it is."
                    result.add(*(Problem("changed", message, ExitCode.OK, path) for path in work.changed))
    return passed(result)
