"""The folder that files are restored to. Nothing is written outside it, whatever a record says."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from uploader.disk.atomic import replace
from uploader.disk.digest import FileChanged, digest_file
from uploader.disk.outputs import PARTIAL_DOWNLOADS
from uploader.formats.record import Entry
from uploader.paths import from_os, is_utf8, to_os
from uploader.problems import ExitCode, Problem


class Refusal(Exception):
    """A file may not be written."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem


def has_bytes(local: Path, entry: Entry) -> bool:
    """Whether a local file is the entry's. Without a record, only the hash that the Hub lists is known."""
    try:
        if os.path.getsize(local) != entry.size:
            return False
        if not entry.sha256:
            return entry.blobs[0].describes(local.read_bytes())
        return digest_file(from_os(str(local)), scan=False).sha256 == entry.sha256
    except (FileNotFoundError, FileChanged):
        return False


class Destination:
    def __init__(self, folder: Path, *, overwrite: bool) -> None:
        self.folder = Path(os.path.realpath(folder))
        self._partials = self.folder / PARTIAL_DOWNLOADS
        self._overwrite = overwrite

    def lacks(self, entry: Entry) -> bool:
        """False if the file is there already. Raises `Refusal` if it may not be written."""
        final = self._final(entry)
        if not os.path.lexists(final):
            return True
        if has_bytes(final, entry):
            return False
        if not self._overwrite:
            message = f"{final} exists with other content. Pass --overwrite, or another --to."
            raise Refusal(Problem("exists", message, ExitCode.DISK, entry.path))
        return True

    def partial(self, entry: Entry) -> Path:
        """The same name for the same download, so that a later run resumes it."""
        self._require_inside(self._partials, entry)
        self._partials.mkdir(parents=True, exist_ok=True)
        return (
            self._partials
            / hashlib.sha256(f"{entry.path}\0{entry.sha256 or entry.blobs[0].git}".encode()).hexdigest()
        )

    def write(self, entry: Entry, content: bytes) -> None:
        partial = self.partial(entry)
        partial.unlink(missing_ok=True)
        with open(partial, "xb") as file:
            file.write(content)
        self.publish(entry, partial)

    def publish(self, entry: Entry, partial: Path) -> None:
        """Give a checked download its final name, unless a file has appeared there meanwhile."""
        if not self.lacks(entry):
            partial.unlink()
            return
        final = self._final(entry)
        final.parent.mkdir(parents=True, exist_ok=True)
        replace(partial, final)

    def tidy(self) -> None:
        with suppress(OSError):  # It was never made, or holds downloads to resume.
            self._partials.rmdir()

    def _final(self, entry: Entry) -> Path:
        segments = entry.path.split("/")
        is_unsafe = not {"", ".", "..", ".git"}.isdisjoint(segments) or segments[0] == PARTIAL_DOWNLOADS
        if is_unsafe or "\0" in entry.path or not is_utf8(entry.path):
            message = "a record gives this path, which is not safe to write. Look into who wrote to the repo."
            raise Refusal(Problem("unsafe-name", message, ExitCode.HUB_MISMATCH, entry.path))
        final = self.folder / to_os(entry.path)
        self._require_inside(final.parent, entry)
        return final

    def _require_inside(self, folder: Path, entry: Entry) -> None:
        if not Path(os.path.realpath(folder)).is_relative_to(self.folder):
            message = (
                f"{folder} leads out of {self.folder} through a link. Remove the link, or pass another --to."
            )
            raise Refusal(Problem("link", message, ExitCode.DISK, entry.path))
