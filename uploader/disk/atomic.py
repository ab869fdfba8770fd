"""Writes a file whole or not at all."""

import os
import time
import uuid
from collections.abc import Iterable
from pathlib import Path


def temporary_prefix(path: Path) -> str:
    return f".{path.name}.uploader-"


def write_atomically(path: Path, pieces: Iterable[bytes]) -> None:
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(temporary_prefix(path) + uuid.uuid4().hex[:8])
    try:
        with open(temporary, "xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def replace(source: Path, destination: Path) -> None:
    """Rename, with a second try: network file systems fail one now and then."""
    try:
        os.replace(source, destination)
    except OSError:
        time.sleep(0.2)
        os.replace(source, destination)
