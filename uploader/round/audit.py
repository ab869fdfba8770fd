"""Holds files against what the Hub has at its head, and changes nothing there."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from uploader.disk.classify import LocalFile
from uploader.disk.git_proof import GIT_TIMEOUT, prove_in_git
from uploader.disk.hasher import Hasher
from uploader.disk.sources import WholeFile
from uploader.formats.blobs import Blob
from uploader.formats.record import Entry
from uploader.index.files import Files
from uploader.index.table import BATCH_FILES, Table
from uploader.lists import chunks
from uploader.manifest.model import Chain
from uploader.paths import is_utf8
from uploader.problems import ExitCode, Problem
from uploader.remote.chains import exposure
from uploader.remote.division import holders
from uploader.remote.round import RemoteRound
from uploader.round.conflicts import race
from uploader.round.fates import Fates
from uploader.round.judge import Judgement, RoundState
from uploader.round.model import unread_scratch
from uploader.round.tree import NO_RECORDS, RoundTree
from uploader.text import counted


def check_claims(remote: RemoteRound, tree: RoundTree, fates: Fates) -> None:
    """Verify the recorded files that are not on this disk, and judge the rules that concern them."""
    warnings = {warning.path: warning for warning in tree.undeclared_warnings()}
    for batch in chunks(remote.check(tree.elsewhere.values()), BATCH_FILES):
        judged = []
        for claim, held in batch:
            if claim.path not in tree.undeclared or (held and claim.path not in remote.ledger.ties):
                judged.append((claim, held))
            elif not held:
                message = f"is gone from {claim.repo.id}, and no artifact declares it any more."
                warnings[claim.path] = Problem("not-on-hub", message, ExitCode.OK, claim.path)
        fates.claim(claim for claim, _ in judged)
        _settle(remote, judged, fates)
    fates.report([*warnings.values(), *tree.unmatched()])


def check_git(hasher: Hasher, fates: Fates, stall_timeout: float) -> None:
    """Ask git's remote for the files whose home it is."""
    if files := [file for file, _ in fates.disk.in_git]:
        proof = prove_in_git(files, hasher, min(stall_timeout, GIT_TIMEOUT))
        for path, revision in proof.revisions.items():
            fates.in_git(path, hasher.digests[path].sha256, revision)
        fates.report(proof.problems)


def check_again(remote: RemoteRound, items: Files[LocalFile], fates: Fates) -> None:
    """A file may have been verified hours ago, or by a listing that was remembered."""
    verified = Files(fate.entry for fate in map(fates.get, items.by_path) if fate and fate.entry)
    if not verified:
        return
    remote.refresh()
    # The records tell where a file is now, and whether it is still in the round: a shard outlasts that.
    ledger = remote.ledger
    now = (ledger.current.get(entry.path) for entry in verified if entry.path not in ledger.ties)
    with remote.looking_anew():
        safe = Table((entry.path, entry.sha256) for entry, held in remote.check(filter(None, now)) if held)
    for entry in verified:
        if safe.get(entry.path) != entry.sha256:
            message = (
                f"was removed from {entry.repo.id}, or replaced, during the run. Run the same command again."
            )
            fates.fail(entry.path, Problem("not-on-hub", message, ExitCode.HUB_MISMATCH))


def check_disk(
    remote: RemoteRound,
    tree: RoundTree,
    known: Callable[[LocalFile], Blob | None],
    hasher: Hasher | None,
    fates: Fates,
) -> None:
    """Verify the files of a disk or a listing. `known` gives what is known of a readable file's bytes."""
    for batch in chunks(tree.disk.declared, BATCH_FILES):
        blobs = {item.path: blob for item in batch if (blob := known(item))}
        _check_batch(remote, tree, batch, blobs, hasher, fates)


def _check_batch(
    remote: RemoteRound,
    tree: RoundTree,
    items: list[LocalFile],
    known: dict[str, Blob],
    hasher: Hasher | None,
    fates: Fates,
) -> None:
    recorded: list[Entry] = []
    unrecorded: dict[Chain, list[LocalFile]] = defaultdict(list)
    items = [item for item in items if item.path in known and is_utf8(item.path)]
    fates.hashed((item.path, known[item.path].sha256) for item in items)
    for item in items:
        claim, family = tree.recorded.get(item.path), remote.families.of_chain(item.artifact.chain)
        is_in_place = claim and claim.target == item.target and remote.families.of_repo(claim.repo) == family
        if not claim or not (is_in_place or claim.repo in remote.scratch):
            unrecorded[item.artifact.chain].append(item)
        elif known[item.path].sha256 in ("", claim.sha256) or item.path in remote.ledger.ties:
            recorded.append(claim)
        else:
            message = (
                f"differs from the version that is recorded in {claim.repo.id}. "
                "Send it with `apply --overwrite`."
            )
            fates.fail(item.path, Problem("differs", message, ExitCode.HUB_MISMATCH))
    _settle(remote, remote.check(recorded), fates)
    for chain, items in unrecorded.items():
        _find_unrecorded(remote, chain, items, known, hasher, fates)


def check_round(
    remote: RemoteRound, tree: RoundTree, judgement: Judgement, fates: Fates, *, is_excused: bool
) -> Iterator[Problem]:
    """What concerns the round as a whole. With `is_excused`, it need not be more than open."""
    if tree.recorded or tree.disk.file_count:
        yield from judgement.faults_with(tree, fates.sha256_of, fates.verified_entries())
    elif not tree.scope.is_narrow and judgement.state is not RoundState.FAILED:
        yield NO_RECORDS
    if tree.rules.manifest.is_written:
        yield from _exposures(remote)
    yield from (*remote.damage(), *unread_scratch(remote, ExitCode.OK))
    yield from (*tree.aside_warnings(), *tree.departure_warnings())
    stranded = {entry.path for entry in remote.stranded().entries}
    if unrecorded := [path for path in tree.recorded if not remote.ledger.knows(path) or path in stranded]:
        message = (
            f"{counted(len(unrecorded), 'file')} of the resolved manifest lack a record in the "
            "manifest's repos. Run `uploader apply` here."
        )
        yield Problem("unrecorded", message, ExitCode.OK)
    exit_code = ExitCode.OK if tree.scope.is_narrow else ExitCode.HUB_MISMATCH
    yield from judgement.findings(failed=exit_code, open=ExitCode.OK if is_excused else exit_code)


def _exposures(remote: RemoteRound) -> Iterator[Problem]:
    """Of a public repo that has nothing of the round, it is enough to warn."""
    in_use = {*holders(remote), *remote.ledger.counts.by_repo}
    for chain in remote.members.values():
        for member in chain:
            if member.head and (reason := exposure(member, chain[0])):
                yield Problem(
                    "visibility", reason, ExitCode.HUB_REFUSES if member.repo in in_use else ExitCode.OK
                )


def _settle(remote: RemoteRound, checked: Iterable[tuple[Entry, Entry | None]], fates: Fates) -> None:
    """Takes what `RemoteRound.check` gives."""
    found = []
    for claim, held in checked:
        if tied := remote.ledger.ties.get(claim.path):
            fates.fail(claim.path, race(claim.path, tied))
        elif held:
            found.append(held)
        else:
            fates.fail(claim.path, loss_of_content(remote, claim) or _no_longer_held(claim))
    fates.verified(found)


def _no_longer_held(claim: Entry) -> Problem:
    history = (
        "; `uploader fetch` can bring it back from the repo's history" if not claim.repo.is_bucket else ""
    )
    message = (
        f"is recorded at {claim.path_in_repo} in {claim.repo.id}, which no longer holds those bytes. "
        f"Run `apply` where it is on disk{history}. "
        "To give it up, run `uploader remove --only PATH`, or take it out of its artifact with `except`."
    )
    return Problem("not-on-hub", message, ExitCode.HUB_MISMATCH)


def loss_of_content(remote: RemoteRound, unheld: Entry) -> Problem | None:
    """For a file that `check` has not found: the problem, if its pointer is there all the same."""
    snapshot = remote.snapshot(unheld.repo)
    return _content_lost(unheld) if snapshot and snapshot.holding(unheld) else None


def _content_lost(place: Entry) -> Problem:
    message = (
        f"{place.repo.id} lists it at {place.path_in_repo}, but its content was deleted from the Hub's "
        "storage. Keep every copy, and run `uploader apply` where it is on disk, which sends it again. "
        "To give it up, run `uploader remove --only PATH`."
    )
    return Problem("not-on-hub", message, ExitCode.HUB_MISMATCH, place.path)


def _find_unrecorded(
    remote: RemoteRound,
    chain: Chain,
    items: list[LocalFile],
    known: dict[str, Blob],
    hasher: Hasher | None,
    fates: Fates,
) -> None:
    """Another tool may have uploaded them."""
    snapshots, first = remote.snapshots(chain), chain.first
    for snapshot in snapshots:
        snapshot.look([item.target for item in items])
        snapshot.ask_storage_ahead(item.target for item in items)
        if not hasher:
            snapshot.compare_ahead(known[item.path] for item in items)
    for item in items:
        blob, source = known[item.path], WholeFile(hasher.local_path(item.path)) if hasher else None
        entry = Entry(
            item.path, item.target, item.artifact.name, 1, blob.size, blob.sha256, first, "", (blob,)
        )
        copies = [copy for snapshot in snapshots if (copy := snapshot.copy(entry, source))]
        if place := next((copy.place for copy in copies if copy.place), None):
            if any(snapshot.repo == place.repo and snapshot.is_lost(place) for snapshot in snapshots):
                fates.fail(item.path, _content_lost(place))
            else:
                fates.verified([remote.with_hashes(place)])
            continue
        cause = (
            f"{copies[0].repo.id} holds other bytes at" if copies else f"no repo of {first.id}'s chain holds"
        )
        message = f"{cause} {item.target}. Run `uploader apply`."
        fates.fail(item.path, Problem("not-on-hub", message, ExitCode.HUB_MISMATCH))
