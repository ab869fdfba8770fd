"""The problems of a file whose place is taken: by other bytes, or by another file of the round."""

from dataclasses import replace

from uploader.formats.blobs import Repo
from uploader.formats.record import Entry
from uploader.problems import ExitCode, Problem
from uploader.text import one_line


def conflict(cause: str) -> Problem:
    fix = (
        "Pass --overwrite to replace them, mark the artifact `mutable`, "
        "or leave them there and send these under another `prefix` or round."
    )
    return Problem("conflict", f"{cause}. {fix}", ExitCode.HUB_REFUSES)


def other_bytes(repo: Repo, target: str) -> Problem:
    return conflict(f"{repo.id} holds other bytes at {target}")


def collision(path: str, other: str, clash: str) -> Problem:
    """No flag settles it, since one of the two could then not be restored."""
    message = (
        f"collides with {one_line(other)}: {one_line(clash)}. Rename the one that is on disk, or give its "
        "artifact another `prefix` or `strip`; or give the recorded one up with `uploader remove "
        "--only PATH`."
    )
    return Problem("collision", message, ExitCode.DISK, path)


def race(path: str, tied: list[Entry]) -> Problem:
    if other := next((entry for entry in tied if entry.path != path), None):
        return collision(path, other.path, f"two runs recorded them at {other.target} in the repo")
    versions = " and ".join(
        f"{entry.sha256[:12]} in {entry.repo.id}" + (f" at {entry.revision}" if entry.revision else "")
        for entry in tied
    )
    problem = conflict(f"two runs recorded different bytes for it: {versions}; `uploader locate` shows both")
    return replace(problem, path=path, message=f"{problem.message} `uploader remove` gives both up.")
