"""The one list of what an upload depends on. `doctor` checks all of it, and `preflight` what a job needs.

For `doctor`, access.py first checks the way to the Hub step by step.
"""

import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import NamedTuple

from uploader.diagnosis import machine
from uploader.diagnosis.checks import Check, checked, warning
from uploader.diagnosis.git_remotes import check_git
from uploader.diagnosis.headroom import Headroom
from uploader.diagnosis.quota import quota_findings
from uploader.disk.roots import Roots
from uploader.disk.state import state_folder
from uploader.hub.client import Hub
from uploader.hub.messages import Identity
from uploader.manifest.model import Manifest
from uploader.problems import ExitCode, Problem
from uploader.threads import in_parallel, spawn


class Subject(NamedTuple):
    """The manifest and its roots, as far as they could be had."""

    manifest: Manifest | None
    roots: Roots | None
    git_timeout: float


def silent_disk(check: str) -> Problem:
    message = f"the disk gave no answer to the check of `{check}`. Check the mount, then run this again."
    return Problem("unreadable", message, ExitCode.DISK)


def _silent_driver(check: str) -> Problem:
    return warning(check, f"{check} hangs. Check the GPU driver.")


def _check_git(subject: Subject) -> Check | None:
    manifest, roots, git_timeout = subject
    return check_git(manifest, roots, git_timeout) if manifest and roots and manifest.in_git else None


class _Item(NamedTuple):
    """`check` gives None where it does not apply, and `if_silent` the finding if it hangs."""

    name: str
    check: Callable[[Subject], Check | None]
    before_a_job: bool = True
    if_silent: Callable[[str], Problem] = silent_disk


_OF_THIS_MACHINE = (
    _Item("versions", lambda subject: machine.check_versions(), before_a_job=False),
    _Item("cache", lambda subject: machine.check_cache(state_folder(subject.roots))),
    _Item("locks", lambda subject: machine.check_locks(state_folder(subject.roots))),
    _Item("free space", lambda subject: machine.check_space(subject.roots)),
    _Item("root", lambda subject: machine.check_roots(subject.roots)),
    _Item("git", _check_git),
    _Item("nvidia-smi", lambda subject: machine.check_gpus(), before_a_job=False, if_silent=_silent_driver),
)


class MachineChecks:
    """They start at once and run side by side, since any of them may hang."""

    def __init__(self, subject: Subject, *, before_a_job: bool) -> None:
        items = [item for item in _OF_THIS_MACHINE if item.before_a_job or not before_a_job]
        self._running = {item: spawn(item.check, subject) for item in items}

    def rows(self, deadline: float) -> list[Check]:
        """`deadline` is on the monotonic clock."""
        wait(self._running.values(), timeout=max(deadline - time.monotonic(), 0))
        rows = []
        for item, running in self._running.items():
            if not running.done():
                rows.append(checked(item.name, "no answer", item.if_silent(item.name)))
            elif row := running.result():
                rows.append(row)
        return rows


def check_repos(hub: Hub, manifest: Manifest, identity: Identity | None) -> tuple[Check, list[Headroom]]:
    """The row, and what the token may do along each chain."""
    chains = in_parallel(lambda chain: Headroom(hub, chain, identity), manifest.used_chains)
    states, findings = [], []
    for chain in chains:
        findings += chain.findings
        for member in chain.members:
            visibility = "private" if member.is_private else "public"
            states.append(f"{member.repo.id} ({visibility}{'' if member.head else ', to be made'})")
    findings += quota_findings(hub, manifest, chains)
    return checked("repos", ", ".join(states), *findings), chains
