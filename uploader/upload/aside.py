"""Keeps bytes that may not enter the round, in a folder of it where they replace nothing."""

from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.sources import Upload, WholeFile
from uploader.formats.attempts import Origin
from uploader.formats.blobs import Repo
from uploader.formats.record import ASIDE, Record, conflicts_folder
from uploader.index.files import Files
from uploader.problems import ExitCode, Problem
from uploader.remote.round import RemoteRound
from uploader.round.fates import Fates, State
from uploader.round.ownership import Ownership
from uploader.round.set_apart import Hashes
from uploader.upload.changes import Change, ChangeGroup, Work
from uploader.upload.final_checks import in_conflict
from uploader.upload.hashing import Hashing
from uploader.upload.plan import Plan, by_chain, new_entry
from uploader.upload.sending import Sending

_NOT_IN_THE_ROUND = Problem("conflict", "belongs to no attempt that the round has.", ExitCode.HUB_REFUSES)


def unrecorded(ownership: Ownership, fates: Fates, hashes_of: Hashes) -> list[LocalFile]:
    """The files of an ousted attempt whose bytes the round never had, less those that `remove` has barred."""
    ledger = ownership.ledger
    had = {
        (e.path, e.sha256)
        for e in ledger.entries()
        if e.version != ASIDE and not ledger.attempts.is_late(e.origin)
    }
    items = fates.files_in(*(set(State) - {State.WAITING})).without(ownership.barred)
    hashes = hashes_of(items)
    return [item for item in items if (item.path, hashes.get(item.path)) not in had]


def keep_aside(
    remote: RemoteRound,
    items: list[LocalFile],
    hashing: Hashing,
    hasher: Hasher,
    sending: Sending,
    fates: Fates,
) -> None:
    """Fail these files, and store those that nothing else holds back."""
    for item in items:
        fates.fail(item.path, _NOT_IN_THE_ROUND)
    cleared = hashing.clear(Files(in_conflict(fates).among(item.path for item in items)))
    sending.send(store_aside(remote, sending.admitted(cleared), hasher, fates), Record())


def store_aside(remote: RemoteRound, items: Files[LocalFile], hasher: Hasher, fates: Fates) -> Plan:
    """The work that keeps the bytes of files in conflict or torn, where they replace nothing."""
    torn = {problem.path for problem in fates.problems() if problem.kind == "torn"}
    recorded = {entry.target: entry for entry in remote.ledger.aside()}
    work: dict[str, Work] = {}
    for chain, members in by_chain(remote, items):
        changes = {}
        for item in members:
            digest = hasher.digests[item.path]
            target = f"{conflicts_folder(remote.name)}/{digest.sha256}/{item.path}"
            repo, origin = Repo(chain.repos[0].id, chain.type), Origin(is_provisional=item.path in torn)
            entry = new_entry(item._replace(target=target), digest, ASIDE, repo, origin)
            changes[target] = Change(
                [entry], Upload(entry.blobs[0], WholeFile(hasher.local_path(item.path)), digest.is_lfs)
            )
        for claim, held in remote.check(recorded[target] for target in changes if target in recorded):
            if held:
                fates.verified([held])
                del changes[claim.target]
        work[chain.key] = Work([ChangeGroup([change]) for change in changes.values()])
    return Plan(work)
