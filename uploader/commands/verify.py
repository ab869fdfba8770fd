"""`verify`: hold the records against the Hub's head, and the disk against both. It writes nothing."""

from dataclasses import dataclass

from uploader.commands.common import Verdict, collecting, resolved_path, root_if_known, root_spellings
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.disk.classify import ClassifiedTree
from uploader.disk.hasher import Hasher
from uploader.disk.listing import Listing, read_listing
from uploader.disk.outputs import Outputs
from uploader.disk.resolved_file import ResolvedFile
from uploader.disk.suggestion import suggested_rule
from uploader.disk.walk import Tree
from uploader.errors import UploaderError, passed
from uploader.formats.blobs import Blob
from uploader.formats.resolved import Resolved
from uploader.manifest.load import load_manifest
from uploader.manifest.scope import Names, Scope
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress, Say
from uploader.remote.chains import exposure
from uploader.remote.restore import Restorer
from uploader.remote.round import RemoteRound
from uploader.remote.session import HubOptions, Session, open_session
from uploader.text import counted
from uploader.upload.run import closing_watchdog
from uploader.verdict.audit import check_claims, check_disk, divided_models
from uploader.verdict.fates import Fates
from uploader.verdict.tree import NO_RECORDS, RoundTree


@dataclass(kw_only=True)
class VerifyResult(Verdict):
    """`scope` is `names` where a listing proved names only, and `records` where there was no disk."""


def verify(
    manifest: StrPath,
    *,
    root: StrPath | None = None,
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
    """Prove that the Hub holds a round, trusting no cache."""
    result = VerifyResult(manifest=str(manifest), rehearsal=sandbox is not None)
    with collecting(result), Progress(say) as progress:
        options, loaded = HubOptions(sandbox, retry_budget, stall_timeout), load_manifest(manifest)
        scope = Scope.of(loaded, only, artifact, partial, require)
        result.round, result.scope = loaded.round, scope.name
        folder, why_not = root_if_known(loaded, root)
        resolved_file = ResolvedFile(
            resolved_path(loaded, resolved, options.sandbox_folder), loaded.round, options.endpoint
        )
        outputs = Outputs(loaded, folder, scope, resolved_file.path, options.sandbox_folder)
        listing = (
            None if outroot_listing is None else read_listing(outroot_listing, root_spellings(folder, root))
        )
        has_disk = not listing and folder is not None and not outputs.absent_root()
        if listing and not listing.hashes:
            result.scope = "names"
            message = "the listing proves names only: not that the Hub has the bytes that were on that disk."
            result.add(Problem("names-only", message, ExitCode.OK))
        elif not listing and not has_disk:
            if root is not None:
                raise UploaderError.of(*filter(None, [outputs.absent_root()]))
            result.scope = "records"
            progress.say(f"judging the records alone: {why_not or f'the root {folder} is not there'}")
        with open_session(options, progress, loaded) as session, closing_watchdog(stall_timeout) as watchdog:
            previous = resolved_file.load()
            if resolved_file.damage:
                raise UploaderError.of(resolved_file.damage_problem())
            fates = Fates()
            if has_disk:
                fates.declare(outputs.of_disk(watchdog))
            else:
                fates.declare(outputs.of_listing(listing.tree if listing else Tree()))
            result.suggested_rule = suggested_rule(loaded, fates.disk)
            hasher = Hasher(outputs.root, session.cache, watchdog, scan=False) if has_disk else None
            with collecting(result):
                known = _hashes(hasher, fates, progress) if hasher else _listed(fates.disk, listing)
                _compare(session, outputs, previous, known, hasher, fates, deep=deep)
                if hasher:
                    fates.report(outputs.changes_since(fates.disk, hasher, watchdog))
                fates.conclude()
            result.add(*fates.problems(was_cut_short=bool(result.problems)))
            result.disk, result.matched = fates.counts()
    return passed(result)


def _compare(
    session: Session,
    outputs: Outputs,
    previous: Resolved | None,
    known: dict[str, Blob],
    hasher: Hasher | None,
    fates: Fates,
    *,
    deep: bool,
) -> None:
    rules, scope, remote = outputs.rules, outputs.scope, session.round(outputs.rules.manifest)
    session.progress.stage("comparing with the Hub")
    remote.refresh()
    tree = RoundTree(rules, scope, fates.disk, remote.ledger, previous)
    check_disk(remote, tree, known, hasher, fates)
    check_claims(remote, rules, tree.elsewhere.values(), fates)
    held = [fate.entry for _, fate in fates.items() if fate.is_safe and fate.entry]
    fates.report([*divided_models(held), *remote.records.damage(ExitCode.HUB_MISMATCH), *_exposures(remote)])
    if unrecorded := [path for path in tree.recorded if not remote.ledger.knows(path)]:
        message = (
            f"{counted(len(unrecorded), 'file')} of the resolved manifest lack a record on the Hub. "
            "Run `uploader apply` here."
        )
        fates.report([Problem("unrecorded", message, ExitCode.OK)])
    fates.report([*tree.aside_warnings(), *tree.unmatched()])
    if tree.recorded or fates.disk.file_count:
        fates.report(tree.missing())
    elif not scope.is_narrow:
        fates.report([NO_RECORDS])
    if deep:
        fates.report(Restorer(remote.hub, session.progress).check(held))


def _exposures(remote: RemoteRound) -> list[Problem]:
    reasons = (
        exposure(member, chain[0]) for chain in remote.members.values() for member in chain if member.head
    )
    return [Problem("visibility", reason, ExitCode.OK) for reason in reasons if reason]


def _hashes(hasher: Hasher, fates: Fates, progress: Progress) -> dict[str, Blob]:
    files = [item.file for item in fates.disk.declared]
    progress.stage("hashing", len(files), sum(file.size for file in files))
    fates.report(hasher.read(files, progress.advance))
    digests = ((item, hasher.digests.get(item.path)) for item in fates.disk.declared)
    return {item.path: Blob(item.target, d.size, d.sha256, d.git) for item, d in digests if d}


def _listed(disk: ClassifiedTree, listing: Listing | None) -> dict[str, Blob]:
    hashes = listing.hashes if listing else {}
    return {item.path: Blob(item.target, -1, hashes.get(item.path, ""), "") for item in disk.declared}
