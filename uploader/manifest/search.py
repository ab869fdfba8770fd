"""Finds manifests: all those below a folder, or the one that a round's name stands for."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from uploader.errors import UploaderError, usage_error
from uploader.manifest.globs import GlobSet
from uploader.manifest.model import MANIFEST_NAME, Manifest
from uploader.manifest.params import as_options
from uploader.manifest.spelling import quoted, quoted_list
from uploader.manifest.variables import git_root
from uploader.manifest.yaml_tree import read_bytes
from uploader.problems import ExitCode, Position, Problem
from uploader.text import one_line

SEARCH_PATH_VARIABLE = "UPLOADER_MANIFESTS"

_MOST_UNREAD = 5
_PLAIN_ROUND = re.compile(rb"""^round: +["']?([\w.-]+)["']? *(?: #.*|\r)?$""", re.MULTILINE)
_NOT_SEARCHED = ("node_modules", "__pycache__", "site-packages")


@dataclass
class Found:
    """The manifests of a search, and what kept it from being complete."""

    manifests: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def _search(top: str, plans: GlobSet) -> Found:
    """Each artifacts.yaml below `top`, and a problem for each of `plans` that has none beside it."""
    found = Found()

    def unreadable(error: OSError) -> None:
        message = f"cannot search this folder: {error.strerror}; make it readable, or name other folders"
        found.problems.append(Problem("unreadable", message, ExitCode.INVALID, path=error.filename))

    for folder, folders, files in os.walk(top, onerror=unreadable):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _NOT_SEARCHED)
        shown = folder.removeprefix("./") if folder != "." else ""
        if MANIFEST_NAME in files:
            found.manifests.append(os.path.join(shown, MANIFEST_NAME))
        elif plans:
            below = folder[len(top) :].lstrip("/")
            orphans = sorted(name for name in files if plans.matches(os.path.join(below, name)))
            found.problems += [_no_manifest_beside(os.path.join(shown, name)) for name in orphans]
    if not found.manifests and not found.problems:
        message = (
            f"there is no {MANIFEST_NAME} in or below it; name the file, or draft one with `uploader init`"
        )
        found.problems.append(Problem("no-manifest", message, ExitCode.INVALID, path=top))
    return found


def _no_manifest_beside(plan: str) -> Problem:
    message = f"this plan has no {MANIFEST_NAME} beside it; draft one with `uploader init`"
    return Problem("plan-without-manifest", message, ExitCode.INVALID, position=Position(plan))


def search_folders() -> list[str]:
    """Where names are looked up: the folders in UPLOADER_MANIFESTS, or else the current git work tree."""
    if folders := list(filter(None, os.environ.get(SEARCH_PATH_VARIABLE, "").split(os.pathsep))):
        return list(map(os.path.expanduser, folders))
    try:
        top = git_root(Path.cwd())
    except FileNotFoundError:  # The working folder was removed, so it lies in no work tree.
        return []
    return [os.path.relpath(top)] if top else []


def find_manifests(paths: Iterable[str], plans: GlobSet | None = None) -> Found:
    """Each file that is named, and the manifests below each folder. One that two paths lead to comes once."""
    files: dict[tuple[str, str], str] = {}
    problems: list[Problem] = []
    for path in paths:
        found = _search(path, plans or GlobSet()) if os.path.isdir(path) else Found([path])
        problems += found.problems
        for file in found.manifests:
            folder, name = os.path.split(file)
            files.setdefault((os.path.realpath(folder), name), file)
    return Found(list(files.values()), problems)


def is_round_name(text: str) -> bool:
    """Whether a manifest argument is to be looked up. A mistyped file name must not fit `round: "{tag}"`."""
    if not text.strip(".") or "/" in text or text.lower().endswith((".yaml", ".yml")):
        return False
    return not os.path.lexists(os.path.join(text, MANIFEST_NAME) if os.path.isdir(text) else text)


def find_round(
    name: str, given: Mapping[str, str], load: Callable[[str], Manifest], near: Path | None = None
) -> tuple[str, dict[str, str]]:
    """The file of the one manifest that can name a round, and the values with which it does.

    A manifest that does not load is passed over, unless it plainly names this round.
    """
    folders = search_folders()
    found = find_manifests([*folders, *_around(near)])
    unread = [problem for problem in found.problems if problem.kind != "no-manifest"]
    manifests: dict[str, Manifest] = {}
    written = {file: _round_at_a_glance(file) for file in found.manifests}
    likely = [file for file in written if written[file] in (name, None)]
    # The others are loaded only where these do not fit, as a rule just for the message.
    for files in (likely, [file for file in written if written[file] not in (name, None)]):
        for file in files:
            try:
                manifests[file] = load(file)
            except UploaderError as error:
                if written[file] == name:
                    raise
                unread.append(error.problems[0])
        fits = [(file, values) for file, each in manifests.items() for values in each.values_that_fit(name)]
        if fits:
            break
    agreeing = [(file, fit) for file, fit in fits if all(fit.get(k, given[k]) == given[k] for k in given)]
    if len(agreeing) == 1:
        [(file, values)] = agreeing
        return file, {**values, **given}
    candidates = "; ".join(one_line(f"{file} {as_options(fit)}".rstrip()) for file, fit in agreeing or fits)
    if agreeing:
        message = f"this fits several rounds: {candidates}. Name the one that you mean in that way."
        raise UploaderError.of(Problem("ambiguous-round", message, ExitCode.INVALID, path=name))
    if fits:
        raise usage_error(f"--set contradicts the name {quoted(name)}, which is {candidates}; leave it out")
    message = f"cannot read the manifest: there is no such file, and {_no_round(name, folders, manifests)}"
    warnings = (replace(problem, exit_code=ExitCode.OK) for problem in unread[:_MOST_UNREAD])
    if unread:
        places = [problem.position.file if problem.position else problem.path or "" for problem in unread]
        message += f". These could not be read, and may hold it: {quoted_list(places)}"
    raise UploaderError.of(Problem("no-manifest", message, ExitCode.INVALID, path=name), *warnings)


def _around(folder: Path | None) -> list[str]:
    """Its git work tree; or with none, the manifests of the folders beside it."""
    if folder is None:
        return []
    top = git_root(folder)
    return [str(top)] if top else sorted(map(str, folder.parent.glob(f"*/{MANIFEST_NAME}")))


def _round_at_a_glance(file: str) -> str | None:
    """The round, where it is written plainly. Loading hundreds of manifests would take a second."""
    try:
        content = read_bytes(Path(file))
    except OSError:
        return None  # Loading it will say why.
    written = _PLAIN_ROUND.search(content)
    return written[1].decode() if written else None


def _no_round(name: str, folders: list[str], manifests: Mapping[str, Manifest]) -> str:
    if not folders:
        return f"no git work tree to look for the round in; check the path, or set {SEARCH_PATH_VARIABLE}"
    rounds = list(dict.fromkeys(manifest.round for manifest in manifests.values()))
    fix = f"check the path, or set {SEARCH_PATH_VARIABLE}"
    if rounds:
        alike = difflib.get_close_matches(name, rounds, n=len(rounds), cutoff=0)
        fix = f"use one of {quoted_list(alike)}, or set {SEARCH_PATH_VARIABLE}"
    searched = quoted_list([os.path.abspath(folder) for folder in folders])
    return f"no manifest in {searched} names this round; {fix}"
