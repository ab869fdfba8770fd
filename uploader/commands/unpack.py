"""`unpack`: restore a prefix, packed or not, with no manifest."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from uploader import limits
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.commands.fetch import RestoreResult, destination_at, of_a_part
from uploader.errors import passed
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, unrecorded_entry
from uploader.formats.split import LIST_SUFFIX, decode_list
from uploader.index.ledger import Ledger
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress, Say
from uploader.reading.download import is_as_listed
from uploader.reading.reader import Reader
from uploader.remote.consolidate import is_record, pack_files
from uploader.remote.prefix import Prefix
from uploader.remote.session import HubOptions, open_session
from uploader.remote.snapshot import RepoSnapshot
from uploader.round.results import collecting
from uploader.round.spread import signs_of_a_part
from uploader.threads import in_parallel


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
            hub = session.hub
            snapshot, files = place.read(hub, progress)
            for path, error in snapshot.packs.damaged.items():
                message = (
                    f"this shard is damaged: {error}. Restore it from the repo's history, if that has one."
                )
                result.add(Problem("damaged-shard", message, ExitCode.HUB_MISMATCH, path))
            internal = pack_files(files) - snapshot.packs.damaged.keys()
            plain = {
                blob.path: blob for blob in files if blob.path not in internal and not is_record(blob.path)
            }
            entries = {
                line.target: line
                for line in filter(
                    None, map(snapshot.packs.member, filter(place.holds, snapshot.packs.targets()))
                )
            }
            findings: list[Problem] = []
            ledgers = place.ledgers(hub, snapshot, entries.keys(), findings)
            findings += signs_of_a_part(place.repo, place.holds, ledgers)
            for path in _removed(entries, ledgers.values(), place.repo):
                del entries[path]
            result.add(*of_a_part(findings, is_accepted=unfinished))
            entries |= _joined(snapshot, plain, result)
            entries |= {
                path: unrecorded_entry(path, blob.size, blob.sha256, snapshot.repo, (blob,))
                for path, blob in plain.items()
            }
            wanted = [
                snapshot.view.place(e)._replace(path=place.below(path)) for path, e in sorted(entries.items())
            ]
            reader = Reader(hub, progress)
            destination.is_as_listed = partial(is_as_listed, snapshot.view.destination)
            try:
                reader.restore(wanted, destination)
            finally:
                result.note(reader.restored)
    return passed(result)


def _removed(members: dict[str, Entry], ledgers: Iterable[Ledger], repo: Repo) -> list[str]:
    """The members that have left every round which had them. Older releases left their lines in."""
    dead: set[tuple[Repo, str, str]] = set()
    living: set[tuple[Repo, str, str]] = set()
    for ledger in ledgers:
        dead.update((entry.repo, entry.target, entry.sha256) for entry in ledger.dead())
        living.update((entry.repo, entry.target, entry.sha256) for entry in ledger.current.values())
    dead -= living
    return [path for path, member in members.items() if (repo, path, member.sha256) in dead]


def _joined(snapshot: RepoSnapshot, plain: dict[str, Blob], result: UnpackResult) -> dict[str, Entry]:
    """The split files. Their lists and parts are taken out of `plain`."""
    named = [
        b for b in plain.values() if b.path.endswith(LIST_SUFFIX) and b.size <= limits.REGULAR_FILE_BYTES
    ]
    lists = in_parallel(lambda blob: decode_list(blob.path, snapshot.view.read_checked(blob)), named)
    joined = {}
    for blob, found in zip(named, lists, strict=True):
        if not found or found.source in plain:
            continue
        if absent := [path for path in found.parts if path not in plain]:
            message = f"its part {absent[0]} is not in this repo, so the others are restored as they are."
            result.add(Problem("not-on-hub", message, ExitCode.HUB_MISMATCH, found.source))
            continue
        listing, *parts = (plain.pop(path) for path in (blob.path, *found.parts))
        joined[found.source] = unrecorded_entry(
            found.source, sum(p.size for p in parts), found.sha256, snapshot.repo, (listing, *parts)
        )
    return joined
