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
from uploader.formats.provenance import UsedInput
from uploader.formats.record import Entry
from uploader.formats.resolved import FAILED, PENDING, UNDECLARED
from uploader.hub.client import Hub
from uploader.hub.failures import HubFailure, problems_of
from uploader.index.cache import Cache
from uploader.index.files import Files
from uploader.index.rows import Resolved
from uploader.index.table import Table
from uploader.inputs.resolving import digest_now, find_producer
from uploader.manifest.addresses import is_address, parse_address
from uploader.manifest.load import ManifestSource, source_name
from uploader.manifest.model import Manifest
from uploader.manifest.params import Params
from uploader.manifest.readable import address_of, load_readable
from uploader.manifest.rules import Rules
from uploader.manifest.search import is_round_name
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress, Say
from uploader.quota.needs import dead_blobs
from uploader.remote.listing_cache import ListingCache
from uploader.remote.locating import with_all_repos
from uploader.remote.round import RemoteRound
from uploader.remote.session import HubOptions, Session, open_session
from uploader.round.fleet import (
    Candidate,
    Fleet,
    Memory,
    Visit,
    fleet_in,
    fleet_of,
    resolved_rounds,
    stands_for_many,
)
from uploader.round.history import used_inputs
from uploader.round.judge import RoundState, in_words, judge
from uploader.round.model import round_of
from uploader.round.results import HubResult, collecting
from uploader.round.tree import recorded_files
from uploader.text import one_line
from uploader.threads import in_parallel

ORDERS = ("round", "size")


@dataclass(frozen=True)
class RoundStatus:
    """One row. `lfs_size` is judged by names and sizes, since the records do not say how a file is stored.

    `dead_size` is of the LFS files that have left the round and are still stored; None if that is not known.
    `cause` is that of a failure. It is `stale` if an input has changed since; that too may not be known.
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
    last_upload: str | None = None
    cause: str | None = None
    stale: bool | None = None
    uses: list[str] = field(default_factory=list)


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
    inputs: Sequence[UsedInput] = ()
    # Its records alone do not tell whether it has changed.
    has_more_repos: bool = False


def status(
    paths: ManifestSource | Iterable[ManifestSource] = (),
    *,
    repo: str | None = None,
    uses: str | None = None,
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

    `repo` gives that repo's rounds instead, with no manifest. `uses` keeps those that used that round.
    With `strict`, a round that is open, failed or unreadable fails it. Otherwise one readable round will do.
    """
    result = StatusResult(rehearsal=sandbox is not None, offline=offline)
    with collecting(result), Progress(say) as progress:
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        if sort not in ORDERS:
            raise usage_error(f"--sort takes {' or '.join(ORDERS)}.")
        if offline and sandbox is not None:
            raise usage_error("--offline asks no Hub, and so no sandbox. Drop one of the two.")
        if offline and (repo or uses):
            raise usage_error("--repo and --uses ask the Hub. Drop --offline.")
        if repo is not None and (paths or params):
            raise usage_error(
                "--repo lists a repo's rounds with no manifest. Drop the paths and --set, or drop it."
            )
        if offline:
            visits = _from_resolved(fleet_of(paths, params), result, stall_timeout)
        else:
            # The session comes first, so that its worker starts while the manifests load.
            with open_session(options, progress, result, None, state_folder()) as session:
                listings = ListingCache(session.hub, session.cache)
                fleet = fleet_of(paths, params) if repo is None else fleet_in(listings, repo)
                visits = fleet.visit(
                    session, result, _from_records, memory=_memory(session.cache), listings=listings
                )
                if uses:
                    visits = [visit for visit in visits if not visit.value or _has_used(visit.value, uses)]
                _add_dead_sizes(session.hub, visits)
                _add_staleness(result, session, listings, visits)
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
    prefix = f"round-row:{version('uploader')}:"

    def recall(fingerprint: str) -> _Reading | None:
        if not (stored := cache.get(prefix + fingerprint)):
            return None
        row, dead, inputs = json.loads(stored)
        blobs = [(Repo(*repo), Blob(*blob)) for repo, blob in dead]
        return _Reading(RoundStatus(**row), [], blobs, list(map(UsedInput.from_json, inputs)))

    def keep(fingerprint: str, reading: _Reading) -> None:
        if not reading.findings and not reading.has_more_repos:
            facts = [asdict(reading.row), reading.dead, [each._asdict() for each in reading.inputs]]
            cache.put({prefix + fingerprint: json.dumps(facts).encode()})

    return Memory(recall, keep)


def _from_records(session: Session, manifest: Manifest, remote: RemoteRound) -> _Reading:
    whole = with_all_repos(manifest, remote)
    if whole is not manifest:
        remote = session.round(whole)
        remote.refresh()
    round = round_of(remote, Rules(whole))
    judgement = judge(round)
    findings = judgement.findings(failed=ExitCode.HUB_MISMATCH, open=ExitCode.HUB_MISMATCH)
    row, damage = _row(manifest, judgement.state, remote.ledger.current), remote.damage()
    if damage:
        row = replace(row, error=str(damage[0]))
    inputs = [_with_its_source(manifest, each) for each in used_inputs(round)]
    row = replace(
        row,
        params=row.params if manifest.is_written else round.params,
        last_upload=max((note.provenance.noted for note in round.ledger.attempts.latest.values()), default="")
        or None,
        cause="; ".join(dict.fromkeys(cause for each in round.attempts for cause in round.failures(each)))
        or None,
        uses=sorted({each.round for each in inputs if each.round}),
    )
    errors = (finding for finding in findings if not finding.is_warning)
    return _Reading(row, [*damage, *errors], dead_blobs(remote.ledger), inputs, whole is not manifest)


def _with_its_source(manifest: Manifest, used: UsedInput) -> UsedInput:
    """A public repo does not record that, and the manifest may tell."""
    wanted = next((each for each in manifest.inputs if each.declared == used.declared), None)
    if used.source or not wanted:
        return used
    if wanted.url:
        return used._replace(source=wanted.url, only=wanted.only)
    address = address_of(find_producer(manifest, wanted))
    return used._replace(source=str(address), round=address.path, only=wanted.only)


def _has_used(reading: _Reading, producer: str) -> bool:
    """`producer` is a round's name, its address or its manifest."""
    if is_address(producer):
        return any(
            each.source.lower() == str(address_of(load_readable(producer))).lower() for each in reading.inputs
        )
    name = producer if is_round_name(producer) else load_readable(producer).round
    tops = (parse_address(each.source).path.partition("/")[0] for each in reading.inputs if each.source)
    return name in tops


def _add_staleness(
    result: StatusResult, session: Session, listings: ListingCache, visits: list[Visit[_Reading]]
) -> None:
    """Each source is looked at once, however many rounds have used it."""

    def look(used: UsedInput) -> str | None:
        try:
            return digest_now(Session(listings, session.cache, session.options, Progress()), used)
        except (HubFailure, UploaderError) as error:
            message = f"cannot tell whether {one_line(used.source)} has changed: {problems_of(error)[0]}"
            result.add(Problem("input-unread", message, ExitCode.OK))
            return None

    inputs = (each for visit in visits if visit.value for each in visit.value.inputs if each.source)
    sources = {(each.source, each.only): each for each in inputs}
    digests = dict(zip(sources, in_parallel(look, list(sources.values())), strict=True))
    for visit in visits:
        if visit.value:
            pairs = [(digests.get((each.source, each.only)), each.digest) for each in visit.value.inputs]
            is_stale = any(now not in (None, then) for now, then in pairs)
            is_known = is_stale or all(now is not None for now, _ in pairs)
            visit.value = visit.value._replace(
                row=replace(visit.value.row, stale=is_stale if is_known else None)
            )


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
