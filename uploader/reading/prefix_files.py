"""The files under a prefix, whoever put them there: shards are opened, and parts are joined."""

from collections.abc import Iterable
from typing import NamedTuple

from uploader import limits
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, unrecorded_entry
from uploader.formats.split import LIST_SUFFIX, decode_list
from uploader.hub.client import Hub
from uploader.index.ledger import Ledger
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress
from uploader.remote.consolidate import is_record, pack_files
from uploader.remote.prefix import Prefix
from uploader.remote.snapshot import RepoSnapshot
from uploader.round.spread import signs_of_a_part
from uploader.threads import in_parallel


class PrefixFiles(NamedTuple):
    """Paths start at the prefix. `problems` name what is left out; `findings` say that it is not whole."""

    entries: list[Entry]
    problems: list[Problem]
    findings: list[Problem]


def files_under(hub: Hub, place: Prefix, progress: Progress) -> PrefixFiles:
    snapshot, files = place.read(hub, progress)
    problems: list[Problem] = []
    findings: list[Problem] = []
    for path, error in snapshot.packs.damaged.items():
        message = f"this shard is damaged: {error}. Restore it from the repo's history, if that has one."
        problems.append(Problem("damaged-shard", message, ExitCode.HUB_MISMATCH, path))
    internal = pack_files(files) - snapshot.packs.damaged.keys()
    plain = {blob.path: blob for blob in files if blob.path not in internal and not is_record(blob.path)}
    lines = filter(None, map(snapshot.packs.member, filter(place.holds, snapshot.packs.targets())))
    entries = {line.target: line for line in lines}
    ledgers = place.ledgers(hub, snapshot, entries.keys(), findings)
    findings += signs_of_a_part(place.repo, place.holds, ledgers)
    for path in _removed(entries, ledgers.values(), place.repo):
        del entries[path]
    entries |= _joined(snapshot, plain, problems)
    entries |= {
        path: unrecorded_entry(path, blob.size, blob.sha256, snapshot.repo, (blob,))
        for path, blob in plain.items()
    }
    placed = [
        snapshot.view.place(each)._replace(path=place.below(path)) for path, each in sorted(entries.items())
    ]
    return PrefixFiles(placed, problems, findings)


def _removed(members: dict[str, Entry], ledgers: Iterable[Ledger], repo: Repo) -> list[str]:
    """The members that have left every round which had them. Older releases left their lines in."""
    dead: set[tuple[Repo, str, str]] = set()
    living: set[tuple[Repo, str, str]] = set()
    for ledger in ledgers:
        dead.update((entry.repo, entry.target, entry.sha256) for entry in ledger.dead())
        living.update((entry.repo, entry.target, entry.sha256) for entry in ledger.current.values())
    dead -= living
    return [path for path, member in members.items() if (repo, path, member.sha256) in dead]


def _joined(snapshot: RepoSnapshot, plain: dict[str, Blob], problems: list[Problem]) -> dict[str, Entry]:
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
            problems.append(Problem("not-on-hub", message, ExitCode.HUB_MISMATCH, found.source))
            continue
        listing, *parts = (plain.pop(path) for path in (blob.path, *found.parts))
        joined[found.source] = unrecorded_entry(
            found.source, sum(p.size for p in parts), found.sha256, snapshot.repo, (listing, *parts)
        )
    return joined
