"""Finds all repos of a round of which only the address is known."""

from uploader.formats.attempts import Stage
from uploader.formats.provenance import RecordedChain
from uploader.manifest.model import Manifest, ManifestKind
from uploader.manifest.readable import address_of, of_address
from uploader.remote.division import unseen_repos
from uploader.remote.round import RemoteRound
from uploader.remote.session import Session


def located(session: Session, manifest: Manifest) -> Manifest:
    """Any other kind of manifest stays as it is."""
    if manifest.kind is not ManifestKind.ADDRESS:
        return manifest
    remote = session.round(manifest)
    remote.refresh()
    return with_all_repos(manifest, remote)


def with_all_repos(manifest: Manifest, remote: RemoteRound) -> Manifest:
    """Notes name the repos. Those of older releases do not, so the usual name of an overflow is tried."""
    notes = sorted(
        remote.ledger.attempts.latest.values(), key=lambda note: note.provenance.noted, reverse=True
    )
    recorded: dict[tuple[str, str], RecordedChain] = {}
    for chain in (chain for note in notes for chain in note.provenance.chains if chain.repos):
        known = recorded.setdefault((chain.type, chain.repos[0].lower()), chain)
        if len(chain.repos) > len(known.repos):
            recorded[chain.type, chain.repos[0].lower()] = chain
    address, scratch = address_of(manifest), {bucket.id for bucket in remote.scratch.homes}
    is_older = any(map(remote.records.older, remote.heads))
    has_other_scratch = any(chain.scratch and chain.scratch not in scratch for chain in recorded.values())
    is_under_way = any(note.stage is not Stage.FINISHED for note in remote.ledger.attempts.live.values())
    may_lie_elsewhere = is_under_way and (len(recorded) > 1 or has_other_scratch)
    if manifest.kind is not ManifestKind.ADDRESS or not (
        unseen_repos(remote) or is_older or may_lie_elsewhere
    ):
        return manifest
    if not recorded and not address.repo.is_bucket:
        return of_address(
            address, [RecordedChain(address.repo.type, (address.repo.id, address.repo.id + "-{n}"))]
        )
    return of_address(address, recorded.values())
