"""`verify`: hold the records against the Hub's head, and the disk against both. It writes nothing."""

from dataclasses import dataclass

from uploader.commands.common import Verdict, collecting, resolved_path, root_if_known, root_spellings
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.disk.cache import Cache
from uploader.disk.classify import ClassifiedTree
from uploader.disk.hasher import Hasher
from uploader.disk.listing import Listing, read_listing
from uploader.disk.outputs import Outputs
from uploader.disk.resolved_file import ResolvedFile
from uploader.disk.suggestion import suggested_rule
from uploader.disk.walk import Tree
from uploader.disk.watchdog import Watchdog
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
from uploader.remote.session import HubOptions, open_hub
from uploader.text import counted
from uploader.verdict.audit import audit
from uploader.verdict.claims import NO_RECORDS, aside_warnings, claims_in, off_disk
from uploader.verdict.missing import missing_problems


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
        with open_hub(options, progress, loaded) as hub:
            previous = resolved_file.load()
            if resolved_file.damage:
                raise UploaderError.of(resolved_file.damage_problem())
            remote, watchdog = RemoteRound(hub, loaded, Cache(None, progress.say)), Watchdog(stall_timeout)
            try:
                _Verification(result, outputs, remote, watchdog, progress).run(
                    listing, has_disk, previous, deep
                )
            finally:
                watchdog.abandon()
    return passed(result)


@dataclass
class _Verification:
    result: VerifyResult
    outputs: Outputs
    remote: RemoteRound
    watchdog: Watchdog
    progress: Progress

    def run(self, listing: Listing | None, has_disk: bool, previous: Resolved | None, deep: bool) -> None:
        result, rules, scope = self.result, self.outputs.rules, self.outputs.scope
        hasher = Hasher(self.outputs.root, Cache(None, self.progress.say), self.watchdog, scan=False)
        disk = (
            self.outputs.of_disk(self.watchdog)
            if has_disk
            else self.outputs.of_listing(listing.tree if listing else Tree())
        )
        result.add(*disk.problems)
        result.disk, result.suggested_rule = disk.file_count, suggested_rule(rules.manifest, disk)
        self.progress.stage("reading the round's records")
        self.remote.refresh()
        claims = claims_in(rules, scope, self.remote.ledger, previous)
        known = self._hashes(disk, hasher) if has_disk else _listed(disk, listing)
        self.progress.stage("comparing with the Hub")
        checked = audit(self.remote, rules, disk, claims, known, hasher if has_disk else None)
        elsewhere = off_disk(claims, disk)
        result.add(*checked.problems, *self.remote.records.damage(ExitCode.HUB_MISMATCH), *self._exposures())
        if unrecorded := [path for path in claims if not self.remote.ledger.knows(path)]:
            message = (
                f"{counted(len(unrecorded), 'file')} of the resolved manifest lack a record on the Hub. "
                "Run `uploader apply` here."
            )
            result.add(Problem("unrecorded", message, ExitCode.OK))
        result.add(*aside_warnings(self.remote.ledger, scope))
        result.add(*scope.unmatched(lambda: [*disk.judged_paths(), *elsewhere]))
        if claims or disk.file_count:
            result.add(*missing_problems(rules, scope, disk, elsewhere))
        elif not scope.is_narrow:
            result.add(NO_RECORDS)
        if deep:
            result.add(*Restorer(self.remote.hub, self.progress).check(list(checked.held.values())))
        if has_disk:
            result.add(*self.outputs.changes_since(disk, hasher, self.watchdog))
        result.disk += sum(path in checked.held or path in checked.failed for path in elsewhere)
        result.matched = len(checked.held.keys() - {p.path for p in result.problems}) + len(disk.discarded)

    def _hashes(self, disk: ClassifiedTree, hasher: Hasher) -> dict[str, Blob]:
        files = [item.file for item in disk.declared]
        self.progress.stage("hashing", len(files), sum(file.size for file in files))
        self.result.add(*hasher.read(files, self.progress.advance))
        digests = ((item, hasher.digests.get(item.path)) for item in disk.declared)
        return {item.path: Blob(item.target, d.size, d.sha256, d.git) for item, d in digests if d}

    def _exposures(self) -> list[Problem]:
        reasons = (
            exposure(member, members[0])
            for members in self.remote.members.values()
            for member in members
            if member.head
        )
        return [Problem("visibility", reason, ExitCode.OK) for reason in reasons if reason]


def _listed(disk: ClassifiedTree, listing: Listing | None) -> dict[str, Blob]:
    hashes = listing.hashes if listing else {}
    return {item.path: Blob(item.target, -1, hashes.get(item.path, ""), "") for item in disk.declared}
