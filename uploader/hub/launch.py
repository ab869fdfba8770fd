"""Starts a worker process. It imports little, so that the command line can do so before anything else."""

import atexit
import json
import os
import subprocess
import sys
from collections.abc import Mapping

# The worker imports from where this process does, never from the working folder.
_BOOTSTRAP = (
    "import sys; del sys.path[0]; import gc, json; gc.disable(); sys.path[:] = json.loads(sys.argv[1]); "
    "from uploader.hub.worker.main import serve; serve()"
)
# Xet's own retries would hide minutes of failure from the retry budget.
_RETRIES = {"HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "2", "HF_XET_CLIENT_RETRY_BASE_DELAY": "300ms"}
# Each stream holds 64 MB, and chunking more files than there are cores only delays the first of them.
_CONCURRENCY = {
    "HF_XET_CLIENT_AC_MAX_UPLOAD_CONCURRENCY": "6",
    "HF_XET_DATA_MAX_CONCURRENT_FILE_INGESTION": str(min(8, max(2, os.cpu_count() or 1))),
}
_SETTINGS = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_ENABLE_HF_TRANSFER": "0",
    "HF_DEBUG": "0",
    # Large buffers go back to the system when freed, not to the arena of a thread that has ended.
    "MALLOC_MMAP_THRESHOLD_": "4000000",
    "MALLOC_ARENA_MAX": "2",
    "PYTHONSAFEPATH": "",
}

# The process that `launch_early` started, under its environment.
_early: dict[frozenset[tuple[str, str]], subprocess.Popen[bytes]] = {}


def launch(environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    if early := _early.pop(frozenset(environment.items()), None):
        return early
    package_home = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    concurrency = {} if environment.get("HF_XET_HIGH_PERFORMANCE") else _CONCURRENCY
    # In its own session, so that Ctrl-C reaches only the parent, which records progress first.
    return subprocess.Popen(
        [sys.executable, "-c", _BOOTSTRAP, json.dumps([*filter(None, sys.path), package_home])],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**_RETRIES, **concurrency, **environment, **_SETTINGS},
        start_new_session=True,
    )


def launch_early() -> None:
    """Let the client load while this process does. The next `launch` with this environment takes it."""
    process = launch(os.environ)
    _early[frozenset(os.environ.items())] = process
    atexit.register(process.kill)
