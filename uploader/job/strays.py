"""Finds results that a job has written beside its roots, where a release would destroy them unseen."""

import os
import time
from collections import deque
from collections.abc import Iterator

from uploader.disk.outputs import Outputs
from uploader.disk.roots import real_path
from uploader.disk.state import state_folder
from uploader.job.code import digest_of
from uploader.manifest.globs import escape
from uploader.paths import from_os, join, to_os
from uploader.problems import ExitCode, Problem
from uploader.progress import Say
from uploader.text import one_line, yaml_string

_LONGEST_SEARCH_SECONDS = 60.0
# The times of files lag behind the clock by up to one of the kernel's ticks.
_TICK_NS = 10**7
_NO_RESULTS = (".git", ".cache", "__pycache__", "node_modules", "site-packages")
_NO_FILES = ("/proc", "/sys", "/dev")


class Strays:
    """Made before the command starts. What an earlier run in these roots has written counts too."""

    def __init__(self, outputs: Outputs, say: Say) -> None:
        self._top, self._since_ns = real_path(from_os(os.getcwd())), time.time_ns() - _TICK_NS
        stem = digest_of([outputs.rules.manifest.round, str(outputs.roots)])
        mark = state_folder(outputs.roots) / "jobs" / f"{stem}.began"
        try:
            mark.parent.mkdir(parents=True, exist_ok=True)
            with open(mark, "ab") as file:
                self._since_ns = min(self._since_ns, os.fstat(file.fileno()).st_mtime_ns)
        except OSError as error:
            say(f"cannot note when this run began ({error}), so a later one will not see its stray results")

    def problems(self, outputs: Outputs) -> list[Problem]:
        """For each new file below the working folder that `always_upload` matches."""
        search = _Search(outputs, self._top, self._since_ns)
        return outputs.watchdog.run("the working folder was listed", lambda: list(search.problems()))


class _Search:
    def __init__(self, outputs: Outputs, top: str, since_ns: int) -> None:
        self._outputs, self._top, self._since_ns = outputs, top, since_ns
        self._passed_over = {*_NO_FILES, from_os(str(state_folder(outputs.roots)))}
        self._waiting = deque([""])

    def problems(self) -> Iterator[Problem]:
        until = time.monotonic() + _LONGEST_SEARCH_SECONDS
        while self._waiting:
            local = os.path.join(self._top, folder := self._waiting.popleft()).rstrip("/") or "/"
            if time.monotonic() > until:
                yield _unseen(local, "the time for that was up; nor were any that lie deeper")
                return
            if local in self._passed_over or self._outputs.roots.path_of(local) is not None:
                continue
            try:
                yield from self._in_folder(folder, local)
            except FileNotFoundError:
                continue  # It has just been removed.
            except OSError as error:
                yield _unseen(local, error.strerror or str(error))

    def _in_folder(self, folder: str, local: str) -> Iterator[Problem]:
        with os.scandir(to_os(local)) as entries:
            for entry in entries:
                self._outputs.watchdog.step()
                path = join(folder, from_os(entry.name))
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in _NO_RESULTS:
                        self._waiting.append(path)
                elif entry.is_file(follow_symlinks=False) and self._is_a_new_result(path, entry):
                    message = (
                        "was written while the command ran, and lies in no root, so the release would "
                        "destroy it. Move it into the root and run `uploader apply`; or, if it is no result, "
                        f"add {yaml_string('!' + escape(path))} to `always_upload`."
                    )
                    yield Problem("outside-root", message, ExitCode.DISK, from_os(entry.path))

    def _is_a_new_result(self, path: str, entry: os.DirEntry[str]) -> bool:
        return self._outputs.rules.must_upload(path) and entry.stat().st_ctime_ns >= self._since_ns


def _unseen(folder: str, cause: str) -> Problem:
    message = f"was not searched for results that lie in no root ({one_line(cause)})."
    return Problem("outside-root", message, ExitCode.OK, folder + "/")
