"""Finds out what an attempt is made with, in the background: none of it may delay or fail a job."""

import json
import logging
import os
import platform
import re
import shlex
import shutil
import socket
import sys
import time
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import replace
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path
from typing import Any

from uploader.credentials.known import in_assignments, own_credentials
from uploader.credentials.scanner import credentials_in
from uploader.disk.roots import Roots
from uploader.formats.provenance import Provenance
from uploader.manifest.model import Manifest
from uploader.manifest.variables import git_root
from uploader.paths import from_os
from uploader.programs import BoundedProgram
from uploader.text import one_line, printable, without_secrets
from uploader.threads import spawn

logger = logging.getLogger(__name__)

_PROGRAM_SECONDS = 30.0
_LONGEST_COMMAND = 4000
_LIBRARIES = (
    "torch",
    "jax",
    "tensorflow",
    "transformers",
    "peft",
    "trl",
    "accelerate",
    "deepspeed",
    "lightning",
    "vllm",
    "datasets",
    "numpy",
)
# It imports none of them, and runs in the job's own interpreter.
_VERSIONS = f"""
import json, platform
from importlib import metadata
found = {{"python": platform.python_version()}}
for name in {_LIBRARIES!r}:
    found.update((name, each.version) for each in list(metadata.distributions(name=name))[:1])
print(json.dumps(found))
"""
_PYTHON = re.compile(r"python[0-9.]*")
_SECRET_NAME = r"(?:(?<![a-z])(?:token|key|apikey)|(?:secret|passw)[\w-]*)"
_NAMES_A_SECRET = re.compile(rf"{_SECRET_NAME}\Z", re.IGNORECASE)
_QUOTED_SECRET = re.compile(rf"""({_SECRET_NAME}["']\s*:\s*["'])[^"']*""", re.IGNORECASE)


class Surroundings:
    """`argv` is the command of `run`, and empty for `apply`."""

    def __init__(self, manifest: Manifest, roots: Roots, argv: Sequence[str] = ()) -> None:
        self._is_of_a_run = bool(argv)
        self._known: dict[str, Any] = {"host": without_secrets(socket.gethostname())}
        if argv:
            self._known["command"] = _without_credentials(argv)
        self._looks = [spawn(_git, manifest, roots), spawn(_gpus), spawn(_versions, argv)]

    def add_to(self, provenance: Provenance, patience: float) -> Provenance:
        """What is known by then. An `apply` leaves that of an earlier command as it is."""
        if provenance.command and not self._is_of_a_run:
            return provenance
        done = wait(self._looks, patience).done
        for look in done:
            if error := look.exception():
                logger.debug("a part of the provenance is not recorded: %s", error)
            else:
                self._known |= look.result()
        self._looks = [look for look in self._looks if look not in done]
        return replace(provenance, **self._known)


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def _without_credentials(argv: Sequence[str]) -> str:
    known = own_credentials() | in_assignments([" ".join(argv)])
    words = []
    for before, word in zip(["", *argv], argv, strict=False):
        name, equals, _ = word.partition("=")
        if before.startswith("-") and _NAMES_A_SECRET.search(before):
            word = "***"
        elif equals and _NAMES_A_SECRET.search(name):
            word = f"{name}=***"
        for credential in known:
            word = word.replace(os.fsdecode(credential.text), "***")
        word = without_secrets(_QUOTED_SECRET.sub(r"\1***", word))
        words.append("***" if credentials_in(word, frozenset(known)) else word)
    return printable(shlex.join(words))[:_LONGEST_COMMAND]


def _git(manifest: Manifest, roots: Roots) -> dict[str, Any]:
    """Outputs and resolved manifests make no work tree dirty."""
    if not (top := git_root(Path.cwd()) or git_root(manifest.folder)):
        return {}
    git = ["git", "--no-optional-locks", "-c", "core.quotePath=false", "-C", str(top)]
    commit = _output([*git, "rev-parse", "HEAD"]).split()[-1]
    changed = _output([*git, "diff", "--name-only", "HEAD"]).splitlines()
    code = (path for path in changed if not path.endswith(".resolved.json"))
    return {"commit": commit, "dirty": any(roots.path_of(from_os(f"{top}/{path}")) is None for path in code)}


def _gpus() -> dict[str, Any]:
    if not shutil.which("nvidia-smi"):
        return {}
    names = _output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]).splitlines()
    return {"gpus": tuple(one_line(without_secrets(name.strip())) for name in names if name.strip())}


def _versions(argv: Sequence[str]) -> dict[str, Any]:
    if not argv:
        installed = ((name, next(iter(metadata.distributions(name=name)), None)) for name in _LIBRARIES)
        return {
            "versions": {"python": platform.python_version()}
            | {n: each.version for n, each in installed if each}
        }
    python = shutil.which(argv[0]) or argv[0]
    if not _PYTHON.fullmatch(os.path.basename(python)):
        # A launcher such as torchrun lies beside its interpreter, and a shell does not.
        is_a_launcher = os.path.exists(os.path.join(os.path.dirname(python), "activate"))
        python = (
            shutil.which("python", path=os.path.dirname(python) if is_a_launcher else None) or sys.executable
        )
    found = json.loads(_output([python, "-c", _VERSIONS]).splitlines()[-1])
    return {"versions": {name: without_secrets(str(version)) for name, version in found.items()}}


def _output(argv: list[str]) -> str:
    until = time.monotonic() + _PROGRAM_SECONDS
    return BoundedProgram(argv).run(lambda: time.monotonic() > until)
