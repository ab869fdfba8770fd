"""Holds files against the Hub without changing anything."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from uploader.disk.classify import ClassifiedTree, LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.sources import WholeFile
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry
from uploader.manifest.rules import Rules
from uploader.paths import folder_of, is_utf8
from uploader.problems import ExitCode, Problem
from uploader.remote.round import RemoteRound
from uploader.verdict.claims import CheckedClaims, check_claims, off_disk


def audit(
    remote: RemoteRound,
    rules: Rules,
    disk: ClassifiedTree,
    claims: dict[str, Entry],
    known: dict[str, Blob],
    hasher: Hasher | None,
) -> CheckedClaims:
    """`known` has what is known of each readable file's bytes: from a listing, that may be nothing."""
    recorded = off_disk(claims, disk)
    differing: list[tuple[LocalFile, Entry]] = []
    unrecorded: dict[str, list[LocalFile]] = defaultdict(list)
    for item in disk.declared:
        if item.path not in known or not is_utf8(item.path):
            continue
        claim, family = claims.get(item.path), remote.families.of_chain(item.artifact.chain)
        if not claim or claim.target != item.target or remote.families.of_repo(claim.repo) != family:
            unrecorded[item.artifact.chain.key].append(item)
        elif known[item.path].sha256 in ("", claim.sha256) or item.path in remote.ledger.ties:
            recorded[item.path] = claim
        else:
            differing.append((item, claim))
    checked = check_claims(remote, rules, recorded, {item.path for item in disk.declared})
    for item, claim in differing:
        message = (
            f"differs from the version that is recorded in {claim.repo.id}. Send it with `apply --overwrite`."
        )
        checked.failed[item.path] = claim, Problem("differs", message, ExitCode.HUB_MISMATCH, item.path)
    for items in unrecorded.values():
        _find_unrecorded(remote, items, known, hasher, checked)
    checked.notes += _divided_models(checked.held.values())
    return checked


def _find_unrecorded(
    remote: RemoteRound,
    items: list[LocalFile],
    known: dict[str, Blob],
    hasher: Hasher | None,
    checked: CheckedClaims,
) -> None:
    """Another tool may have uploaded them."""
    chain = items[0].artifact.chain
    snapshots = remote.snapshots(chain)
    for snapshot in snapshots:
        snapshot.look([item.target for item in items])
        if not hasher:
            snapshot.compare_ahead(known[item.path] for item in items)
    for item in items:
        blob, source = known[item.path], WholeFile(hasher.local_path(item.path)) if hasher else None
        first = Repo(chain.repos[0].id, chain.type)
        entry = Entry(
            item.path, item.target, item.artifact.name, 1, blob.size, blob.sha256, first, "", (blob,)
        )
        copies = [copy for snapshot in snapshots if (copy := snapshot.copy(entry, source))]
        if place := next((copy.place for copy in copies if copy.place), None):
            checked.held[item.path] = remote.with_hashes(place)
            continue
        cause = (
            f"{copies[0].repo.id} holds other bytes at" if copies else f"no repo of {first.id}'s chain holds"
        )
        message = f"{cause} {item.target}. Run `uploader apply`."
        checked.failed[item.path] = entry, Problem("not-on-hub", message, ExitCode.HUB_MISMATCH, item.path)


def _divided_models(held: Iterable[Entry]) -> Iterator[Problem]:
    repos: dict[tuple[str, str], set[str]] = defaultdict(set)
    for entry in held:
        if entry.repo.type == "model":
            repos[entry.artifact, folder_of(entry.path)].add(entry.repo.id)
    for (_, folder), ids in repos.items():
        if len(ids) > 1:
            message = (
                f"this model folder is divided between {' and '.join(sorted(ids))}. Run `uploader apply`."
            )
            yield Problem("divided", message, ExitCode.HUB_MISMATCH, folder + "/")
