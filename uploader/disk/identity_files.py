"""Keeps an attempt's identity in each of its roots, and tells which of its runs are alive.

The state folder stands in where a root cannot be written, and while a run's root is empty: some jobs refuse a
folder that holds anything. No file in a root is held open, which on NFS would keep a job from wiping it.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from uploader.disk.atomic import write_atomically
from uploader.disk.outputs import IDENTITY_FOLDER, PARTIAL_DOWNLOADS
from uploader.disk.roots import Roots
from uploader.disk.state import state_folder
from uploader.disk.turns import Turn
from uploader.formats.identity import DamagedIdentity, Holder, Identity, decode, encode
from uploader.paths import to_bytes, to_os
from uploader.processes import process, process_table
from uploader.progress import Say
from uploader.text import one_line
from uploader.watchdog import Watchdog

PULSE_SECONDS = 0.25
# Some file systems keep times in steps of two seconds.
_SILENCE_SECONDS = 5.0


class IdentityFiles:
    """For one Hub and one round. `damage` says why the last read found a file that it could not use."""

    def __init__(self, roots: Roots, hub: str, round_name: str, stall_timeout: float, say: Say) -> None:
        self.roots, self.damage = roots, ""
        self._watchdog, self.say = Watchdog(stall_timeout), say
        self._key = _digest(f"{hub}/{round_name}")
        self._folders = {name: Path(to_os(root), IDENTITY_FOLDER) for name, root in roots.folders.items()}
        self._state = state_folder(roots)
        self._stand_in = self._state / "attempts" / _digest(f"{self._key}/{roots}")
        self._has_complained = False

    def read(self) -> Identity | None:
        """None also where it is damaged, or where the roots name different attempts."""
        return self._watchdog.run("the attempt's identity was read", self._read)

    def update(self, change: Callable[[Identity | None], Identity | None]) -> None:
        """Write what `change` makes of the present identity, unless that is None. Processes take turns."""

        def work() -> None:
            with self._taking_turns() as folders:
                before = self._read()
                if identity := change(before):
                    self._write(
                        identity, folders, is_new=not before or before.attempt.id != identity.attempt.id
                    )

        self._watchdog.run("the attempt's identity was written", work)

    def bearers(self) -> set[str]:
        """The names of the roots that have the file."""
        return self._watchdog.run(
            "the attempt's identity was looked for",
            lambda: {name for name, folder in self._folders.items() if os.path.lexists(folder / self._key)},
        )

    def in_use(self) -> set[str]:
        """The names of the roots that hold something besides uploader's own files."""
        return self._watchdog.run(
            "the root was looked at",
            lambda: {name for name, folder in self._folders.items() if _has_content(folder.parent)},
        )

    def holder(self) -> Holder:
        """This process."""
        own = process(os.getpid())
        return Holder(
            process_table() if own else "", os.getpid(), own.started if own else "", str(self.roots)
        )

    def beat(self, run: str) -> None:
        """Show other machines that share the root that a run is alive."""
        for folder in self._folders.values():
            with suppress(OSError):  # The root has no identity now. The next pass writes both.
                os.utime(folder / f"{self._key}.{run}")

    def living(self, identity: Identity, but: Collection[str] = ()) -> set[str]:
        """Its runs that are alive. One of another machine, or in a copied root, is watched for a pulse."""
        alive, unsure = set(), set()
        for run, holder in identity.holders.items():
            if run in but or _has_ended(holder):
                continue
            if holder.process_table and (holder.process_table, holder.roots) == (
                process_table(),
                str(self.roots),
            ):
                alive.add(run)
            else:
                unsure.add(run)
        if not unsure:
            return alive
        return alive | self._watchdog.run("other runs were looked for", lambda: self._pulsing(unsure))

    def _pulsing(self, runs: set[str]) -> set[str]:
        first, until = {run: self._pulse(run) for run in runs}, time.monotonic() + _SILENCE_SECONDS
        alive: set[str] = set()
        while alive != runs and time.monotonic() < until:
            time.sleep(PULSE_SECONDS)
            self._watchdog.step()
            alive.update(run for run in runs if self._pulse(run) != first[run])
        return alive

    def _pulse(self, run: str) -> list[int]:
        times = []
        for folder in self._folders.values():
            # NFS answers a plain stat from its cache. A run with no pulse counts as dead.
            with suppress(OSError), open(folder / f"{self._key}.{run}", "rb") as file:
                times.append(os.fstat(file.fileno()).st_mtime_ns)
        return times

    def _read(self) -> Identity | None:
        self.damage = ""
        found = [each for folder in self._folders.values() if (each := self._load(folder / self._key))]
        attempts = sorted({identity.attempt.id for identity in found})
        stand_in = self._load(self._stand_in)
        if stand_in and stand_in.stands_in_for == attempts:
            return stand_in
        if self.damage or len(attempts) > 1:
            return None
        if found:
            return max(found, key=lambda identity: identity.attempt.number)
        if stand_in and not all(map(_has_ended, stand_in.holders.values())):
            return stand_in
        return None

    def _load(self, file: Path) -> Identity | None:
        try:
            return decode(file.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, DamagedIdentity) as error:
            if file == self._stand_in:
                self.say(f"cannot use {file} ({error}); going on without it")
            else:
                self.damage = f"{one_line(str(file))} cannot be used ({error})"
            return None

    @contextmanager
    def _taking_turns(self) -> Iterator[dict[str, Path]]:
        """Gives the folders to write to. The lock in the root is for other machines that share it."""
        with ExitStack() as stack:
            stack.enter_context(Turn(self._state, str(self._stand_in), self.say).held())
            folders = {name: self._folders[name] for name in sorted(self.in_use() | self.bearers())}
            for folder in folders.values():
                with suppress(OSError):  # Writing the identity fails too, and the state folder stands in.
                    folder.mkdir(exist_ok=True)
                    (folder / ".gitignore").write_text("*\n")
                    stack.enter_context(Turn(folder, self._key, self.say).held())
                    break
            yield folders

    def _write(self, identity: Identity, folders: dict[str, Path], *, is_new: bool) -> None:
        if is_new:
            for name in folders.keys() - self.in_use():
                self._clear(folders.pop(name))
        identity.roots, identity.stands_in_for = sorted({*identity.roots, *folders}), None
        content, is_written = encode(identity), True
        for folder in folders.values():
            try:
                self._write_to(folder, content, identity.holders)
            except OSError:
                is_written = False
        try:
            self._write_stand_in(identity, is_needed=not is_written)
        except OSError as error:
            if not (is_written and folders) and not self._has_complained:
                self._has_complained = True
                self.say(
                    f"cannot keep the attempt's identity in the root or in {self._state} ({error}); "
                    "later commands will count as another attempt"
                )

    def _write_to(self, folder: Path, content: bytes, runs: Collection[str]) -> None:
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
        write_atomically(folder / self._key, [content])
        pulses = {folder / f"{self._key}.{run}" for run in runs}
        for pulse in set(folder.glob(f"{self._key}.*")) - pulses:
            pulse.unlink(missing_ok=True)
        for pulse in pulses:
            if not pulse.exists():
                pulse.touch()

    def _write_stand_in(self, identity: Identity, *, is_needed: bool) -> None:
        if is_needed:
            found = (self._load(folder / self._key) for folder in self._folders.values())
            attempts = sorted({each.attempt.id for each in found if each})
            write_atomically(self._stand_in, [encode(replace(identity, stands_in_for=attempts))])
        elif self.holder() in identity.holders.values() or (identity.holders and self._stand_in.exists()):
            write_atomically(self._stand_in, [encode(identity)])
        else:
            self._stand_in.unlink(missing_ok=True)

    def _clear(self, folder: Path) -> None:
        """What `rm -r out/*` has left of an earlier attempt would keep the root from being empty."""
        with suppress(OSError):  # It cannot be written, so it holds no new attempt either.
            for file in folder.glob(f"{self._key}*"):
                file.unlink()
            if {entry.name for entry in folder.iterdir()} <= {".gitignore", "locks"}:
                shutil.rmtree(folder)


def _has_ended(holder: Holder) -> bool:
    """True only where this machine can tell."""
    if not holder.process_table or holder.process_table != process_table():
        return False
    running = process(holder.pid)
    return not running or running.started != holder.started


def _has_content(root: Path) -> bool:
    try:
        with os.scandir(root) as entries:
            return any(entry.name not in (IDENTITY_FOLDER, PARTIAL_DOWNLOADS) for entry in entries)
    except OSError:
        return False  # The walk of the root says what is wrong with it.


def _digest(text: str) -> str:
    return hashlib.sha256(to_bytes(text)).hexdigest()[:24]
