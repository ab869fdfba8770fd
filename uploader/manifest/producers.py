"""Finds the manifest of the round that an input names."""

import os
from pathlib import Path

from uploader.manifest.addresses import is_address
from uploader.manifest.load import Loader
from uploader.manifest.model import MANIFEST_NAME, Input, Manifest
from uploader.manifest.readable import load_readable


def producer_of(wanted: Input) -> Manifest:
    """A path is relative to the file that has it. Raises `UploaderError`."""
    if is_address(wanted.round):
        return load_readable(wanted.round)
    if is_a_name(wanted):
        return Loader().load_round(wanted.round, {}, near=wanted.folder)
    return load_readable(_path(wanted))


def is_a_name(wanted: Input) -> bool:
    is_a_path = "/" in wanted.round or wanted.round.lower().endswith((".yaml", ".yml", ".json"))
    return not is_a_path and not os.path.lexists(_path(wanted) / MANIFEST_NAME)


def _path(wanted: Input) -> Path:
    return wanted.folder / os.path.expanduser(wanted.round)
