"""Checks that the remotes answer which will have to prove the files of `in_git`."""

import itertools
import os
import re
import tempfile
from pathlib import Path

from uploader.diagnosis.checks import Check, checked, warning
from uploader.disk.git_proof import Git, GitFailed, Remote, remotes_of, tips_of
from uploader.disk.roots import Roots
from uploader.manifest.globs import expand_braces
from uploader.manifest.model import Manifest
from uploader.manifest.variables import git_root
from uploader.paths import from_os, to_os
from uploader.problems import ExitCode, Problem
from uploader.text import shell_word
from uploader.threads import in_parallel

_WILDCARD = re.compile(r"[*?\[\\]")


def check_git(manifest: Manifest, roots: Roots, timeout: float) -> Check:
    """`timeout` is for each run of git. The files need not exist yet."""
    tops = {folder: git_root(Path(os.path.realpath(to_os(folder)))) for folder in _folders(manifest, roots)}
    work_trees = sorted({from_os(str(top)) for top in tops.values() if top})
    findings = [found for found in in_parallel(lambda top: _finding(top, timeout), work_trees) if found]
    if outside := [folder for folder, top in tops.items() if not top]:
        message = (
            f"`in_git` takes files in {min(outside)}, which lies in no git work tree. "
            "Unless the job makes one there, declare them under `artifacts` instead."
        )
        findings.append(warning("git-remote", message))
    return checked("git", f"the remotes of {', '.join(work_trees) or 'no work tree'}", *findings)


def _folders(manifest: Manifest, roots: Roots) -> set[str]:
    """For each glob, the deepest path that it names outright."""
    folders: set[str] = set()
    for glob in (one for rule in manifest.in_git for each in rule.files for one in expand_braces(each)):
        names = list(itertools.takewhile(lambda name: not _WILDCARD.search(name), glob.split("/")))
        if not names:
            folders.update(roots.folders.values())
        elif "" in roots.folders or names[0] in roots.folders:
            folders.add(roots.local_path("/".join(names)))
    return folders


def _finding(top: str, timeout: float) -> Problem | None:
    try:
        with tempfile.TemporaryDirectory(prefix="uploader-git-") as scratch:
            cause = _why_none_answers(Git(top, scratch, timeout))
    except (GitFailed, OSError) as error:
        cause = f"git fails there ({error}). Mend that."
    if cause is None:
        return None
    message = f"the files of `in_git` in {top} could not be proved to be pushed: {cause}"
    return Problem("git-remote", message, ExitCode.DISK)


def _why_none_answers(git: Git) -> str | None:
    def failure_of(remote: Remote) -> str | None:
        try:
            tips_of(git, remote)
        except GitFailed as error:
            advice = git.advice(f"git ls-remote -- {shell_word(remote.name)}")
            return (
                f"the remote {remote.name} cannot be asked ({error}). "
                f"See that `{advice}` works with no prompt."
            )
        return None

    failures = in_parallel(failure_of, remotes_of(git))
    if not failures:
        return f"it has no remote on another machine. Add one with `{git.advice('git remote add NAME URL')}`."
    return failures[0] if all(failures) else None
