"""What the last pass adds to its plan: the records that are about no file which it sends."""

from collections.abc import Callable, Container, Iterator
from functools import partial

from uploader.credentials.known import Credential
from uploader.disk.screening import names_with_credentials
from uploader.formats.record import Discarded, Entry, GitFile, Record
from uploader.index.ledger import Ledger
from uploader.lists import chunks, grouped
from uploader.manifest.families import spec_of
from uploader.manifest.model import Chain
from uploader.manifest.rules import Rules
from uploader.paths import is_utf8
from uploader.remote.round import RemoteRound
from uploader.round.fates import Fates
from uploader.round.ownership import Ownership
from uploader.round.tree import RoundTree
from uploader.upload.changes import Change, ChangeGroup, Work
from uploader.upload.plan import record_only
from uploader.upload.writer import Writer

_REMARKS_PER_RECORD = 2_000


def add_bookkeeping(
    work: dict[str, Work],
    remote: RemoteRound,
    tree: RoundTree,
    writer: Writer,
    fates: Fates,
    known: frozenset[Credential],
    refused: Container[str],
) -> None:
    """`known` credentials are kept out of names. The chains whose keys are `refused` get nothing."""
    for chain, entries in grouped(
        _unrecorded(remote, tree, writer, fates), partial(_chain_for, tree.rules)
    ).items():
        if chain.key not in refused:
            work.setdefault(chain.key, Work()).groups += record_only(remote, entries)
    if not work and tree.disk.in_git:
        work.update((chain.key, Work()) for chain in remote.chains if chain.key not in refused)
    if not work or tree.scope.is_narrow:
        return

    def is_private(key: str) -> bool:
        return remote.members[key][0].is_private

    # They go to a private repo if the round has one, and else without what may be meant for one.
    key = min(work, key=lambda key: (not is_private(key), not work[key].groups))
    private = [a for a in tree.rules.manifest.artifacts if is_private(a.chain.key) and not is_private(key)]
    secret = names_with_credentials((file for file, _ in (*tree.disk.discarded, *tree.disk.in_git)), known)

    def may_name(path: str) -> bool:
        return is_utf8(path) and path not in secret and not any(a.files.matches(path) for a in private)

    for remarks in _remarks(remote.ledger, tree, fates, writer.origin.attempt, may_name):
        work[key].groups.append(ChangeGroup([Change([], remarks=remarks)], private_only=is_private(key)))


def _unrecorded(remote: RemoteRound, tree: RoundTree, writer: Writer, fates: Fates) -> list[Entry]:
    """The files that a machine with only the manifest would not find, though they are on the Hub.

    Those are known only to the resolved manifest, or to a repo that the manifest no longer names. A pass that
    confirms does so for the attempt's files that were taken off this disk, too.
    """
    ledger, origin = remote.ledger, writer.origin
    claims = [entry for entry in remote.stranded().entries if not fates.get(entry.path)]
    if writer.attempt:
        confirmed = origin._replace(is_provisional=False)
        unknown = (path for path in tree.elsewhere.lacking_in(ledger.current) if not ledger.knows(path))
        claims += [tree.elsewhere[path]._replace(origin=confirmed) for path in unknown]
    if writer.attempt and not origin.is_provisional:
        for claim in Ownership(ledger, writer.attempt).claims(tree.elsewhere):
            if (
                claim.origin.is_provisional
                and claim.path not in ledger.ties
                and claim.repo not in remote.scratch
            ):
                claims.append(claim._replace(origin=origin, version=ledger.version_of(claim.path) + 1))
    return list(map(remote.with_hashes, remote.find_at_head(claims)))


def _chain_for(rules: Rules, entry: Entry) -> Chain:
    for chain in rules.manifest.chains:
        if spec_of(chain, entry.repo):
            return chain
    artifact = rules.declaring(entry.path)
    return artifact.chain if artifact else rules.manifest.chains[0]


def _remarks(
    ledger: Ledger, tree: RoundTree, fates: Fates, attempt: str, may_name: Callable[[str], bool]
) -> Iterator[Record]:
    """Of the files that are discarded or in git, and not yet recorded as that."""
    discards, pushed = [], []
    for file, _ in tree.disk.discarded:
        if not tree.is_retired(file.path) and file.path not in ledger.discards and may_name(file.path):
            discards.append(Discarded(file.path, file.size, attempt))
    for file, _ in fates.disk.in_git:
        recorded, sha256 = ledger.in_git.get(file.path), fates.sha256_of(file.path)
        if sha256 and not (recorded and recorded.sha256 == sha256) and may_name(file.path):
            version, revision = recorded.version + 1 if recorded else 1, fates.git_revisions[file.path]
            pushed.append(GitFile(file.path, version, file.size, sha256, revision, attempt))
    for some_discards in chunks(discards, _REMARKS_PER_RECORD):
        yield Record(discards=some_discards)
    for some_pushed in chunks(pushed, _REMARKS_PER_RECORD):
        yield Record(in_git=some_pushed)
