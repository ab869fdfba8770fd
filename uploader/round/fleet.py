"""The rounds that many manifests stand for: what `status`, and `verify` and `locate` of a folder, go through.

A manifest is one round. With parameters, it is each round on the Hub that fits its `round`. What cannot be
read is handed back with the reason, and never keeps another round from its turn.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Generic, NamedTuple, TypeVar

from uploader.errors import Result, UploaderError, usage_error
from uploader.formats.blobs import REPO_TYPES, Repo
from uploader.hub.failures import HubFailure
from uploader.manifest.addresses import Address
from uploader.manifest.load import Loader, ManifestSource, source_name
from uploader.manifest.model import MANIFEST_NAME, Manifest
from uploader.manifest.params import Params, as_options, as_text, names_in, unknown_parameter
from uploader.manifest.readable import of_address, stand_in_for
from uploader.manifest.repo_ids import RepoIdError, parse_repo_id
from uploader.manifest.search import SEARCH_PATH_VARIABLE, Found, find_manifests, search_folders
from uploader.problems import ExitCode, Problem
from uploader.remote.listing_cache import ListingCache
from uploader.remote.round import RemoteRound
from uploader.remote.session import Session
from uploader.round.tree import NO_RECORDS
from uploader.text import one_line
from uploader.threads import in_parallel

T = TypeVar("T")

# Without a limit, a Hub that is down would get the whole retry budget again for each of hundreds of rounds.
_MOST_GIVEN_UP_IN_A_ROW = 3
_NOT_ASKED = Problem(
    "hub-failing",
    "it was not read, since the Hub failed on the rounds before it. Run the same command again later.",
    ExitCode.HUB_FAILING,
)


class Candidate(NamedTuple):
    """A round that a manifest may stand for. `manifest` has the round's name, but not yet all its values.

    Where it `is_a_guess`, only the name of a folder on the Hub speaks for it.
    """

    source: ManifestSource
    manifest: Manifest
    is_a_guess: bool = False


@dataclass
class Visit(Generic[T]):
    """What came of one round: a `value`, or the `problems` that kept it from being read.

    `round` is None where the manifest itself could not be read.
    """

    manifest: str
    round: str | None
    value: T | None = None
    problems: list[Problem] = field(default_factory=list)

    def labelled(self, problems: Iterable[Problem]) -> Iterator[Problem]:
        """The problems, such that each says which round it is about."""
        for problem in problems:
            if self.round:
                yield replace(problem, message=f"in round {one_line(self.round)}: {problem.message}")
            else:
                yield problem if problem.position or problem.path else replace(problem, path=self.manifest)


@dataclass
class Memory(Generic[T]):
    """Keeps what was made of a round, under a fingerprint of its manifest and its records."""

    recall: Callable[[str], T | None]
    keep: Callable[[str, T], None]


def manifests_below(source: ManifestSource) -> Found | None:
    """None unless this is a folder of manifests that has none of its own."""
    if isinstance(source, Mapping) or not os.path.isdir(source):
        return None
    if os.path.lexists(os.path.join(source, MANIFEST_NAME)):
        return None
    found = find_manifests([os.fspath(source)])
    return found if found.manifests else None


def refuse_for(subject: str, **given: object) -> None:
    if flags := [f"--{name.replace('_', '-')}" for name, value in given.items() if value not in (None, ())]:
        raise usage_error(f"{subject} takes no {' or '.join(flags)}. Name one manifest.")


class Fleet:
    """Manifests, loaded with only those of `params` set that they declare.

    `unreadable` has those that did not load, and the folders that could not be searched.
    """

    def __init__(self, found: Found, params: Params | None, mappings: Iterable[ManifestSource] = ()) -> None:
        self._loader, given = Loader(), as_text(params)
        self.manifests: list[tuple[ManifestSource, Manifest]] = []
        self.unreadable = [(problem.path or "", [problem]) for problem in found.problems]
        for source in (*found.manifests, *mappings):
            try:
                self.manifests.append(
                    (source, stand_in_for(source) or self._loader.load_one_of_many(source, given))
                )
            except UploaderError as error:
                self.unreadable.append((source_name(source), error.problems))
        declared = sorted({name for _, manifest in self.manifests for name in manifest.choices})
        if (unknown := [name for name in given if name not in declared]) and not self.unreadable:
            raise UploaderError.of(*(unknown_parameter(name, declared) for name in unknown))

    def visit(
        self,
        session: Session,
        result: Result,
        use: Callable[[Session, Manifest, RemoteRound], T],
        *,
        threads: int = 16,
        known_here: Callable[[Manifest], Iterable[str]] = lambda manifest: (),
        if_no_round: ExitCode = ExitCode.OK,
        memory: Memory[T] | None = None,
        listings: ListingCache | None = None,
    ) -> list[Visit[T]]:
        """Call `use` with each round once its records are read, in the order of the rounds' names.

        `known_here` names rounds of a manifest with parameters that count even if the Hub has no trace.
        """
        listings = listings or ListingCache(session.hub, session.cache)
        visits: list[Visit[T]] = [Visit(name, None, problems=problems) for name, problems in self.unreadable]
        by_round: dict[str, list[Candidate]] = defaultdict(list)
        session.progress.stage("finding the rounds")
        for source, manifest in self.manifests:
            with _noting(failed := Visit[T](source_name(source), None)):
                for candidate in _candidates(listings, source, manifest, known_here):
                    by_round[candidate.manifest.round].append(candidate)
                    listings.expect(candidate.manifest.round, manifest.chains)
            visits += [failed] if failed.problems else []

        given_up: set[Problem] = set()

        def visit_round(name: str) -> list[Visit[T]]:
            if len(given_up) >= _MOST_GIVEN_UP_IN_A_ROW:
                return [Visit(source_name(each.source), name, None, [_NOT_ASKED]) for each in by_round[name]]
            # A session keeps what it has read of its rounds, which for all of a fleet would be too much.
            own = Session(listings, session.cache, session.options, session.progress)
            some = list(self._visit_round(own, listings, by_round[name], use, memory))
            # Rounds that share a failing repo share one failure, which counts once.
            problems = (problem for visit in some for problem in visit.problems)
            if failing := next((p for p in problems if p.exit_code is ExitCode.HUB_FAILING), None):
                given_up.add(failing)
            else:
                given_up.clear()
            return some

        session.progress.stage("reading the rounds' records")
        visits += (visit for some in in_parallel(visit_round, sorted(by_round), threads) for visit in some)
        result.add(*listings.warnings, *self.without_rounds(visits, "on the Hub", if_no_round))
        return visits

    def without_rounds(self, visits: list[Visit[T]], where: str, exit_code: ExitCode) -> Iterator[Problem]:
        seen = {visit.manifest for visit in visits}
        for source, manifest in self.manifests:
            if source_name(source) not in seen:
                message = (
                    f"no round {where} fits `{one_line(manifest.round)}`. "
                    "Check its repos and any --set, or run `uploader apply`."
                )
                yield Problem("no-records", message, exit_code, source_name(source))

    def with_values(self, candidate: Candidate, recorded: Mapping[str, str]) -> Manifest:
        """The manifest with its parameters set: as the round recorded them, or else as its name implies."""
        manifest = candidate.manifest
        if not manifest.unset:
            return manifest
        fits = manifest.values_that_fit(manifest.round)
        agreeing = [fit for fit in fits if all(recorded.get(name, fit[name]) == fit[name] for name in fit)]
        if len(agreeing or fits) > 1:
            ways = "; or ".join(one_line(as_options(fit)) for fit in agreeing or fits)
            message = f"its records do not say which values it had: {ways}. Pass the right ones."
            raise UploaderError.of(Problem("ambiguous-round", message, ExitCode.INVALID))
        [fit] = agreeing or fits
        declared = {name: value for name, value in recorded.items() if name in manifest.unset}
        return self._loader.load(candidate.source, declared | fit)

    def _visit_round(
        self,
        session: Session,
        listings: ListingCache,
        candidates: list[Candidate],
        use: Callable[[Session, Manifest, RemoteRound], T],
        memory: Memory[T] | None,
    ) -> Iterator[Visit[T]]:
        """The candidates share a name. Where the round is plainly one's, it is not another's by a guess."""
        read: list[tuple[Candidate, RemoteRound, Visit[T]]] = []
        memory = memory if len(candidates) == 1 else None
        for candidate in candidates:
            visit = Visit[T](source_name(candidate.source), candidate.manifest.round)
            with _noting(visit):
                # With no memory too, since this fails where the token cannot see the repos.
                fingerprint = _fingerprint(listings, candidate)
                visit.value = memory.recall(fingerprint) if memory else None
                if visit.value is None:
                    remote = session.round(candidate.manifest)
                    remote.refresh()
                    read.append((candidate, remote, visit))
            if visit.problems or visit.value is not None:
                yield visit
        claimed = {repo for each, remote, _ in read if _is_certain(each, remote) for repo in _holders(remote)}
        for candidate, remote, visit in read:
            if _is_certain(candidate, remote) or _holders(remote) - claimed:
                with _noting(visit):
                    if stands_for_many(candidate.manifest) and not _holders(remote):
                        raise UploaderError.of(NO_RECORDS)
                    visit.value = use(session, self.with_values(candidate, _recorded_params(remote)), remote)
                    if memory:
                        memory.keep(_fingerprint(listings, candidate), visit.value)
                yield visit


def fleet_of(paths: ManifestSource | Iterable[ManifestSource], params: Params | None) -> Fleet:
    """The manifests that are named or lie below the folders; with none, those where names are looked up."""
    named = [paths] if isinstance(paths, str | os.PathLike | Mapping) else list(paths)
    sources: Sequence[ManifestSource] = named or search_folders()
    if not sources:
        raise usage_error(
            f"this is no git work tree. Name a folder of manifests, or set {SEARCH_PATH_VARIABLE}."
        )
    found = find_manifests(os.fspath(source) for source in sources if not isinstance(source, Mapping))
    return Fleet(found, params, [source for source in sources if isinstance(source, Mapping)])


def fleet_in(listings: ListingCache, named: str) -> Fleet:
    """The rounds that have records in a repo, each under its address. Only its top level is listed."""
    try:
        repo_id, implied = parse_repo_id(named)
    except RepoIdError as error:
        raise usage_error(f"--repo: {error}") from None
    repos = (Repo(repo_id, kind) for kind in REPO_TYPES if implied in (None, kind))
    if not (view := next(filter(None, map(listings.look, repos)), None)):
        message = f"there is no repo or bucket {repo_id} that this token can see. Check the id and the token."
        raise UploaderError.of(Problem("no-repo", message, ExitCode.HUB_REFUSES))
    fleet, template = Fleet(Found(), None), of_address(Address(view.repo, ""))
    names = sorted(listings.top_folders(template.chains[0]))
    for name in names:
        listings.expect(name, template.chains)
    are_rounds = in_parallel(lambda name: listings.has_records_folder(view, name), names, threads=16)
    for name in compress(names, are_rounds):
        fleet.manifests.append((str(Address(view.repo, name)), replace(template, round=name)))
    return fleet


@contextmanager
def _noting(visit: Visit[T]) -> Iterator[None]:
    try:
        yield
    except UploaderError as error:
        visit.problems += error.problems
    except HubFailure as failure:
        visit.problems.append(failure.problem())


def stands_for_many(manifest: Manifest) -> bool:
    return not set(names_in(manifest.round_template)).isdisjoint(manifest.unset)


def resolved_rounds(manifest: Manifest) -> list[str]:
    """The rounds whose resolved manifests lie beside a manifest with parameters."""
    names = map(manifest.round_of_resolved, sorted(os.listdir(manifest.folder))) if manifest.path else ()
    return [name for name in names if name and manifest.values_that_fit(name)]


def _candidates(
    listings: ListingCache,
    source: ManifestSource,
    manifest: Manifest,
    known_here: Callable[[Manifest], Iterable[str]],
) -> list[Candidate]:
    if not stands_for_many(manifest):
        return [Candidate(source, manifest)]
    known = set(known_here(manifest))
    folders = {name for chain in manifest.chains for name in listings.top_folders(chain)}
    names = [name for name in known | folders if manifest.values_that_fit(name)]
    return [Candidate(source, replace(manifest, round=name), name not in known) for name in names]


def _fingerprint(listings: ListingCache, candidate: Candidate) -> str:
    """A digest of all that a judgement of the round's records can depend on, but for uploader itself."""
    manifest = candidate.manifest
    records = listings.record_files(manifest.round, manifest.chains)
    texts = [tree.source.text for tree in manifest.trees]
    facts = [manifest.sha256, texts, dict(manifest.params), manifest.round, list(records.items())]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _holders(remote: RemoteRound) -> set[Repo]:
    """The repos that have records of the round, sound or not."""
    sound = {repo for repo, files in remote.records.files.items() if files}
    return sound | {repo for repo, _ in remote.records.damaged}


def _recorded_params(remote: RemoteRound) -> dict[str, str]:
    """Those of the live attempts, or of any where the round was removed."""
    attempts = remote.ledger.attempts
    notes = (*attempts.latest.values(), *attempts.live.values())
    return {name: value for note in notes for name, value in note.params.items()}


def _is_certain(candidate: Candidate, remote: RemoteRound) -> bool:
    return not candidate.is_a_guess or _recorded_params(remote).keys() == candidate.manifest.choices.keys()
