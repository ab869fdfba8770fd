"""Writes a file whole or not at all."""

import errno
import os
import time
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path


def temporary_prefix(name: str) -> str:
    return f".{name}.uploader-"


def write_atomically(path: Path, pieces: Iterable[bytes], on_step: Callable[[], None] = lambda: None) -> None:
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(temporary_prefix(path.name) + uuid.uuid4().hex[:8])
    try:
        with open(temporary, "xb") as file:
            for piece in pieces:
                on_step()
                file.write(piece)
            file.flush()
            _sync(file.fileno())
        on_step()
        replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):  # Some mounts have no such call.
            raise


def replace(source: Path, destination: Path) -> None:
    """Rename, with a second try: network file systems fail one now and then."""
    try:
        os.replace(source, destination)
    except OSError:
        time.sleep(0.2)
        os.replace(source, destination)
