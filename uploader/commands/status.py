"""`status`: a row for each round of a fleet, from the records alone."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from typing import Any, NamedTuple

from uploader import limits
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.disk.resolved_file import ResolvedFile
from uploader.disk.state import state_folder
from uploader.errors import UploaderError, passed, usage_error
from uploader.filetypes import has_binary_name
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry
from uploader.formats.resolved import FAILED, PENDING, UNDECLARED
from uploader.hub.client import Hub
from uploader.index.cache import Cache
from uploader.index.files import Files
from uploader.index.rows import Resolved
from uploader.index.table import Table
from uploader.manifest.load import ManifestSource, source_name
from uploader.manifest.model import Manifest
from uploader.manifest.params import Params
from uploader.manifest.rules import Rules
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress, Say
from uploader.quota.needs import dead_blobs
from uploader.remote.round import RemoteRound
from uploader.remote.session import HubOptions, Session, open_session
from uploader.round.fleet import Candidate, Fleet, Memory, Visit, fleet_of, resolved_rounds, stands_for_many
from uploader.round.judge import RoundState, in_words, judge
from uploader.round.model import round_of
from uploader.round.results import HubResult, collecting
from uploader.round.tree import recorded_files

ORDERS = ("round", "size")


@dataclass(frozen=True)
class RoundStatus:
    """One row. `lfs_size` is judged by names and sizes, since the records do not say how a file is stored.

    `dead_size` is of the LFS files that have left the round and are still stored; None if that is not known.
    For what could not be read, `state` is None and `error` says why; for a manifest, `round` is None too.
    """

    round: str | None
    manifest: str
    state: str | None = None
    files: int = 0
    size: int = 0
    lfs_size: int = 0
    repos: list[str] = field(default_factory=list)
    params: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    dead_size: int | None = None


@dataclass(kw_only=True)
class StatusResult(HubResult):
    """With `offline`, the rows are what the resolved manifests say, and the Hub was not asked."""

    rounds: list[RoundStatus] = field(default_factory=list)
    offline: bool = False

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"offline": self.offline, "rounds": list(map(asdict, self.rounds))}


class _Reading(NamedTuple):
    """A round's row, which lacks the manifest's name as yet, and what there is to say of it."""

    row: RoundStatus
    findings: list[Problem]
    dead: Sequence[tuple[Repo, Blob]] = ()


def status(
    paths: ManifestSource | Iterable[ManifestSource] = (),
    *,
    sort: str = "round",
    strict: bool = False,
    offline: bool = False,
    params: Params | None = None,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> StatusResult:
    """List the rounds of the manifests named or below the folders; with none, of those that names look in.

    With `strict`, a round that is open, failed or unreadable fails it. Otherwise one readable round will do.
    """
    result = StatusResult(rehearsal=sandbox is not None, offline=offline)
    with collecting(result), Progress(say) as progress:
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        if sort not in ORDERS:
            raise usage_error(f"--sort takes {' or '.join(ORDERS)}.")
        if offline and sandbox is not None:
            raise usage_error("--offline asks no Hub, and so no sandbox. Drop one of the two.")
        if offline:
            visits = _from_resolved(fleet_of(paths, params), result, stall_timeout)
        else:
            # The session comes first, so that its worker starts while the manifests load.
            with open_session(options, progress, result, None, state_folder()) as session:
                visits = fleet_of(paths, params).visit(
                    session, result, _from_records, memory=_memory(session.cache)
                )
                _add_dead_sizes(session.hub, visits)
        _tabulate(result, visits, strict=strict)
        result.rounds.sort(key=lambda row: (row.round or "", row.manifest))
        if sort == "size":
            result.rounds.sort(key=lambda row: -row.size)
    return passed(result)


def _tabulate(result: StatusResult, visits: list[Visit[_Reading]], *, strict: bool) -> None:
    has_read_any = any(visit.value for visit in visits)
    for visit in visits:
        if visit.value:
            row, findings = visit.value.row, visit.value.findings
        else:
            row, findings = RoundStatus(visit.round, "", error=str(visit.problems[0])), visit.problems
        result.rounds.append(replace(row, manifest=visit.manifest))
        if strict or not has_read_any:
            result.add(*visit.labelled(findings))
        else:
            # The row says that a round is unfinished.
            news = (replace(each, exit_code=ExitCode.OK) for each in findings if each.kind != "unfinished")
            result.add(*visit.labelled(news))
    # What is wrong in a file that many manifests extend is said once.
    result.problems = list(dict.fromkeys(result.problems))
    result.warnings = list(dict.fromkeys(result.warnings))


def _memory(cache: Cache) -> Memory[_Reading]:
    """Most rounds of a fleet are finished for good, and a large one takes seconds to judge."""
    prefix = f"round-status:{version('uploader')}:"

    def recall(fingerprint: str) -> _Reading | None:
        if not (stored := cache.get(prefix + fingerprint)):
            return None
        row, dead = json.loads(stored)
        return _Reading(RoundStatus(**row), [], [(Repo(*repo), Blob(*blob)) for repo, blob in dead])

    def keep(fingerprint: str, reading: _Reading) -> None:
        if not reading.findings:
            cache.put({prefix + fingerprint: json.dumps([asdict(reading.row), reading.dead]).encode()})

    return Memory(recall, keep)


def _from_records(session: Session, manifest: Manifest, remote: RemoteRound) -> _Reading:
    judgement = judge(round_of(remote, Rules(manifest)))
    findings = judgement.findings(failed=ExitCode.HUB_MISMATCH, open=ExitCode.HUB_MISMATCH)
    row, damage = _row(manifest, judgement.state, remote.ledger.current), remote.damage()
    if damage:
        row = replace(row, error=str(damage[0]))
    errors = (finding for finding in findings if not finding.is_warning)
    return _Reading(row, [*damage, *errors], dead_blobs(remote.ledger))


def _add_dead_sizes(hub: Hub, visits: list[Visit[_Reading]]) -> None:
    """Records do not say what has been freed, so each repo's storage is asked, for all rounds at once."""
    by_repo: dict[Repo, set[Blob]] = defaultdict(set)
    for reading in filter(None, (visit.value for visit in visits)):
        for repo, blob in reading.dead:
            by_repo[repo].add(blob)
    is_stored = {repo: _is_stored(hub, repo, blobs) for repo, blobs in by_repo.items()}
    for visit in visits:
        if visit.value and all(blob.sha256 in is_stored[repo] for repo, blob in visit.value.dead):
            size = sum(blob.size for repo, blob in visit.value.dead if is_stored[repo][blob.sha256])
            visit.value = visit.value._replace(row=replace(visit.value.row, dead_size=size))


def _is_stored(hub: Hub, repo: Repo, blobs: set[Blob]) -> dict[str, bool]:
    """By hash, as far as the Hub tells."""
    if not hub.look(repo):
        return {}
    return hub.repo(repo).storage.offers(sorted(blobs))


def _row(manifest: Manifest, state: RoundState, files: Table[Entry]) -> RoundStatus:
    entries = Files(table=files)
    stored = {(entry.repo, blob.path): blob for entry in entries for blob in entry.blobs}
    in_lfs = (b for b in stored.values() if b.size >= limits.LFS_FROM_BYTES or has_binary_name(b.path))
    return RoundStatus(
        round=manifest.round,
        manifest="",
        state=state.value,
        files=len(entries),
        size=sum(entry.size for entry in entries),
        lfs_size=sum(blob.size for blob in in_lfs),
        repos=sorted({entry.repo.id for entry in entries}),
        params=dict(manifest.params),
    )


def _from_resolved(fleet: Fleet, result: StatusResult, stall_timeout: float) -> list[Visit[_Reading]]:
    visits: list[Visit[_Reading]] = [Visit(name, None, None, problems) for name, problems in fleet.unreadable]
    for candidate in _resolved_candidates(fleet):
        visits.append(visit := Visit[_Reading](source_name(candidate.source), candidate.manifest.round))
        try:
            visit.value = _read_resolved(fleet, candidate, stall_timeout)
        except UploaderError as error:
            visit.problems = error.problems
    result.add(*fleet.without_rounds(visits, "with a resolved manifest here", ExitCode.OK))
    return visits


def _resolved_candidates(fleet: Fleet) -> Iterator[Candidate]:
    for source, manifest in fleet.manifests:
        names = resolved_rounds(manifest) if stands_for_many(manifest) else [manifest.round]
        yield from (Candidate(source, replace(manifest, round=name)) for name in names)


def _read_resolved(fleet: Fleet, candidate: Candidate, stall_timeout: float) -> _Reading:
    file = ResolvedFile(candidate.manifest.resolved_path, candidate.manifest.round, None, stall_timeout)
    resolved = file.load()
    if file.damage:
        raise UploaderError.of(file.damage_problem())
    if not resolved:
        message = (
            "it has no resolved manifest here, so it counts as empty. Drop --offline to ask the Hub, "
            "or commit the one that `apply` wrote."
        )
        row = _row(candidate.manifest, RoundState.EMPTY, Table())
        return _Reading(row, [Problem("resolved", message, ExitCode.OK)])
    manifest, state = fleet.with_values(candidate, resolved.params), _state_of(resolved)
    findings = []
    if state in (RoundState.OPEN, RoundState.FAILED):
        message = (
            f"by its resolved manifest it is {in_words(state.value)}. "
            "Drop --offline to learn from the Hub what it lacks."
        )
        findings.append(Problem("unfinished", message, ExitCode.HUB_MISMATCH))
    return _Reading(_row(manifest, state, recorded_files(Rules(manifest), None, resolved)), findings)


def _state_of(resolved: Resolved) -> RoundState:
    """A pass that could not reach the Hub leaves the state as it was, but its rows say what it left."""
    if resolved.state in (RoundState.FAILED, RoundState.CLOSED):
        return RoundState(resolved.state)
    if any(resolved.files.with_status(FAILED, PENDING, UNDECLARED)):
        return RoundState.OPEN
    if resolved.state in (RoundState.COMPLETE, RoundState.EMPTY):
        return RoundState(resolved.state)
    if resolved.state is None and not resolved.repos():
        return RoundState.EMPTY
    return RoundState.UNKNOWN if resolved.state is None and resolved.complete else RoundState.OPEN
