"""`verify`: hold the records against the Hub's head, and the disk against both. It writes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

from uploader.commands.common import (
    Verdict,
    collecting,
    resolved_file_of,
    root_if_known,
    root_spellings,
    take_literally,
)
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.disk.classify import ClassifiedTree
from uploader.disk.hasher import Hasher
from uploader.disk.listing import Listing, read_listing
from uploader.disk.machine import machine_id
from uploader.disk.outputs import Outputs
from uploader.disk.suggestion import suggested_rule
from uploader.disk.walk import Tree
from uploader.disk.watchdog import Watchdog
from uploader.errors import UploaderError, passed
from uploader.formats.blobs import Blob
from uploader.manifest.load import ManifestSource, load_manifest, source_name
from uploader.manifest.params import Params
from uploader.manifest.scope import Names, Scope
from uploader.manifest.variables import RootOverride
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress, Say
from uploader.remote.chains import exposure
from uploader.remote.restore import Restorer
from uploader.remote.round import RemoteRound
from uploader.remote.session import HubOptions, open_session
from uploader.text import counted
from uploader.verdict.audit import check_claims, check_disk, check_git
from uploader.verdict.fates import Fates
from uploader.verdict.state import Standing, standing_of
from uploader.verdict.tree import NO_RECORDS, RoundTree, recorded_files


@dataclass(kw_only=True)
class VerifyResult(Verdict):
    """`scope` is `names` where a listing proved names only, and `records` where there was no disk."""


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
    """Prove that the Hub holds a round, trusting no cache."""
    result = VerifyResult(manifest=source_name(manifest), rehearsal=sandbox is not None)
    with collecting(result), Progress(say) as progress:
        options, loaded = HubOptions(sandbox, retry_budget, stall_timeout), load_manifest(manifest, params)
        scope = Scope.of(loaded, only, artifact, partial, require)
        result.round, result.scope = loaded.round, scope.name
        folder, why_not = root_if_known(loaded, root)
        resolved_file = resolved_file_of(loaded, resolved, options, options.endpoint)
        outputs = Outputs(loaded, folder, scope, resolved_file.path, options.sandbox_folder, stall_timeout)
        listing = (
            None if outroot_listing is None else read_listing(outroot_listing, root_spellings(folder, root))
        )
        has_disk = not listing and folder is not None and not outputs.absent_root()
        if listing and not listing.hashes:
            result.scope = "names"
            message = "the listing proves names only: not that the Hub has the bytes that were on that disk."
            result.add(Problem("names-only", message, ExitCode.OK))
        elif not listing and not has_disk:
            if root:
                raise UploaderError.of(*filter(None, [outputs.absent_root()]))
            result.scope = "records"
            progress.say(f"judging the records alone: {why_not or f'the root {folder} is not there'}")
        with (
            open_session(options, progress, result, loaded) as session,
            Watchdog(stall_timeout) as watchdog,
        ):
            previous = resolved_file.load()
            if resolved_file.damage:
                raise UploaderError.of(resolved_file.damage_problem())
            progress.stage("reading the round's records")
            remote = session.round(loaded)
            remote.read_also(previous)
            remote.refresh()
            listed_tree = listing.tree if listing else Tree()
            recorded = recorded_files(outputs.rules, remote.ledger, previous)
            take_literally(outputs, lambda: (*recorded, *(file.path for file in listed_tree.files)))
            disk = outputs.of_disk(watchdog) if has_disk else outputs.of_listing(listed_tree)
            tree, fates = RoundTree(outputs.rules, outputs.scope, disk, remote.ledger, previous), Fates()
            fates.declare(tree.disk)
            result.suggested_rule = suggested_rule(loaded, disk)
            standing = standing_of(remote, outputs.rules)
            result.state = standing.state.value
            with collecting(result):
                hasher = Hasher(outputs.roots, session.cache, watchdog, scan=False) if has_disk else None
                known = _hashes(hasher, fates, progress) if hasher else _listed(tree.disk, listing)
                progress.stage("comparing with the Hub")
                check_disk(remote, tree, known, hasher, fates)
                if hasher:
                    check_git(hasher, fates, stall_timeout)
                else:
                    _leave_git_unproved(fates)
                check_claims(remote, tree, fates)
                is_compared = bool(disk.file_count) or (
                    has_disk and _has_uploaded(outputs, remote, progress.say)
                )
                fates.report(_judged(remote, tree, standing, fates, is_compared=is_compared))
                if deep:
                    held = [entry for entry in fates.verified_entries() if entry.path not in tree.undeclared]
                    fates.report(Restorer(remote.hub, progress).check(held))
                if hasher:
                    changes = outputs.changes_since(tree.disk, hasher, watchdog)
                    fates.report(problem for problem in changes if not tree.is_retired(problem.path or ""))
                fates.conclude()
            result.add(*fates.problems(was_cut_short=bool(result.problems)))
            result.disk, result.matched = fates.counts()
    return passed(result)


def _leave_git_unproved(fates: Fates) -> None:
    message = (
        "has its home in git, which a listing cannot prove. Run `uploader verify` on the machine itself."
    )
    fates.report(Problem("not-pushed", message, ExitCode.DISK, file.path) for file, _ in fates.disk.in_git)


def _has_uploaded(outputs: Outputs, remote: RemoteRound, say: Say) -> bool:
    """An empty root says something of the round only on a machine that has emptied it."""
    machine = machine_id(remote.name, outputs.roots, say)
    return any(entry.by == machine for entry in remote.ledger.current.values())


def _judged(
    remote: RemoteRound, tree: RoundTree, standing: Standing, fates: Fates, *, is_compared: bool
) -> Iterator[Problem]:
    """What concerns the round as a whole. `is_compared` says that a disk or a listing was held against it."""
    yield from (
        *tree.collisions(fates.sha256_of),
        *tree.divided(fates.verified_entries()),
        *remote.damage(),
        *_exposures(remote),
    )
    yield from (*tree.aside_warnings(), *tree.departure_warnings())
    stranded = {entry.path for entry in remote.stranded().entries}
    if unrecorded := [path for path in tree.recorded if not remote.ledger.knows(path) or path in stranded]:
        message = (
            f"{counted(len(unrecorded), 'file')} of the resolved manifest lack a record in the "
            "manifest's repos. "
            "Run `uploader apply` here."
        )
        yield Problem("unrecorded", message, ExitCode.OK)
    if tree.recorded or tree.disk.file_count:
        yield from tree.missing(is_closed=standing.closing is not None)
    elif not tree.scope.is_narrow and not standing.failures:
        yield NO_RECORDS
    gravity = ExitCode.OK if tree.scope.is_narrow else ExitCode.HUB_MISMATCH
    yield from standing.findings(failed=gravity, open=ExitCode.OK if is_compared else gravity)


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
