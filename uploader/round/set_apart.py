"""Sets apart the files in a root that its attempt must not send: borrowed ones, and removed ones."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from uploader.disk.classify import ClassifiedTree, LocalFile
from uploader.disk.outputs import Outputs
from uploader.problems import ExitCode, Problem
from uploader.round.ownership import Ownership
from uploader.text import one_line

Hashes = Callable[[Collection[LocalFile]], Mapping[str, str]]


def set_apart(
    outputs: Outputs,
    disk: ClassifiedTree,
    ownership: Ownership,
    hashes_of: Hashes,
    *,
    overwrite: bool = False,
) -> ClassifiedTree:
    """The disk without them. A removed file that has other bytes by now stays, and is a problem."""
    borrowed, barred = ownership.borrowed(), {} if overwrite else ownership.barred
    if not borrowed and not barred:
        return disk
    items = disk.of_artifacts().among([*borrowed, *barred])
    hashes, problems = hashes_of(items), []
    for item in items:
        sha256, tombstones = hashes.get(item.path, ""), barred.get(item.path, [])
        given_up = [each for each in tombstones if each.sha256 == sha256]
        if item.path in borrowed and borrowed[item.path].fits(sha256):
            outputs.set_apart[item.path] = item.file
        elif given_up:
            outputs.set_apart[item.path] = item.file
            message = (
                f"was removed from the round ({one_line(given_up[0].reason)}), and is not sent again. "
                "`uploader apply --overwrite` puts it back."
            )
            problems.append(Problem("removed", message, ExitCode.OK, item.path))
        elif any(ownership.attempt.id in each.bars for each in tombstones):
            message = (
                "was removed from the round after this attempt began, so its new bytes are not sent unasked. "
                "Delete it or ignore it; or send it with `uploader apply --overwrite`."
            )
            problems.append(Problem("removed", message, ExitCode.HUB_REFUSES, item.path))
    return replace(
        disk,
        declared=disk.declared.without(outputs.set_apart),
        withheld=[item for item in disk.withheld if item.path not in outputs.set_apart],
        problems=[*(each for each in disk.problems if each.path not in outputs.set_apart), *problems],
    )
