"""All inputs of a manifest: the pinned ones as they were, and the others as they are now."""

from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from uploader.disk.roots import Roots
from uploader.errors import UploaderError
from uploader.formats.provenance import UsedInput
from uploader.inputs.pinning import pin, pinned
from uploader.inputs.resolving import Resolution, naming, resolve
from uploader.inputs.staging import Staging, lack_of_room
from uploader.manifest.inputs import folder_of_input
from uploader.manifest.model import Input, Manifest
from uploader.problems import ExitCode, Problem
from uploader.progress import Say
from uploader.remote.session import Session
from uploader.round.history import provenance_of
from uploader.round.model import RecordedRound
from uploader.text import counted, human_size, one_line
from uploader.threads import in_parallel, spawn


class Provided(NamedTuple):
    used: tuple[UsedInput, ...]
    warnings: list[Problem]
    filling: Future[list[None]]


def choose(session: Session, manifest: Manifest, used: Sequence[UsedInput]) -> dict[Input, Resolution]:
    """The last of those that were `used` holds for an input, as long as the manifest asks for the same."""
    earlier, remote = {(each.name, each.declared): each for each in used}, session.round(manifest)
    chosen, problems = {}, []
    for wanted in manifest.inputs:
        try:
            if known := earlier.get((wanted.name, wanted.declared)):
                chosen[wanted] = pinned(session, remote, manifest, known)
            else:
                chosen[wanted] = resolve(session, manifest, wanted)
        except UploaderError as error:
            problems += error.problems
    if problems:
        raise UploaderError.of(*problems)
    return chosen


def provide(
    session: Session, manifest: Manifest, roots: Roots, used: Sequence[UsedInput], held: ExitStack, say: Say
) -> Provided:
    """For a job. The cache is filled while that runs, and `held` keeps the folders as they are."""
    folders = {
        wanted: folder_of_input(manifest, wanted, roots.folders.values()) for wanted in manifest.inputs
    }
    chosen = choose(session, manifest, used)
    new = [files for files in chosen.values() if files.used not in used]
    pinning = spawn(lambda: pin(session.round(manifest), manifest, new, say) if new else [])
    stagings = [Staging(session, files, folders[wanted]) for wanted, files in chosen.items()]
    try:
        for staging in stagings:
            staging.run(held)
    finally:
        wait([pinning])
    warnings = pinning.result() + [each for staging in stagings for each in staging.strangers()]
    for wanted, files in chosen.items():
        how = "" if files in new else ", as pinned"
        size = f"{counted(files.used.files, 'file')} ({human_size(files.used.size)})"
        say(f"the input {one_line(wanted.name)} is in {folders[wanted]}: {size}{how}")
    filling = spawn(in_parallel, Staging.fill_the_cache, stagings, threads=1)
    return Provided(tuple(files.used for files in chosen.values()), warnings, filling)


def input_findings(session: Session, manifest: Manifest, roots: Roots | None) -> list[Problem]:
    """For `preflight`. The job may run on another machine, so what concerns this disk only warns."""
    remote = session.round(manifest)
    remote.refresh()
    round = RecordedRound(remote.ledger)
    unfinished = (attempt for attempt in round.attempts if not round.is_finished(attempt))
    try:
        chosen = choose(
            session, manifest, [each for note in unfinished for each in provenance_of(round, note).inputs]
        )
    except UploaderError as error:
        return error.problems
    problems: list[Problem] = []
    for wanted, files in chosen.items():
        try:
            with naming(wanted.name):
                folder = folder_of_input(manifest, wanted, roots.folders.values() if roots else ())
                if not folder.exists() and (problem := lack_of_room(folder, files.used.size)):
                    raise UploaderError.of(problem)
        except UploaderError as error:
            problems += (
                each if each.kind == "input-in-root" else replace(each, exit_code=ExitCode.OK)
                for each in error.problems
            )
    return problems
