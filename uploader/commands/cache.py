"""`cache`: how much the cache of read files holds, and a way to empty it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uploader.errors import Result, UploaderError, passed
from uploader.problems import ExitCode, Problem
from uploader.reading import store
from uploader.reading.eviction import size_limit


@dataclass(kw_only=True)
class CacheResult(Result):
    """The cache's size. `files` and `size` are what it held, also where it is now `cleared`."""

    folder: Path
    files: int = 0
    size: int = 0
    limit: int = 0
    cleared: bool = False

    def to_json(self) -> dict[str, Any]:
        counts = {"files": self.files, "size": self.size, "limit": self.limit, "cleared": self.cleared}
        return super().to_json() | {"folder": str(self.folder)} | counts


def cache(*, clear: bool = False) -> CacheResult:
    """Measure the cache behind `fetch_dir`, `fetch_file`, `read_file` and uploader://, and maybe empty it."""
    result = CacheResult(folder=store.cache_folder())
    try:
        result.limit = size_limit(result.folder)
        result.files, result.size = store.usage()
        if clear:
            store.clear()
            result.cleared = True
    except UploaderError as error:
        result.add(*error.problems)
    except OSError as error:
        message = (
            f"cannot {'clear' if clear else 'measure'} the cache ({error}). Mend that, and run this again."
        )
        result.add(Problem("unreadable", message, ExitCode.DISK))
    return passed(result)
