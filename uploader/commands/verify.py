"""`verify`: hold the records against the Hub's head, and the disk against both. It writes nothing."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.identity_files import IdentityFiles
from uploader.disk.listing import Listing, read_listing
from uploader.disk.outputs import Outputs
from uploader.disk.resolved_file import ResolvedFile
from uploader.disk.suggestion import suggested_rule
from uploader.disk.walk import Tree
from uploader.errors import UploaderError, passed
from uploader.formats.attempts import Attempt, Stage
from uploader.formats.blobs import Blob
from uploader.manifest.load import ManifestSource, source_name
from uploader.manifest.model import Manifest
from uploader.manifest.params import Params
from uploader.manifest.readable import load_readable
from uploader.manifest.scope import Names, Scope, listed
from uploader.manifest.variables import RootOverride
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress, Say
from uploader.reading.reader import Reader
from uploader.remote.locating import located
from uploader.remote.round import RemoteRound
from uploader.remote.session import HubOptions, Session, open_session
from uploader.round.arguments import resolved_file_of, root_if_known, root_spellings, take_literally
from uploader.round.audit import check_claims, check_disk, check_git, check_round
from uploader.round.fates import Fates
from uploader.round.fleet import Fleet, manifests_below, refuse_for, resolved_rounds
from uploader.round.judge import Judgement, judge
from uploader.round.model import round_of
from uploader.round.own_attempt import OwnAttempt
from uploader.round.ownership import Ownership
from uploader.round.results import Verdict, collecting
from uploader.round.set_apart import set_apart
from uploader.round.starting import Request
from uploader.round.tree import RoundTree, recorded_files
from uploader.watchdog import Watchdog

# From the scope that proves the least to the one that proves the most.
_SCOPES = ("only", "records", "names", "partial", "round")


@dataclass(kw_only=True)
class VerifyResult(Verdict):
    """`scope` is `names` where a listing proved names only, and `records` where there was no disk.

    For a folder of manifests, `rounds` has each round's own result. This one then has all their problems,
    the sums of their counts, and the narrowest of their scopes.
    """

    rounds: list["VerifyResult"] | None = None

    def _is_a_proof(self) -> bool:
        return self.scope != "names"

    def to_json(self) -> dict[str, Any]:
        rounds = {} if self.rounds is None else {"rounds": [each.to_json() for each in self.rounds]}
        return super().to_json() | rounds


@dataclass
class _LocalSide:
    """What the Hub is compared with: this disk, a listing of one, or neither; and the resolved manifest.

    With `lacks_a_root`, the disk has only some of several roots, and the records speak for the others.
    """

    outputs: Outputs
    resolved_file: ResolvedFile
    listing: Listing | None = None
    has_disk: bool = False
    lacks_a_root: bool = False


def verify(
    manifest: ManifestSource,
    *,
    params: Params | None = None,
    root: RootOverride = None,
    resolved: StrPath | None = None,
    only: Names = (),
    artifact: Names = (),
    partial: bool = False,
    require: Names = (),
    outroot_listing: StrPath | None = None,
    deep: bool = False,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> VerifyResult:
    """Prove that the Hub holds a round, or each round of a folder of manifests, trusting no cache."""
    result = VerifyResult(manifest=source_name(manifest), rehearsal=sandbox is not None)
    only, artifact, require = listed(only), listed(artifact), listed(require)

    def scope_of(loaded: Manifest) -> Scope:
        return Scope.of(loaded, only, artifact, partial, require)

    with collecting(result), Progress(say) as progress:
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        if found := manifests_below(manifest):
            refuse_for("a folder of manifests", root=root, resolved=resolved, outroot_listing=outroot_listing)
            with open_session(options, progress, result) as session:
                _verify_each(result, session, Fleet(found, params), scope_of, deep=deep)
        else:
            loaded = load_readable(manifest, params)
            if not loaded.is_written:
                refuse_for(
                    "a round with no manifest", root=root, resolved=resolved, outroot_listing=outroot_listing
                )
                with open_session(options, progress, result) as session:
                    loaded = located(session, loaded)
            local = _gather(
                result, loaded, scope_of(loaded), options, progress, root, resolved, outroot_listing
            )
            with open_session(options, progress, result, loaded) as session:
                _verify_round(result, session, local, deep=deep)
    return passed(result)


def _verify_each(
    result: VerifyResult, session: Session, fleet: Fleet, scope_of: Callable[[Manifest], Scope], *, deep: bool
) -> None:
    def verify_one(own: Session, manifest: Manifest, remote: RemoteRound) -> VerifyResult:
        each = VerifyResult(manifest="", rehearsal=result.rehearsal)
        local = _gather(each, manifest, scope_of(manifest), own.options, own.progress)
        _verify_round(each, own, local, deep=deep)
        return each

    # One at a time, since each may read a whole disk.
    visits = fleet.visit(
        session,
        result,
        verify_one,
        threads=1,
        known_here=(lambda manifest: ()) if result.rehearsal else resolved_rounds,
        if_no_round=ExitCode.HUB_MISMATCH,
    )
    result.rounds = []
    for visit in visits:
        each = visit.value or VerifyResult(manifest="", scope="records", rehearsal=result.rehearsal)
        each.manifest, each.round = visit.manifest, visit.round
        each.add(*visit.problems)
        result.rounds.append(each)
        result.add(*visit.labelled([*each.problems, *each.warnings]))
    result.disk = sum(each.disk for each in result.rounds)
    result.matched = sum(each.matched for each in result.rounds)
    result.scope = min((each.scope for each in result.rounds), key=_SCOPES.index, default="records")


def _gather(
    result: VerifyResult,
    manifest: Manifest,
    scope: Scope,
    options: HubOptions,
    progress: Progress,
    root: RootOverride = None,
    resolved: StrPath | None = None,
    outroot_listing: StrPath | None = None,
) -> _LocalSide:
    """Find out what there is to compare, before the Hub is asked, and set the result's scope by it."""
    result.round, result.scope = manifest.round, scope.name
    roots, why_not = root_if_known(manifest, root)
    resolved_file = resolved_file_of(manifest, resolved, options, options.endpoint)
    outputs = Outputs(
        manifest, roots, scope, resolved_file.path, options.sandbox_folder, options.stall_timeout
    )
    if outroot_listing is not None:
        listing = read_listing(outroot_listing, root_spellings(roots, root))
        if not listing.hashes:
            result.scope = "names"
            message = "the listing proves names only: not that the Hub has the bytes that were on that disk."
            result.add(Problem("names-only", message, ExitCode.OK))
        return _LocalSide(outputs, resolved_file, listing)
    absent = outputs.absent_root() if roots else None
    if absent and root:
        raise UploaderError.of(absent)
    if roots and not absent:
        return _LocalSide(outputs, resolved_file, has_disk=True)
    result.scope = "records"
    # The roots that are here may hold files that were never sent.
    outputs.scope = replace(scope, partial=True)
    if roots and not outputs.absent_root():
        return _LocalSide(outputs, resolved_file, has_disk=True, lacks_a_root=True)
    outputs.scope = scope
    progress.say(f"judging the records alone: {why_not or f'the root {roots} is not there'}")
    return _LocalSide(outputs, resolved_file)


def _verify_round(result: VerifyResult, session: Session, local: _LocalSide, *, deep: bool) -> None:
    outputs, progress, fates = local.outputs, session.progress, Fates()
    remote = session.round(outputs.rules.manifest)
    with Watchdog(session.options.stall_timeout) as watchdog:
        hasher = Hasher(outputs.roots, session.cache, watchdog, scan=False) if local.has_disk else None
        tree = _read_tree(session, remote, local, hasher, watchdog)
        fates.declare(tree.disk)
        result.suggested_rule = suggested_rule(outputs.rules.manifest, tree.disk)
        judgement = judge(round_of(remote, outputs.rules))
        result.state = judgement.state.value
        with collecting(result):
            _compare_files(session, remote, tree, hasher or local.listing, fates)
            is_excused = not local.lacks_a_root and _speaks_for_the_unfinished(tree, judgement)
            fates.report(check_round(remote, tree, judgement, fates, is_excused=is_excused))
            if deep:
                held = [entry for entry in fates.verified_entries() if entry.path not in tree.undeclared]
                fates.report(Reader(remote.hub, progress).check(held))
            if hasher:
                changes = outputs.changes_since(tree.disk, hasher, watchdog)
                fates.report(problem for problem in changes if not tree.is_retired(problem.path or ""))
            fates.conclude()
    result.add(*fates.problems(was_cut_short=bool(result.problems)))
    result.disk, result.matched = fates.counts()


def _read_tree(
    session: Session, remote: RemoteRound, local: _LocalSide, hasher: Hasher | None, watchdog: Watchdog
) -> RoundTree:
    """The round's records, together with the files of the disk or the listing."""
    outputs, previous = local.outputs, local.resolved_file.load()
    if local.resolved_file.damage:
        raise UploaderError.of(local.resolved_file.damage_problem())
    session.progress.stage("reading the round's records")
    remote.read_also(previous)
    remote.refresh()
    if other_values := round_of(remote, outputs.rules).other_values():
        raise UploaderError.of(other_values)
    listed_tree = local.listing.tree if local.listing else Tree()
    recorded = recorded_files(outputs.rules, remote.ledger, previous)
    take_literally(outputs, lambda: chain(recorded, listed_tree.files.by_path))
    disk = outputs.of_disk(watchdog, session.cache) if local.has_disk else outputs.of_listing(listed_tree)
    scope = replace(outputs.scope, partial=False) if local.lacks_a_root else outputs.scope
    if not hasher:
        return RoundTree(outputs.rules, scope, disk, remote.ledger, previous)

    def hashes_of(items: Collection[LocalFile]) -> dict[str, str]:
        hasher.read([item.file for item in items])  # One that cannot be read stays, and is named later.
        return {item.path: sha256 for item in items if (sha256 := hasher.sha256_of(item.path))}

    ownership = _ownership(session, remote, outputs)
    disk = set_apart(outputs, disk, ownership, hashes_of)
    return RoundTree(outputs.rules, scope, disk, remote.ledger, previous, ownership)


def _ownership(session: Session, remote: RemoteRound, outputs: Outputs) -> Ownership:
    """As the root's attempt sees the round. Nothing is about to leave for a root that is not current."""
    options, ledger = session.options, remote.ledger
    files = IdentityFiles(
        outputs.roots, options.hub_name, remote.name, options.stall_timeout, session.progress.say
    )
    attempt = OwnAttempt(files, Request())
    attempt.look(round_of(remote, outputs.rules), outputs)
    if attempt.found and attempt.is_current:
        return Ownership(ledger, attempt.found.attempt, attempt.found.marks)
    return Ownership(ledger, Attempt(""))


def _compare_files(
    session: Session, remote: RemoteRound, tree: RoundTree, source: Hasher | Listing | None, fates: Fates
) -> None:
    """Give each file its fate: those of the disk or listing, those in git, and those only recorded."""
    progress = session.progress
    if isinstance(source, Hasher):
        items = fates.disk.declared
        progress.stage("hashing", len(items), sum(item.file.size for item in items))
        fates.report(source.read((item.file for item in items), progress.advance))
        progress.stage("comparing with the Hub")
        check_disk(remote, tree, lambda item: _hashed(source, item), source, fates)
        check_git(source, fates, session.options.stall_timeout)
    else:
        progress.stage("comparing with the Hub")
        check_disk(remote, tree, lambda item: _listed(source, item), None, fates)
        _leave_git_unproved(fates)
    check_claims(remote, tree, fates)


def _leave_git_unproved(fates: Fates) -> None:
    message = (
        "has its home in git, which a listing cannot prove. Run `uploader verify` on the machine itself."
    )
    fates.report(Problem("not-pushed", message, ExitCode.DISK, file.path) for file, _ in fates.disk.in_git)


def _speaks_for_the_unfinished(tree: RoundTree, judgement: Judgement) -> bool:
    """Whether the disk or the listing that was compared holds all that keeps the round open.

    It says nothing of another pod's attempt, unless those are not asked about, nor of a job that may be
    running.
    """
    round, own = judgement.round, tree.ownership.attempt.id if tree.ownership else ""
    if round.rivals or round.unseen_repos or not (tree.disk.file_count or own in round.ledger.attempts.live):
        return False
    for attempt in judgement.unfinished:
        if attempt.id != own and tree.scope.partial:
            continue
        claims = Ownership(round.ledger, attempt).claims()
        is_here = (
            attempt.id == own
            or attempt.stage is Stage.ONLY
            or not any(e.path in tree.elsewhere for e in claims)
        )
        if round.pending_runs(attempt) or not is_here:
            return False
    return True


def _hashed(hasher: Hasher, item: LocalFile) -> Blob | None:
    digest = hasher.digests.get(item.path)
    return digest and Blob(item.target, digest.size, digest.sha256, digest.git)


def _listed(listing: Listing | None, item: LocalFile) -> Blob:
    return Blob.named(item.target, listing.hashes.get(item.path, "") if listing else "")
