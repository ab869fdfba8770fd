"""Checks the resolved manifest beside a manifest, without reading its list of files."""

import os
import stat

from uploader.formats.resolved import VERSION, read_head
from uploader.manifest.model import Manifest
from uploader.problems import ExitCode, Position, Problem

_REBUILD = "restore it from git, or run `uploader apply` to rebuild it from the Hub"


def check_resolved(manifest: Manifest) -> list[Problem]:
    name = os.path.join(os.path.dirname(manifest.round_position.file), manifest.resolved_path.name)
    return [Problem(kind, text, code, position=Position(name)) for kind, text, code in _findings(manifest)]


def _findings(manifest: Manifest) -> list[tuple[str, str, ExitCode]]:
    try:
        if not stat.S_ISREG(manifest.resolved_path.stat().st_mode):
            raise ValueError("not a regular file")
        with manifest.resolved_path.open("rb") as file:
            head = read_head(file)
    except FileNotFoundError:
        return []
    except (OSError, ValueError, RecursionError) as error:
        return [("resolved-damaged", f"cannot read it ({error}); {_REBUILD}", ExitCode.INVALID)]
    if head["version"] != VERSION:
        message = (
            f"it has version {head['version']}, and this uploader reads only {VERSION}; upgrade uploader"
        )
        return [("resolved-version", message, ExitCode.INVALID)]
    findings = []
    if not head["complete"]:
        message = "the round is not known to be whole on the Hub; run `uploader apply` where its files are"
        findings.append(("resolved-incomplete", message, ExitCode.OK))
    if head["manifest_sha256"] != manifest.sha256:
        message = "the manifest has changed since this was written; run `uploader apply` again"
        findings.append(("resolved-stale", message, ExitCode.OK))
    return findings
