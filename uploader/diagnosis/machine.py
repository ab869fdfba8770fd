"""Checks of the machine itself: its packages, its disks, the remotes of git, and its GPUs."""

import os
import platform
import re
import shutil
import sys
import tempfile
import threading
import uuid
from contextlib import closing
from importlib import metadata
from pathlib import Path

from uploader.diagnosis.checks import Check, checked, skipped, warning
from uploader.disk.roots import Roots
from uploader.disk.state import state_folder
from uploader.disk.turns import Turn
from uploader.idle.gpus import GpuSampler, has_nvidia_smi
from uploader.index.cache import Cache
from uploader.paths import to_os
from uploader.problems import ExitCode, Problem
from uploader.programs import ProgramFailed
from uploader.text import counted, human_size

LITTLE_SPACE_BYTES = 1_000_000_000
NVIDIA_SMI_SECONDS = 15.0

_MOUNTS = "/proc/self/mounts"
_MOUNT = re.compile(r"^\S+ (?P<point>\S+) (?P<type>\S+)", re.MULTILINE)
_LOWER_BOUND = re.compile(r"(?P<name>[\w.-]+)>=(?P<version>[\d.]+)")
_NOTES_ON_FILESYSTEMS = {
    r"tmpfs|ramfs": "it lies in memory, and its binary files are hashed anew by every pass",
    r"fuse.*|cifs|smb.*": "if its inode numbers change, every run hashes all files anew",
    r"fuse.*|nfs.*": (
        "a job cannot remove a folder while a pass reads a file in it, so "
        "have it retry, or ignore errors when it deletes checkpoints"
    ),
}


def check_versions() -> Check:
    """Of uploader, Python and each dependency, which has to lie in the range that uploader declares."""
    system = f"Python {platform.python_version()} on {sys.platform} {platform.machine()}"
    if not (own := _installed("uploader")):
        return checked("versions", f"uploader from its source folder, {system}")
    versions, findings = [f"uploader {own}", system], []
    for bound in filter(None, map(_LOWER_BOUND.fullmatch, metadata.requires("uploader") or ())):
        version = _installed(bound["name"])
        versions.append(f"{bound['name']} {version or 'missing'}")
        if not version or _release(version) < _release(bound["version"]):
            message = f"uploader needs {bound[0]}, and has {version or 'none'}. Run: pip install '{bound[0]}'"
            findings.append(Problem("setup", message, ExitCode.HUB_REFUSES))
    return checked("versions", ", ".join(versions), *findings)


def _installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def check_gpus() -> Check:
    if not has_nvidia_smi():
        return skipped("nvidia-smi", "not on PATH, so idle GPUs are not watched")
    too_late = threading.Event()
    timer = threading.Timer(NVIDIA_SMI_SECONDS, too_late.set)
    timer.daemon = True
    timer.start()
    try:
        percents = GpuSampler(too_late).sample()
    except ProgramFailed as failure:
        message = f"nvidia-smi {failure}, so idle GPUs cannot be noticed. Check the GPU driver."
        return checked("nvidia-smi", "gives no reading", warning("nvidia-smi", message))
    finally:
        timer.cancel()
    return checked("nvidia-smi", f"{counted(len(percents), 'GPU')}, the busiest at {max(percents):.0f}%")


def check_cache(folder: Path) -> Check:
    complaints: list[str] = []
    value = uuid.uuid4().bytes
    with closing(Cache(folder, complaints.append)) as cache:
        cache.put({"doctor": value})
        if cache.get("doctor"):
            return checked("cache", "; ".join([str(folder), *complaints]))
    message = (
        f"{'; '.join(complaints)}. Every run will hash all files anew. "
        "Set XDG_CACHE_HOME to a local folder that can be written."
    )
    return checked("cache", str(folder), warning("cache", message))


def check_locks(folder: Path) -> Check:
    lock = Turn(folder, "doctor", lambda line: None)
    with lock.held():
        if not lock.failure:
            return checked("locks", f"can be taken in {folder}")
    message = (
        f"no lock can be taken in {folder} ({lock.failure}), so uploaders on this machine will not take "
        "turns. Set XDG_CACHE_HOME to a folder on a local disk."
    )
    return checked("locks", "cannot be taken", warning("locks", message))


def check_space(roots: Roots | None) -> Check:
    places = {"the cache": state_folder(roots), "temporary files": Path(tempfile.gettempdir())}
    if roots:
        for name, folder in roots.folders.items():
            places[f"the root {name}".strip()] = Path(to_os(folder))
    details, findings = [], []
    for purpose, place in places.items():
        try:
            usage = shutil.disk_usage(nearest_existing(place))
        except OSError as error:
            details.append(f"unknown for {purpose} ({error.strerror})")
            continue
        # Some network filesystems report a size of nothing.
        details.append(f"{human_size(usage.free) if usage.total else 'unknown'} for {purpose}")
        if usage.total and usage.free < LITTLE_SPACE_BYTES:
            message = f"only {human_size(usage.free)} are free for {purpose}, in {place}. Make room there."
            findings.append(warning("free-space", message))
    return checked("free space", ", ".join(details), *findings)


def check_roots(roots: Roots | None) -> Check:
    if roots is None:
        return skipped("root", "no root is known; name a manifest")
    details, findings = [], []
    for folder in roots.folders.values():
        path = Path(to_os(folder))
        try:
            with os.scandir(path):
                details.append(f"{folder} on {_filesystem(path)}")
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not os.path.islink(path):
                details.append(f"{folder} does not exist yet, and will be on {_filesystem(path)}")
                continue
            details.append(f"{folder} cannot be listed")
            message = (
                f"the root {folder} cannot be listed ({error.strerror}). "
                "Make it a folder that can be read, or pass --root."
            )
            findings.append(Problem("unreadable", message, ExitCode.DISK))
    return checked("root", "; ".join(details), *findings)


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.absolute().parents) if os.path.exists(place))


def _filesystem(path: Path) -> str:
    """Its type, with what that means for uploader."""
    try:
        mounts = os.fsdecode(Path(_MOUNTS).read_bytes())
    except OSError:
        return "a filesystem of unknown type"
    types = {Path(mount["point"].replace("\\040", " ")): mount["type"] for mount in _MOUNT.finditer(mounts)}
    real = Path(os.path.realpath(path))
    kind = next((types[place] for place in (real, *real.parents) if place in types), "an unknown filesystem")
    notes = [f" ({note})" for pattern, note in _NOTES_ON_FILESYSTEMS.items() if re.fullmatch(pattern, kind)]
    return kind + "".join(notes)
