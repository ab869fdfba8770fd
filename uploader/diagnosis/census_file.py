"""Keeps the counts of repos' files between runs: in the local cache, and in the file of `--census`."""

from pathlib import Path

from uploader.disk.atomic import write_atomically
from uploader.errors import UploaderError
from uploader.formats import census
from uploader.formats.census import Tally
from uploader.index.cache import Cache
from uploader.problems import ExitCode, Position, Problem


class CensusStore:
    """Repos go by their URL path: a tree id means the same on any Hub."""

    def __init__(self, cache: Cache, path: Path | None) -> None:
        self._cache, self._path = cache, path
        self._in_file = self._read(path) if path else {}

    def earlier(self, name: str) -> list[Tally]:
        cached = self._cache.get(f"census:{census.VERSION}:{name}")
        return [
            counts[name]
            for counts in (self._in_file, census.decode(cached) if cached else {})
            if name in counts
        ]

    def save(self, tallies: dict[str, Tally]) -> None:
        self._cache.put(
            {f"census:{census.VERSION}:{name}": census.encode({name: t}) for name, t in tallies.items()}
        )
        if not self._path:
            return
        try:
            write_atomically(self._path, [census.encode(self._in_file | tallies)])
        except OSError as error:
            message = (
                f"cannot write the census ({error.strerror}). Give --census a place that can be written."
            )
            raise UploaderError.of(Problem("local-write", message, ExitCode.DISK, str(self._path))) from error

    @staticmethod
    def _read(path: Path) -> dict[str, Tally]:
        try:
            content = path.read_bytes()
            return census.decode(content) if content.strip() else {}
        except FileNotFoundError:
            return {}
        except (OSError, census.DamagedCensus) as error:
            message = (
                f"this is not a census that can be read ({error}). Delete it to count anew, "
                "or name another file."
            )
            raise UploaderError.of(
                Problem("census", message, ExitCode.INVALID, position=Position(str(path)))
            ) from error
