"""The problems of a file whose path on the Hub holds other bytes."""

from uploader.formats.blobs import Repo
from uploader.formats.record import Entry
from uploader.problems import ExitCode, Problem


def conflict(cause: str) -> Problem:
    fix = (
        "Pass --overwrite to replace them, mark the artifact `mutable`, "
        "or keep both under another round or prefix."
    )
    return Problem("conflict", f"{cause}. {fix}", ExitCode.HUB_REFUSES)


def other_bytes(repo: Repo, target: str) -> Problem:
    return conflict(f"{repo.id} holds other bytes at {target}")


def race(tied: list[Entry]) -> Problem:
    versions = " and ".join(
        f"{entry.sha256[:12]} in {entry.repo.id}" + (f" at {entry.revision}" if entry.revision else "")
        for entry in tied
    )
    return conflict(f"two runs recorded different bytes for it: {versions}; `uploader locate` shows both")
