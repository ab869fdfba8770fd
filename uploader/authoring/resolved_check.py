"""Checks the resolved manifest beside a manifest, without reading its list of files."""

import json
import os
import stat
from typing import Any, BinaryIO

from uploader.manifest.model import Manifest
from uploader.problems import ExitCode, Position, Problem

_FILES_LINE = b' "files": ['
_HEAD_FIELDS = {"version": int, "round": str, "complete": bool, "manifest_sha256": str}
_REBUILD = "restore it from git, or run `uploader apply` to rebuild it from the Hub"


def check_resolved(manifest: Manifest) -> list[Problem]:
    name = os.path.join(os.path.dirname(manifest.round_position.file), manifest.resolved_path.name)
    return [Problem(kind, text, code, position=Position(name)) for kind, text, code in _findings(manifest)]


def _findings(manifest: Manifest) -> list[tuple[str, str, ExitCode]]:
    try:
        if not stat.S_ISREG(manifest.resolved_path.stat().st_mode):
            raise ValueError("not a regular file")
        with manifest.resolved_path.open("rb") as file:
            head = _head(file) or _whole(file)
    except FileNotFoundError:
        return []
    except (OSError, ValueError, RecursionError) as error:
        return [("resolved-damaged", f"cannot read it ({error}); {_REBUILD}", ExitCode.INVALID)]
    if head["version"] != 1:
        message = f"it has version {head['version']}, and this uploader reads only 1; upgrade uploader"
        return [("resolved-version", message, ExitCode.INVALID)]
    findings = []
    if not head["complete"]:
        message = "the round is not known to be whole on the Hub; run `uploader apply` where its files are"
        findings.append(("resolved-incomplete", message, ExitCode.OK))
    if head["manifest_sha256"] != manifest.sha256:
        message = "the manifest has changed since this was written; run `uploader apply` again"
        findings.append(("resolved-stale", message, ExitCode.OK))
    return findings


def _head(file: BinaryIO) -> dict[str, Any] | None:
    """None unless the file is laid out, and ends, as uploader writes it."""
    lines = []
    for line in file:
        if line.startswith(_FILES_LINE):
            break
        lines.append(line)
    else:
        return None
    file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
    if not file.read().rstrip().endswith((b"\n]}", b"[]}")):
        return None
    try:
        return _checked(json.loads(b"".join(lines) + _FILES_LINE + b"]}"))
    except ValueError:
        return None  # Reformatted or damaged: the whole file will tell which.


def _whole(file: BinaryIO) -> dict[str, Any]:
    file.seek(0)
    return _checked(json.load(file))


def _checked(document: object) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    for key, kind in (_HEAD_FIELDS | {"files": list}).items():
        if type(document.get(key)) is not kind:
            raise ValueError(f"`{key}` is missing or has the wrong type")
        if document["version"] != 1:
            break  # Another version may have other fields.
    return document
