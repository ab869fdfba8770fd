"""Starts a worker process. It imports little, so that the command line can do so before anything else."""

import atexit
import fcntl
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple

from uploader.paths import from_os
from uploader.processors import usable_cores

# The worker imports from where this process does, never from the working folder. It runs in UTF-8
# mode, so that the text of a path is its spelling on disk in any locale.
_BOOTSTRAP = (
    "import sys; del sys.path[0]; import json; sys.path[:] = json.loads(sys.argv[1]); "
    "from uploader.hub.worker.main import serve; serve(*map(int, sys.argv[2:]))"
)
# Xet's own retries would hide minutes of failure from the retry budget.
_RETRIES = {"HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "2", "HF_XET_CLIENT_RETRY_BASE_DELAY": "300ms"}
# Each stream holds 64 MB, and chunking more files than there are cores only delays the first of them.
_CONCURRENCY = {
    "HF_XET_CLIENT_AC_MAX_UPLOAD_CONCURRENCY": "6",
    "HF_XET_DATA_MAX_CONCURRENT_FILE_INGESTION": str(min(8, max(2, usable_cores()))),
}
_SETTINGS = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_ENABLE_HF_TRANSFER": "0",
    "HF_DEBUG": "0",
}
# These say where code lies. Python's other variables only disturb a worker.
_PYTHON_SETTINGS_KEPT = {
    "PYTHONHOME",
    "PYTHONPATH",
    "PYTHONPLATLIBDIR",
    "PYTHONUSERBASE",
    "PYTHONNOUSERSITE",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONPYCACHEPREFIX",
}


class Launched(NamedTuple):
    """A worker with its two pipes. Whatever it prints comes out of the process's `stdout`."""

    process: subprocess.Popen[bytes]
    calls: IO[bytes]
    frames: IO[bytes]


# The process that `launch_early` started, under its environment.
_early: dict[frozenset[tuple[str, str]], Launched] = {}


def launch(environment: Mapping[str, str]) -> Launched:
    if early := _early.pop(frozenset(environment.items()), None):
        return early
    package_home = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    search_path = json.dumps([from_os(os.fspath(folder)) for folder in (*sys.path, package_home) if folder])
    concurrency = {} if environment.get("HF_XET_HIGH_PERFORMANCE") else _CONCURRENCY
    inherited = {
        name: value
        for name, value in environment.items()
        if not name.startswith("PYTHON")
        or (name in _PYTHON_SETTINGS_KEPT and not sys.flags.ignore_environment)
    }
    with ExitStack() as ours:
        (their_calls, calls), (frames, their_frames) = _pipe(), _pipe()
        with their_calls, their_frames:
            ours.enter_context(calls)
            ours.enter_context(frames)
            theirs = (their_calls.fileno(), their_frames.fileno())
            # In its own session, so that Ctrl-C reaches only the parent, which records progress first.
            process = subprocess.Popen(
                [sys.executable, "-X", "utf8", "-c", _BOOTSTRAP, search_path, *map(str, theirs)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=theirs,
                env={**_RETRIES, **concurrency, **inherited, **_SETTINGS},
                start_new_session=True,
            )
        ours.pop_all()
    return Launched(process, calls, frames)


def launch_early() -> None:
    """Let the client load while this process does. The next `launch` with this environment takes it."""
    with suppress(OSError):  # That `launch` meets the same error, and it is reported then.
        launched = _early[frozenset(os.environ.items())] = launch(os.environ)
        atexit.register(launched.process.kill)


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    """Its reading and its writing end. Where a standard stream is closed, neither takes its number."""
    ends = os.pipe()
    reading, writing = (fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 3) for end in ends)
    for end in ends:
        os.close(end)
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")
