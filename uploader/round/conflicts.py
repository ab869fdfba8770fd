"""The problems of a file whose place is taken: by other bytes, or by another file of the round."""

from uploader.formats.blobs import Repo
from uploader.formats.record import Entry
from uploader.paths import is_within
from uploader.problems import ExitCode, Problem
from uploader.text import one_line


def conflict(cause: str) -> Problem:
    fix = (
        "`uploader apply --overwrite` replaces them, and `apply --fresh` all of an earlier try. Or leave "
        "them there, and send these under another `prefix` or round. A file that its own job rewrites "
        "needs `mutable`."
    )
    return Problem("conflict", f"{cause}. {fix}", ExitCode.HUB_REFUSES)


def other_bytes(repo: Repo, target: str) -> Problem:
    return conflict(f"{repo.id} holds other bytes at {target}")


def of_another_attempt(owner: str) -> Problem:
    message = (
        f"attempt {one_line(owner)} has recorded other bytes for it. Give each pod paths of its own, or "
        "rename this file; `uploader apply --overwrite` replaces the other's."
    )
    return Problem("conflict", message, ExitCode.HUB_REFUSES)


def of_another_round(repo: Repo, target: str, why: str) -> Problem:
    message = (
        f"{target} in {repo.id} keeps its bytes, since {why}. Send these under another `prefix`; "
        "`uploader apply --overwrite` replaces them for both rounds."
    )
    return Problem("conflict", message, ExitCode.HUB_REFUSES)


def collision(path: str, other: str, clash: str, *, is_one_on_disk: bool = True) -> Problem:
    """No flag settles it, since one of the two could then not be restored."""
    remove = "up with `uploader remove --only PATH`"
    if not is_one_on_disk:
        fix = f"Give one of them {remove}"
    elif is_within(path, other) or is_within(other, path):
        fix = f"Rename the one that is on disk, or give the recorded one {remove}"
    else:
        fix = (
            "Rename the one that is on disk, or give its artifact another `prefix` or `strip`; "
            f"or give the recorded one {remove}"
        )
    message = f"collides with {one_line(other)}: {one_line(clash)}. {fix}."
    return Problem("collision", message, ExitCode.DISK, path)


def race(path: str, tied: list[Entry]) -> Problem:
    if other := next((entry for entry in tied if entry.path != path), None):
        clash = f"two runs recorded them at {other.target} in the repo"
        return collision(path, other.path, clash, is_one_on_disk=False)
    versions = " and ".join(
        f"{entry.sha256[:12]} in {entry.repo.id}" + (f" at {entry.revision}" if entry.revision else "")
        for entry in tied
    )
    message = (
        f"two runs recorded different bytes for it: {versions}; `uploader locate` shows both. "
        "On a machine that has the right bytes, pass --overwrite. "
        "From any machine, `uploader remove --only PATH` gives both up."
    )
    return Problem("conflict", message, ExitCode.HUB_REFUSES, path)
