"""Works out which files an input stands for now."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from uploader.errors import UploaderError
from uploader.formats.pins import digest_of
from uploader.formats.provenance import UsedInput
from uploader.formats.record import Entry
from uploader.hub.failures import HubFailure, Kind, problems_of
from uploader.manifest.addresses import Address, parse_address
from uploader.manifest.globs import GlobSet, expand_braces, literal
from uploader.manifest.model import Input, Manifest
from uploader.manifest.producers import is_a_name, producer_of
from uploader.manifest.readable import address_of, load_readable, of_address, recorded_chains
from uploader.manifest.spelling import quoted
from uploader.problems import ExitCode, Problem
from uploader.reading.cached import CachedReader
from uploader.reading.prefix_files import files_under
from uploader.remote.prefix import Prefix
from uploader.remote.session import Session

_GONE = ("no-records", "no-match", "no-repo", "not-on-hub")


class Resolution(NamedTuple):
    """The paths of the `entries` start at the input's `to`. `top` is where in its repos a pin belongs."""

    used: UsedInput
    entries: list[Entry]
    top: str


def resolve(session: Session, manifest: Manifest, wanted: Input) -> Resolution:
    """Raises `UploaderError`, with the input's name, if it is absent, unfinished or cannot be read."""
    with naming(wanted.name):
        if wanted.url:
            address = parse_address(wanted.url)
            entries = _at_url(session, address, wanted.only)
        else:
            producer = find_producer(manifest, wanted)
            address, entries = address_of(producer), _of_round(session, producer, wanted.only)
    used = UsedInput(
        name=wanted.name,
        digest=digest_of(entries),
        declared=wanted.declared,
        files=len(entries),
        size=sum(entry.size for entry in entries),
        source=str(address),
        round="" if wanted.url else address.path,
        only=wanted.only,
    )
    return Resolution(used, entries, address.path.partition("/")[0])


def digest_now(session: Session, used: UsedInput) -> str:
    """Of what a recorded input would be today. Empty if its source has no such files any more."""
    try:
        if used.round:
            return digest_of(_of_round(session, load_readable(used.source), used.only, is_whole=False))
        return digest_of(_at_url(session, parse_address(used.source), used.only))
    except UploaderError as error:
        if any(problem.kind not in _GONE for problem in error.problems):
            raise
        return ""


def find_producer(manifest: Manifest, wanted: Input) -> Manifest:
    """Where no manifest here has that name, the round is looked for in this one's repos."""
    try:
        return producer_of(wanted)
    except UploaderError as error:
        if not is_a_name(wanted) or error.problems[0].kind != "no-manifest":
            raise
    return of_address(Address(address_of(manifest).repo, wanted.round), recorded_chains(manifest))


@contextmanager
def naming(name: str) -> Iterator[None]:
    """What is absent is exit 7, whoever finds it."""
    try:
        yield
    except (HubFailure, UploaderError) as error:
        if isinstance(error, HubFailure) and error.kind is Kind.NO_REVISION:
            problems = [Problem("not-on-hub", f"{error}. Check the revision.", ExitCode.HUB_MISMATCH)]
        else:
            problems = problems_of(error)
        raise UploaderError.of(
            *(
                replace(
                    each,
                    message=f"for the input {quoted(name)}: {each.message}",
                    exit_code=ExitCode.HUB_MISMATCH if each.kind in _GONE else each.exit_code,
                )
                for each in problems
            )
        ) from error


def _of_round(
    session: Session, producer: Manifest, only: tuple[str, ...], *, is_whole: bool = True
) -> list[Entry]:
    index = CachedReader(session).open(producer, None).index
    if is_whole and index.findings:
        raise UploaderError.of(*(replace(each, exit_code=ExitCode.HUB_MISMATCH) for each in index.findings))
    paths = _chosen([*index.files, *index.refused], only)
    if refused := [index.refused[path] for path in paths if path in index.refused]:
        raise UploaderError.of(*refused)
    return [index.files[path] for path in paths]


def _at_url(session: Session, address: Address, only: tuple[str, ...]) -> list[Entry]:
    found = files_under(session.hub, Prefix(*address), session.progress)
    if errors := [each for each in (*found.problems, *found.findings) if not each.is_warning]:
        raise UploaderError.of(*errors)
    by_path = {entry.path: entry for entry in found.entries}
    return [by_path[path] for path in _chosen(list(by_path), only)]


def _chosen(paths: list[str], only: tuple[str, ...]) -> list[str]:
    """Each glob has to match, and so has each that its braces spell. A folder's name stands for its files."""
    chosen = set(paths) if not only else set()
    for glob in (each for written in only for each in expand_braces(written)):
        globs = GlobSet([glob, f"{glob.rstrip('/')}/"] if literal(glob) is not None else [glob])
        if not (matches := set(filter(globs.matches, paths))):
            message = f"no file there matches {quoted(glob)}. Correct `only`; it starts at the source's top."
            raise UploaderError.of(Problem("no-match", message, ExitCode.HUB_MISMATCH))
        chosen |= matches
    if not chosen:
        raise UploaderError.of(
            Problem("no-match", "it has no file. Make that round first.", ExitCode.HUB_MISMATCH)
        )
    return sorted(chosen)
