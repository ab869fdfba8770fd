"""A round's records, each pinned to its commit: what `locate`, `report` and `fetch` work from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from urllib.parse import quote

from uploader.disk.classify import ClassifiedTree
from uploader.disk.state import state_folder
from uploader.errors import UploaderError
from uploader.formats.blobs import Repo
from uploader.formats.record import Entry, Reroute
from uploader.formats.resolved import DISCARDED, IN_GIT, FileRow
from uploader.hub.failures import HubFailure
from uploader.hub.history import Witnesses
from uploader.index.rows import Resolved
from uploader.manifest.model import Manifest
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress
from uploader.remote.locating import located
from uploader.remote.round import RemoteRound
from uploader.remote.session import SANDBOX_ENDPOINT, HubOptions, Session, open_session
from uploader.round.arguments import resolved_file_of
from uploader.round.judge import RoundState, judge
from uploader.round.model import round_of, unread_scratch
from uploader.round.results import RoundResult
from uploader.round.rows import recorded_discard_rows, recorded_git_rows
from uploader.round.tree import NO_RECORDS, RoundTree, among_recorded, recorded_files

# With a resolved manifest to fall back on, the Hub gets this long.
_BRIEF_BUDGET_SECONDS, _BRIEF_STALL_SECONDS = 2.0, 20.0


@dataclass
class Catalog:
    """What is known of a round's files, from its records on the Hub and from this machine.

    `resolved` is the local resolved manifest, if there is one for this Hub. Offline, `remote` is None.
    """

    rules: Rules
    endpoint: str
    resolved: Resolved | None
    remote: RemoteRound | None = None

    def __post_init__(self) -> None:
        self.ledger = self.remote.ledger if self.remote else None
        self.judgement = judge(round_of(self.remote, self.rules)) if self.remote else None
        self.damage = self.remote.damage() if self.remote else []
        self.entries = recorded_files(self.rules, self.ledger, self.resolved)
        self.ties = self.ledger.ties if self.ledger else {}

    def discards(self) -> list[FileRow]:
        recorded = recorded_discard_rows(self.rules, self.ledger.discards if self.ledger else {})
        return self._not_uploaded(*recorded, *self._local_rows(DISCARDED))

    def in_git(self) -> list[FileRow]:
        """The files whose home is git. The records are the newer word on each."""
        return self._not_uploaded(*self._local_rows(IN_GIT), *recorded_git_rows(self.rules, self.ledger))

    def _local_rows(self, status: str) -> list[FileRow]:
        return list(self.resolved.files.with_status(status)) if self.resolved else []

    def _not_uploaded(self, *rows: FileRow) -> list[FileRow]:
        """The last row of each path that has no entry, in the order of the paths."""
        by_path = {row.path: row for row in rows}
        return [by_path[path] for path in sorted(by_path) if path not in self.entries]

    def rivals_aside(self) -> list[Entry]:
        return list(self.ledger.rivals_aside()) if self.ledger else []

    def at_living_commits(self, entries: list[Entry]) -> list[Entry]:
        """The head stands in for a commit that is gone, and for a file that was packed anew."""
        if not self.remote or not entries:
            return entries
        at_head = {}
        for entry, held in self.remote.check(entries):
            if held and (entry.repo in self._rewritten or held.path_in_repo != entry.path_in_repo):
                at_head[entry] = held
        return [at_head.get(entry, entry) for entry in entries]

    @cached_property
    def _rewritten(self) -> set[Repo]:
        """A rewrite takes all earlier commits, so the first that each attempt names will tell."""
        assert self.remote
        named = (entry for record in self.remote.recorded() for entry in record.entries)
        unrecorded = map(self.entries.__getitem__, self.entries.lacking_in(self.remote.ledger.current))
        witnesses = Witnesses()
        for entry in chain(sorted(named, key=lambda entry: entry.origin.number), unrecorded):
            witnesses.note(entry.repo, entry, lot=entry.origin.attempt)
        return self.remote.rewritten(witnesses)

    def reroutes(self) -> list[Reroute]:
        return sorted(
            {reroute for source in (self.ledger, self.resolved) if source for reroute in source.reroutes}
        )

    def tree(self, scope: Scope | None = None) -> RoundTree:
        scope = among_recorded(scope or Scope(), self.entries)
        return RoundTree(self.rules, scope, ClassifiedTree(), self.ledger, self.resolved)

    def url(self, repo: Repo, verb: str, revision: str, path: str) -> str:
        base = "sandbox:" if self.endpoint == SANDBOX_ENDPOINT else self.endpoint
        return f"{base}/{repo.url_of(verb, revision)}/{quote(path)}".rstrip("/")


def local_resolved(
    result: RoundResult, manifest: Manifest, resolved: StrPath | None, options: HubOptions
) -> Resolved | None:
    """Of whichever Hub. A damaged one is a warning here, since the Hub has the records."""
    file = resolved_file_of(manifest, resolved, options, None)
    loaded = file.load()
    if file.damage:
        result.add(file.damage_problem(ExitCode.OK))
    return loaded


def read_catalog(
    result: RoundResult, session: Session, manifest: Manifest, local: Resolved | None
) -> Catalog:
    session.progress.stage("reading the round's records")
    manifest = located(session, manifest)
    remote = session.round(manifest)
    ours = local if local and local.endpoint == session.hub.endpoint else None
    remote.read_also(ours)
    remote.refresh(pinned=True)
    catalog = Catalog(Rules(manifest), session.hub.endpoint, ours, remote)
    judgement = catalog.judgement or judge(round_of(remote, catalog.rules))
    if other_values := judgement.round.other_values():
        raise UploaderError.of(other_values)
    result.state = judgement.state.value
    result.add(*unread_scratch(remote, ExitCode.OK))
    if not catalog.entries and result.state != RoundState.FAILED:
        raise UploaderError.of(NO_RECORDS, *catalog.damage)
    return catalog


def with_catalog(
    result: RoundResult,
    manifest: Manifest,
    resolved: StrPath | None,
    options: HubOptions,
    progress: Progress,
    use: Callable[[Catalog], None],
    *,
    needs_the_hub: bool = False,
) -> None:
    """Call `use` with the Hub's records, or with the local resolved manifest if they cannot be had.

    That is an error all the same for a command that `needs_the_hub`.
    """
    local = local_resolved(result, manifest, resolved, options)
    if local:
        budget = min(options.retry_budget, _BRIEF_BUDGET_SECONDS)
        stall = min(options.stall_timeout, _BRIEF_STALL_SECONDS)
        options = replace(options, retry_budget=budget, stall_timeout=stall)
    try:
        with open_session(options, progress, result, manifest, state_folder()) as session:
            use(read_catalog(result, session, manifest, local))
    except (HubFailure, UploaderError) as error:
        if not local or (isinstance(error, UploaderError) and error.problems != [NO_RECORDS]):
            raise
        cause = str(error).partition(". ")[0]
        result.add(Problem("offline", f"only the local resolved manifest was read: {cause}.", ExitCode.OK))
        use(Catalog(Rules(manifest), local.endpoint, local))
        if needs_the_hub:
            raise
