"""`unpack`: restore a prefix, packed or not, with no manifest."""

from dataclasses import dataclass

from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.commands.fetch import RestoreResult, destination_at, of_a_part
from uploader.errors import passed
from uploader.paths import StrPath
from uploader.progress import Progress, Say
from uploader.reading.prefix_files import files_under
from uploader.reading.reader import Reader
from uploader.remote.prefix import Prefix
from uploader.remote.session import HubOptions, open_session
from uploader.round.results import collecting


@dataclass(kw_only=True)
class UnpackResult(RestoreResult):
    pass


def unpack(
    repo: str,
    prefix: str,
    to: StrPath,
    *,
    type: str = "dataset",
    overwrite: bool = False,
    unfinished: bool = False,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> UnpackResult:
    """Restore what lies under a prefix at the repo's head: shards are opened, and parts are joined."""
    result = UnpackResult(rehearsal=sandbox is not None)
    with collecting(result), Progress(say) as progress:
        place, destination = Prefix.of(repo, type, prefix), destination_at(to, overwrite)
        result.to = destination.folder
        with open_session(HubOptions(sandbox, retry_budget, stall_timeout), progress, result) as session:
            found = files_under(session.hub, place, progress)
            result.add(*found.problems, *of_a_part(found.findings, is_accepted=unfinished))
            reader = Reader(session.hub, progress)
            try:
                reader.restore(found.entries, destination)
            finally:
                result.note(reader.restored)
    return passed(result)
