"""`remove`: take files, or a whole round, off the Hub."""

from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from uploader.commands.amending import amending, checked_reason
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.errors import UploaderError, passed
from uploader.formats.older_records import NO_MACHINE
from uploader.formats.record import Entry, Record
from uploader.manifest.load import ManifestSource, load_manifest, source_name
from uploader.manifest.params import Params
from uploader.manifest.scope import Names, Scope
from uploader.paths import StrPath
from uploader.progress import Progress, Say
from uploader.remote.bookkeeping import commit_note, tell_of_division
from uploader.remote.round import RemoteRound
from uploader.remote.session import HubOptions
from uploader.remote.users import users_of
from uploader.round.removal import carry_out, lingering, plan_removal
from uploader.round.results import RoundResult, collecting
from uploader.round.tidying import tidy_scratch
from uploader.round.tree import NO_RECORDS, RoundTree, among_recorded, is_in_scope


@dataclass(kw_only=True)
class RemoveResult(RoundResult):
    """In a dry run, `removed` and `slots_freed` tell what would happen."""

    dry_run: bool
    removed: list[str] = field(default_factory=list, repr=False)
    slots_freed: int = 0
    commits: int = 0

    def _is_a_proof(self) -> bool:
        return not self.dry_run

    def to_json(self) -> dict[str, Any]:
        names = ("dry_run", "removed", "slots_freed", "commits")
        return super().to_json() | {name: getattr(self, name) for name in names}


def remove(
    manifest: ManifestSource,
    reason: str,
    *,
    params: Params | None = None,
    only: Names = (),
    artifact: Names = (),
    yes: bool = False,
    resolved: StrPath | None = None,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> RemoveResult:
    """Delete recorded files from their repos, and leave tombstones. Without `yes`, only say which."""
    result = RemoveResult(manifest=source_name(manifest), rehearsal=sandbox is not None, dry_run=not yes)
    with collecting(result), Progress(say) as progress:
        reason, loaded = checked_reason(reason), load_manifest(manifest, params)
        result.round, scope = loaded.round, Scope.of(loaded, only, artifact)
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        amendment = amending(result, loaded, resolved, options, progress, is_dry_run=not yes)
        with amendment as (remote, tree):
            removal = plan_removal(remote, _chosen(tree, remote, scope), reason)
            result.add(*users_of(remote, removal.entries.values()))
            attempts = remote.ledger.attempts
            # A round that goes whole takes its attempts along.
            notes = Record(
                ended=[] if scope.is_narrow else sorted({*attempts.latest, NO_MACHINE} - attempts.ended)
            )
            try:
                if yes and removal.tombstones:
                    carry_out(remote, removal, notes, progress.say)
                elif yes and attempts.live and not scope.is_narrow:
                    removal.commits.append(
                        commit_note(remote, loaded, notes, "end all attempts", progress.say)
                    )
                if removal.commits:
                    remote.refresh()
                    removal.commits += tell_of_division(remote, gives_up_unseen=False)
                if yes:
                    commits, warnings = tidy_scratch(remote, loaded, None, progress.say, with_records=True)
                    removal.commits += commits
                    removal.warnings += warnings
            finally:
                result.add(*removal.warnings)
                result.removed = sorted(removal.done if yes else removal.tombstones)
                result.slots_freed, result.commits = removal.slots_freed(result.removed), len(removal.commits)
    return passed(result)


def _chosen(tree: RoundTree, remote: RemoteRound, scope: Scope) -> list[Entry]:
    """A file that was removed before still answers its glob, so that the same command can be run again."""
    ledger = remote.ledger
    known_versions = chain(lingering(remote), ledger.aside(), ledger.dropped(), tree.recorded.values())
    entries = {entry.path: entry for entry in known_versions}
    known = {*entries, *ledger.removed}
    if not known and not ledger.attempts.latest:
        raise UploaderError.of(NO_RECORDS)
    scope = among_recorded(scope, known)
    chosen = [path for path in known if is_in_scope(tree.rules, scope, path)]
    if unmatched := scope.unmatched(lambda: chosen):
        raise UploaderError.of(*unmatched)
    return [entries[path] for path in chosen if path in entries]
