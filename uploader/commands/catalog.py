"""A round's records, each pinned to its commit: what `locate`, `report` and `fetch` work from."""

from dataclasses import dataclass, field, replace
from urllib.parse import quote

from uploader.commands.common import RoundResult, resolved_path
from uploader.disk.cache import state_folder
from uploader.disk.classify import ClassifiedTree
from uploader.disk.resolved_file import ResolvedFile
from uploader.errors import UploaderError
from uploader.formats.blobs import Repo
from uploader.formats.ledger import Ledger
from uploader.formats.record import Reroute
from uploader.formats.resolved import DISCARDED, FileRow, Resolved
from uploader.hub.failures import HubFailure
from uploader.manifest.model import Manifest
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress
from uploader.remote.round import RemoteRound
from uploader.remote.session import SANDBOX_ENDPOINT, HubOptions, Session, open_session
from uploader.verdict.rows import recorded_discard_rows
from uploader.verdict.tree import NO_RECORDS, RoundTree

# With a resolved manifest to fall back on, the Hub gets this long.
_BRIEF_BUDGET_SECONDS, _BRIEF_STALL_SECONDS = 2.0, 20.0


@dataclass
class Catalog:
    """`resolved` is the local resolved manifest, where there is one for this Hub."""

    rules: Rules
    endpoint: str
    resolved: Resolved | None
    ledger: Ledger | None = None
    damage: list[Problem] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.entries = self.tree().recorded
        self.ties = self.ledger.ties if self.ledger else {}

    def discards(self) -> list[FileRow]:
        rows = {
            row.path: row
            for row in recorded_discard_rows(self.rules, self.ledger.discards if self.ledger else {})
        }
        rows |= {
            row.path: row
            for row in (self.resolved.files.values() if self.resolved else ())
            if row.status == DISCARDED
        }
        return [rows[path] for path in sorted(rows.keys() - self.entries.keys())]

    def reroutes(self) -> list[Reroute]:
        return sorted(
            {reroute for source in (self.ledger, self.resolved) if source for reroute in source.reroutes}
        )

    def tree(self, scope: Scope | None = None) -> RoundTree:
        return RoundTree(self.rules, scope or Scope(), ClassifiedTree(), self.ledger, self.resolved)

    def url(self, repo: Repo, verb: str, revision: str, path: str) -> str:
        base = "sandbox:" if self.endpoint == SANDBOX_ENDPOINT else self.endpoint
        return f"{base}/{repo.url_path}/{verb}/{revision}/{quote(path)}".rstrip("/")


def local_resolved(
    result: RoundResult, manifest: Manifest, resolved: StrPath | None, options: HubOptions
) -> Resolved | None:
    """Of whichever Hub. A damaged one is a warning here, since the Hub has the records."""
    file = ResolvedFile(resolved_path(manifest, resolved, options.sandbox_folder), manifest.round, None)
    loaded = file.load()
    if file.damage:
        result.add(file.damage_problem(ExitCode.OK))
    return loaded


def read_catalog(session: Session, manifest: Manifest, local: Resolved | None) -> tuple[Catalog, RemoteRound]:
    session.progress.stage("reading the round's records")
    hub, remote = session.hub, session.round(manifest)
    remote.refresh()
    remote.pin()
    ours = local if local and local.endpoint == hub.endpoint else None
    catalog = Catalog(
        Rules(manifest), hub.endpoint, ours, remote.ledger, remote.records.damage(ExitCode.HUB_MISMATCH)
    )
    if not catalog.entries:
        raise UploaderError.of(NO_RECORDS, *catalog.damage)
    return catalog, remote


def catalog_even_offline(
    result: RoundResult, manifest: Manifest, resolved: StrPath | None, options: HubOptions, progress: Progress
) -> Catalog:
    """The Hub's records, or the local resolved manifest if they cannot be had."""
    local = local_resolved(result, manifest, resolved, options)
    if local:
        budget, stall = (
            min(options.retry_budget, _BRIEF_BUDGET_SECONDS),
            min(options.stall_timeout, _BRIEF_STALL_SECONDS),
        )
        options = replace(options, retry_budget=budget, stall_timeout=stall)
    try:
        with open_session(options, progress, manifest, state_folder()) as session:
            return read_catalog(session, manifest, local)[0]
    except (HubFailure, UploaderError) as error:
        if not local or (isinstance(error, UploaderError) and error.problems != [NO_RECORDS]):
            raise
        cause = str(error).partition(". ")[0]
        result.add(Problem("offline", f"only the local resolved manifest was read: {cause}.", ExitCode.OK))
        return Catalog(Rules(manifest), local.endpoint, local)
