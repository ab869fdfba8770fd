"""Where this machine keeps what outlasts a run."""

import os
import tempfile
from pathlib import Path

from uploader.disk.roots import Roots
from uploader.paths import from_os


def state_folder(root: Path | Roots | None = None) -> Path:
    """The folder for the cache and the locks: under `$XDG_CACHE_HOME`, unless that lies under the root."""
    home = os.environ.get("XDG_CACHE_HOME", "")
    folder = Path(home if os.path.isabs(home) else os.path.expanduser("~/.cache")) / "uploader"
    if root and Roots.of(root).resolved().path_of(from_os(os.path.realpath(folder))) is not None:
        return Path(tempfile.gettempdir()) / f"uploader-{os.getuid()}"
    return folder
