"""The one gate through which a round's files in scratch are deleted. That cannot be undone.

It goes by a listing, so whatever a crash has left is found again. A key goes only if:

- the records name it, the round needs it no more, and its successor, if it has one, is found on the Hub now;
- or no record names it, and its pass is over, so that none ever will.

The records in scratch go last, once no attempt has a use for them.
"""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from uploader import limits
from uploader.disk.sources import Upload
from uploader.formats.attempts import Attempt, Attempts, ScratchUse, last_notes
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, Record
from uploader.hub.destination import View
from uploader.hub.messages import CommitRequest
from uploader.hub.publishing import commit_as_it_is
from uploader.index.ledger import Ledger
from uploader.lists import chunks
from uploader.manifest.model import Manifest
from uploader.progress import Say
from uploader.remote.bookkeeping import commit_note
from uploader.remote.round import RemoteRound
from uploader.remote.scratch import Key

_LONGEST_PASS_SECONDS = 24 * 3600.0


@dataclass
class Contents:
    """The files in a round's homes, but for its records. Those that are `due` may be deleted."""

    needed: list[Blob] = field(default_factory=list)
    due: list[Blob] = field(default_factory=list)
    undecided: list[Blob] = field(default_factory=list)


def survey_scratch(
    remote: RemoteRound, bucket: Repo, *, own: Attempt | None = None, older_than: float = math.inf
) -> Contents:
    """`own` is an attempt of which the caller knows that it has no pass under way.

    After `older_than` seconds the files that no longer count are due, and so are those of a pass that has
    recorded nothing, which is given a day at the least.
    """
    ages, keys, now = {}, {}, time.time()
    for home in remote.scratch.homes[bucket]:
        for blob, written_at in remote.scratch.destination(bucket).dated(home).items():
            if key := Key.of(home, blob.path):
                keys[blob], ages[blob.path] = key, max(now - (written_at or now), 0)
    if not keys:
        return Contents()
    remote.refresh()
    attempts = remote.ledger.attempts
    recorded = _recorded(remote, bucket)
    over = {key for key in set(keys.values()) if _is_over(key, attempts, own)}
    lively = {key for blob, key in keys.items() if ages[blob.path] < max(older_than, _LONGEST_PASS_SECONDS)}
    over |= set(keys.values()) - lively
    if any(key in over and blob.path not in recorded for blob, key in keys.items()):
        remote.refresh()  # Its record may have landed between the reads of scratch and of the repos.
        recorded = _recorded(remote, bucket)
    if bucket in remote.scratch.unread or remote.damage():
        return Contents(undecided=list(keys))
    needed = {entry.target for entry in _needed(remote.ledger, bucket)}
    needed -= {key for key in _void(remote.ledger, recorded.values()) if ages.get(key, -1) >= older_than}
    given_up = [entry for target, entry in recorded.items() if target not in needed]
    succeeded = _with_a_safe_successor(remote, [entry for entry in given_up if entry.target in ages])
    contents = Contents()
    for blob, key in keys.items():
        if blob.path in needed:
            contents.needed.append(blob)
        elif blob.path in succeeded if blob.path in recorded else key in over:
            contents.due.append(blob)
        else:
            contents.undecided.append(blob)
    return contents


def empty_scratch(remote: RemoteRound, bucket: Repo, contents: Contents) -> None:
    """No key is written twice, so these still have the bytes that were listed."""
    _delete(remote, bucket, [blob.path for blob in contents.due])


def drop_scratch_records(remote: RemoteRound, manifest: Manifest, bucket: Repo, say: Say) -> list[View]:
    """For homes with no file left. Returns the commits that have carried its notes over to a repo."""
    ledger, files = remote.ledger, list(remote.records.files[bucket].values())
    if not files or remote.damage() or any(_needed(ledger, bucket)):
        return []
    outside = remote.outside_scratch().attempts.latest
    in_scratch = last_notes(note for file in files for note in file.outline.attempts).values()
    notes = [replace(note, scratch=ScratchUse.OPEN) for note in in_scratch]
    lacking = [note for note in notes if note.id not in outside or note.number > outside[note.id].number]
    commits = (
        [commit_note(remote, manifest, Record(attempts=lacking), "carry notes over from scratch", say)]
        if lacking
        else []
    )
    paths = [file.blob.path for file in files]
    if len(files) > 1 and any(file.outline.removed for file in files):
        # A batch may fail in part, and no entry must outlast its tombstone.
        whole = remote.records.compose(bucket, Record(), files, remote.scratch.homes[bucket][0])
        others = [path for path in paths if path != whole.blob.path]
        request = CommitRequest(bucket, "merge the records", [Upload(whole.blob, whole.content)], others)
        commit_as_it_is(remote.destination(bucket), request)
        paths = [whole.blob.path]
    _delete(remote, bucket, paths)
    remote.refresh()
    return commits


def _delete(remote: RemoteRound, bucket: Repo, paths: list[str]) -> None:
    for some in chunks(paths, limits.COMMIT_OPERATIONS):
        commit_as_it_is(remote.destination(bucket), CommitRequest(bucket, "empty scratch", [], [*some]))


def _recorded(remote: RemoteRound, bucket: Repo) -> dict[str, Entry]:
    return {entry.target: entry for entry in _entries_in(remote.ledger, bucket)}


def _entries_in(ledger: Ledger, bucket: Repo) -> Iterator[Entry]:
    """Without a walk through all files of the round."""
    for record in ledger.indexed:
        if any(entry.repo == bucket for entry in record.outline.entries):
            for path in ledger.versions.paths_of(record.number):
                yield from (entry for entry in ledger.entries_of(path) if entry.repo == bucket)


def _needed(ledger: Ledger, bucket: Repo) -> Iterator[Entry]:
    """Also the `dropped` versions, which count again if the attempt that replaces theirs gives way."""
    merged = ledger.merged
    for path in sorted({entry.path for entry in _entries_in(ledger, bucket)}):
        claims = ledger.claims(path)
        taken_over = {
            attempt
            for claim in claims
            for attempt in ledger.attempts.latest[claim.origin.attempt].continues
            if all(each.version < claim.version for each in claims if each.origin.attempt == attempt)
        }
        versions = (
            ledger.current.get(path),
            merged.displaced.get(path),
            *(merged.ties.get(path) or ()),
            *(merged.dropped.get(path) or ()),
            *(claim for claim in claims if claim.origin.attempt not in taken_over),
        )
        yield from (entry for entry in versions if entry and entry.repo == bucket)


def _void(ledger: Ledger, entries: Iterable[Entry]) -> Iterator[str]:
    """The keys of those that will never count again. An attempt with a file does not give way."""
    attempts = ledger.attempts
    replaced = {other for author in attempts.authors for other in attempts.latest[author].replaces}
    continued = {other for author in attempts.authors for other in attempts.latest[author].continues}
    for entry in entries:
        if entry.origin.attempt in replaced or (
            entry.origin.attempt in continued and attempts.is_late(entry.origin)
        ):
            yield entry.target


def _with_a_safe_successor(remote: RemoteRound, entries: list[Entry]) -> set[str]:
    """The keys of those whose file has left the round, or has its present version on the Hub."""
    current = remote.ledger.current
    successors = {entry.path: current[entry.path] for entry in entries if entry.path in current}
    with remote.looking_anew():
        unsafe = {entry.path for entry, held in remote.check(successors.values()) if not held}
    return {entry.target for entry in entries if entry.path not in unsafe}


def _is_over(key: Key, attempts: Attempts, own: Attempt | None) -> bool:
    """An attempt of which nothing is recorded may be in its first pass."""
    if own and key.attempt == own.id and (key.number < own.number or key.token == own.token):
        return True
    note = attempts.latest.get(key.attempt)
    return note is not None and (note.number > key.number or key.attempt not in attempts.live)
