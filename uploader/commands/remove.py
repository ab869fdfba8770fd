"""`remove`: take files, or a whole round, off the Hub."""

from dataclasses import dataclass, field
from typing import Any

from uploader.commands.amending import amending, checked_reason
from uploader.commands.common import RoundResult, collecting
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.errors import UploaderError, passed
from uploader.formats.ledger import Ledger, file_sets
from uploader.formats.record import Entry, Record
from uploader.manifest.load import ManifestSource, load_manifest, source_name
from uploader.manifest.params import Params
from uploader.manifest.scope import Names, Scope
from uploader.paths import StrPath
from uploader.progress import Progress, Say
from uploader.remote.round import RemoteRound
from uploader.remote.session import HubOptions
from uploader.round.removal import Removal, carry_out, plan_removal
from uploader.round.state import standing_of
from uploader.round.tree import NO_RECORDS, RoundTree, among_recorded, is_in_scope


@dataclass(kw_only=True)
class RemoveResult(RoundResult):
    """In a dry run, `removed` and `slots_freed` tell what would happen."""

    dry_run: bool
    removed: list[str] = field(default_factory=list, repr=False)
    slots_freed: int = 0
    commits: int = 0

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
        with amendment as (remote, tree, machine):
            entries = _chosen(tree, remote.ledger, scope)
            removal = plan_removal(remote, dict.fromkeys(entries, reason), asks_every_round=True)
            try:
                if yes:
                    carry_out(remote, removal, _notes(remote, tree, removal, machine), progress.say)
            finally:
                result.add(*removal.warnings)
                result.removed = sorted(removal.done if yes else removal.tombstones)
                result.slots_freed, result.commits = removal.slots_freed(result.removed), len(removal.commits)
    return passed(result)


def _chosen(tree: RoundTree, ledger: Ledger, scope: Scope) -> list[Entry]:
    """A file that was removed before still answers its glob, so that the same command can be run again."""
    entries = {entry.path: entry for entry in ledger.aside} | tree.recorded
    known = {*entries, *ledger.removed}
    if not known:
        raise UploaderError.of(NO_RECORDS)
    scope = among_recorded(scope, known)
    chosen = [path for path in known if is_in_scope(tree.rules, scope, path)]
    if unmatched := scope.unmatched(lambda: chosen):
        raise UploaderError.of(*unmatched)
    return [entries[path] for path in chosen if path in entries]


def _notes(remote: RemoteRound, tree: RoundTree, removal: Removal, machine: str) -> Record:
    """What was vouched for stays so without these files. A round that goes whole takes its failures along."""
    standing, ledger = standing_of(remote, tree.rules), remote.ledger
    staying = [entry for path, entry in sorted(ledger.current.items()) if path not in removal.tombstones]
    sets = file_sets(staying)
    vouched = [each for each in sets if each.by in standing.vouched]
    seal = standing.seal(machine, vouched, standing.closing.reason if standing.closing and staying else "")
    lifted = [] if staying else [failure.id for failure in ledger.failures]
    return Record(seals=[seal] if vouched else [], lifted=lifted, params=dict(tree.rules.manifest.params))
