"""Runs an outside program, such as nvidia-smi, that may hang, flood its output or start children."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO

POLL_SECONDS = 0.02
_KEPT_BYTES = 16 * 1024


class ProgramFailed(Exception):
    """The text completes a sentence that begins with the program's name."""


class BoundedProgram:
    """A command line that may be run again and again, though never twice at once."""

    def __init__(self, argv: Sequence[str]) -> None:
        self._argv = argv
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, give_up: Callable[[], bool]) -> str:
        """The end of its output. Once `give_up` holds, it is killed with all that it started."""
        process = self._start()
        assert process.stdout
        with process.stdout:
            try:
                output = _read_to_end(process.stdout, give_up)
                while not give_up() and process.poll() is None:
                    time.sleep(POLL_SECONDS / 4)
            finally:
                _kill_group(process)
        if process.returncode in (None, -signal.SIGKILL):
            raise ProgramFailed("did not finish in time")
        if process.returncode:
            last_line = output.strip().rpartition("\n")[2]
            raise ProgramFailed(f"exited with {process.returncode}" + (f": {last_line}" if last_line else ""))
        return output

    def _start(self) -> "subprocess.Popen[bytes]":
        # A process stuck in the GPU driver survives SIGKILL; more of them would only pile up.
        if self._process and self._process.poll() is None:
            raise ProgramFailed("did not finish in time")
        try:
            self._process = subprocess.Popen(
                self._argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise ProgramFailed(f"could not be started: {error}") from error
        return self._process


def _read_to_end(pipe: IO[bytes], give_up: Callable[[], bool]) -> str:
    kept = b""
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while not give_up():
            if selector.select(POLL_SECONDS):
                if not (data := os.read(pipe.fileno(), _KEPT_BYTES)):
                    break
                kept = (kept + data)[-_KEPT_BYTES:]
    return kept.decode(errors="replace")


def _kill_group(process: "subprocess.Popen[bytes]") -> None:
    # Once it has been reaped, its id may belong to someone else.
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):  # nothing is left of it but a zombie
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # the caller sees a return code of None
            process.wait(0.2)
