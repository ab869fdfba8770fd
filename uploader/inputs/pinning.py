"""Leaves the list of an input's files on the Hub, so that the same bytes can be had again, and finds it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from uploader.disk.sources import Upload
from uploader.errors import UploaderError
from uploader.formats.blobs import XET, Blob, Repo
from uploader.formats.pins import (
    DamagedPin,
    Pin,
    decode_pin,
    digest_of,
    encode_pin,
    own_copy_path,
    pin_name,
    pins_folder,
)
from uploader.formats.provenance import UsedInput
from uploader.formats.record import Entry
from uploader.hub.client import Hub
from uploader.hub.compare import Comparer
from uploader.hub.condemned import CondemnedLists
from uploader.hub.destination import View, latest
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import CommitRequest
from uploader.hub.publishing import absent_from, commit
from uploader.inputs.resolving import Resolution, find_producer, naming
from uploader.manifest.addresses import parse_address
from uploader.manifest.model import Manifest
from uploader.manifest.readable import address_of
from uploader.problems import ExitCode, Problem
from uploader.progress import Say
from uploader.remote.bookkeeping import homes_for_records
from uploader.remote.chains import create, discover
from uploader.remote.locating import located
from uploader.remote.round import RemoteRound
from uploader.remote.session import Session

# Someone else's repo, or a full one.
_TAKES_NO_PIN = (
    Kind.TOKEN,
    Kind.NO_REPO,
    Kind.REFUSED,
    Kind.FILE_CAP,
    Kind.DIRECTORY_CAP,
    Kind.ACCOUNT,
    Kind.PUBLIC_STORAGE,
)


def pin(remote: RemoteRound, manifest: Manifest, inputs: list[Resolution], say: Say) -> list[Problem]:
    """One commit to each repo that lacks its pins. Returns a warning for each that does not take them."""
    hub, user = remote.hub, str(address_of(manifest))
    views = {repo: hub.require(repo) for repo in {entry.repo for each in inputs for entry in each.entries}}
    home = min(homes_for_records(remote, manifest.used_chains), key=lambda member: not member.is_private)
    is_public = not home.is_private
    files: dict[Repo, dict[str, bytes]] = defaultdict(dict)
    refusals: dict[Repo, HubFailure] = {}
    for each in inputs:
        entries = _copied_in_buckets(hub, each, refusals)
        sources = {entry.repo for entry in entries}
        public = [entry for entry in entries if not views[entry.repo].private]
        for repo in sources:
            shown = Pin(user, entries) if views[repo].private else Pin(user if is_public else "", public)
            files[repo][f"{pins_folder(each.top)}/{pin_name(user, each.used.digest)}"] = encode_pin(shown)
        if not is_public or len(public) == len(entries):
            files[home.repo][own_copy_path(remote.name, each.used.digest)] = encode_pin(Pin(user, entries))
    if home.repo in files and not home.head:
        create(hub, home.repo, say, private=home.is_private)
    for repo, contents in files.items():
        try:
            _put(
                hub,
                repo,
                contents,
                f"pin the inputs of {remote.name}" if is_public or repo == home.repo else "pin inputs",
            )
        except HubFailure as failure:
            if failure.kind not in _TAKES_NO_PIN:
                raise
            refusals[repo] = failure
    for repo in views.keys() - refusals.keys():
        _require_not_condemned(hub, repo, inputs)
    return [_unpinned(repo, failure, is_a_source=repo in views) for repo, failure in refusals.items()]


def pinned(session: Session, remote: RemoteRound, manifest: Manifest, used: UsedInput) -> Resolution:
    """From the round's own copy; or, where that could not name a private source, from the pin there."""
    top = parse_address(used.source).path.partition("/")[0] if used.source else ""
    own = (head for repo, head in remote.heads.items() if head and repo not in remote.scratch)
    places = [(head, own_copy_path(remote.name, used.digest)) for head in own]
    with naming(used.name):
        for view, path in itertools.chain(places, _at_the_source(session, manifest, used)):
            blob = view.stat([path]).get(path)
            if isinstance(blob, Blob):
                try:
                    entries = decode_pin(view.read_checked(blob)).entries
                except DamagedPin as error:
                    message = (
                        f"its pin {path} in {view.repo.id} is damaged ({error}). Restore it from the history."
                    )
                    raise UploaderError.of(Problem("damaged-pin", message, ExitCode.HUB_MISMATCH)) from error
                if digest_of(entries) == used.digest:
                    return Resolution(used, entries, top)
        message = (
            "the list of the files that the round used is not found. Use a token that sees their repo; or, "
            "to start over with today's files, `uploader run --fresh`."
        )
        raise UploaderError.of(Problem("not-on-hub", message, ExitCode.HUB_MISMATCH))


def _at_the_source(session: Session, manifest: Manifest, used: UsedInput) -> Iterator[tuple[View, str]]:
    name = pin_name(str(address_of(manifest)), used.digest)
    for wanted in (each for each in manifest.inputs if each.declared == used.declared):
        if wanted.url:
            address = parse_address(wanted.url)
            top, heads = address.path.partition("/")[0], [session.hub.look(address.repo)]
        else:
            producer = located(session, find_producer(manifest, wanted))
            top, heads = (
                producer.round,
                [each.head for chain in producer.chains for each in discover(session.hub, chain)],
            )
        yield from ((head, f"{pins_folder(top)}/{name}") for head in heads if head)


def _copied_in_buckets(hub: Hub, each: Resolution, refusals: dict[Repo, HubFailure]) -> list[Entry]:
    """A bucket has no history, so a pin there is a copy. All rounds share that of one content."""

    def copy_of(blob: Blob) -> Blob:
        return blob._replace(path=f"{pins_folder(each.top)}/content/{blob.native.removeprefix(XET)}")

    entries = each.entries
    for bucket in {entry.repo for entry in entries if entry.repo.is_bucket}:
        paths = {blob.path for entry in entries if entry.repo == bucket for blob in entry.blobs}
        view = hub.require(bucket)
        found, comparer = view.stat(sorted(paths)), Comparer(view)
        copies = {
            blob: copy_of(listed)._replace(sha256=blob.sha256)
            for blob in {blob for entry in entries if entry.repo == bucket for blob in entry.blobs}
            if isinstance(listed := found.get(blob.path), Blob)
            and (not (blob.sha256 or blob.native) or comparer.same(listed, blob))
        }
        there = view.stat(sorted({copy.path for copy in copies.values()}))
        try:
            hub.bucket(bucket).copy(sorted({copy for copy in copies.values() if copy.path not in there}))
        except HubFailure as failure:
            if failure.kind not in _TAKES_NO_PIN:
                raise
            refusals[bucket] = failure
            continue
        entries = [
            entry._replace(blobs=tuple(copies.get(blob, blob) for blob in entry.blobs))
            if entry.repo == bucket
            else entry
            for entry in entries
        ]
    return entries


def _put(hub: Hub, repo: Repo, contents: dict[str, bytes], summary: str) -> None:
    uploads = [Upload(Blob.of(path, content), content) for path, content in contents.items()]

    def compose() -> CommitRequest | None:
        now = latest(hub.destination(repo))
        lacking = absent_from(now, now.stat(list(contents)), uploads)
        due = [upload for upload in uploads if upload.blob.path in lacking]
        return CommitRequest(repo, summary, due, []) if due else None

    commit(hub.destination(repo), compose, hub.new_budget())


def _require_not_condemned(hub: Hub, repo: Repo, inputs: list[Resolution]) -> None:
    """A `gc` that has not seen the pin has put up its list by now: see hub/freeing.py."""
    if repo.is_bucket:
        return
    entries = [entry for each in inputs for entry in each.entries if entry.repo == repo]
    lists = CondemnedLists()
    condemned = lists.hashes_at(hub.require(repo))
    if doomed := {blob: entry for entry in entries for blob in entry.blobs if blob.sha256 in condemned}:
        lists.outwait(hub.destination(repo), {blob.sha256 for blob in doomed})
        for blob, entry in doomed.items():
            if hub.as_recorded(entry).lost([blob], anew=True):
                message = "`uploader gc` has just freed this input. Run the same command again."
                raise UploaderError.of(Problem("not-on-hub", message, ExitCode.HUB_MISMATCH, entry.path))


def _unpinned(repo: Repo, failure: HubFailure, *, is_a_source: bool) -> Problem:
    effect = (
        "its owner can free or delete those files with no word"
        if is_a_source
        else "a resumed job may not find them"
    )
    message = f"no pin of the inputs can be left in {repo.id} ({failure.text}), so {effect}."
    return Problem("unpinned", message, ExitCode.OK)
