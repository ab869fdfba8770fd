"""Finds the files of a round that a process may still write to, so that no last pass confirms them."""

from collections.abc import Collection, Iterable
from itertools import chain
from typing import NamedTuple

from uploader.disk.classify import ClassifiedTree
from uploader.disk.open_files import OpenFiles
from uploader.disk.own_output import OwnOutput
from uploader.disk.roots import Roots, real_path
from uploader.problems import ExitCode, Problem
from uploader.processes import process
from uploader.text import one_line


class Writers(NamedTuple):
    """`own_logs` are the `live` files that only our own output still feeds. Other open ones are problems."""

    own_logs: set[str]
    problems: dict[str, Problem]


def writers_of(disk: ClassifiedTree, roots: Roots, seen: OpenFiles, idle: Collection[int] = ()) -> Writers:
    """The `idle` processes are of a job that has ended, and may have inherited our output."""
    items, in_git = disk.of_artifacts(), [file for file, _ in disk.in_git]
    writers = Writers(set(), {})
    if not (paths := seen.among(chain((item.file for item in items), in_git), roots)):
        return writers
    own = OwnOutput.look()
    for_our_sake = own.processes().union(idle)
    open_items = items.among(paths)
    live = {item.path for item in open_items if item.artifact.live}
    for file in [item.file for item in open_items] + [file for file in in_git if file.path in paths]:
        local = roots.local_path(file.path)
        holders = seen.holders(local, file.inode)
        if real_path(local) not in own.feeds:
            writers.problems[file.path] = _still_open(file.path, holders)
        elif holders - for_our_sake:
            writers.problems[file.path] = _still_open(file.path, holders - for_our_sake)
        elif file.path in live:
            writers.own_logs.add(file.path)
        else:
            writers.problems[file.path] = not_live(file.path)
    return writers


def lagging_logs(paths: Iterable[str], roots: Roots) -> list[Problem]:
    """Wait until our own logs have all that was written to them. Those that may not are problems."""
    own, by_local = OwnOutput.look(), {real_path(roots.local_path(path)): path for path in paths}
    own.drain()
    message = (
        "takes uploader's own output through a filter that holds lines back or drops ours, so its end may be "
        "lost. Put `tee` with this file ahead of that filter."
    )
    return [
        Problem("still-open", message, ExitCode.DISK, by_local[local]) for local in own.held_back(by_local)
    ]


def not_live(path: str) -> Problem:
    message = (
        "takes uploader's own output, so it is never closed. Give its artifact `live: true`, add it to "
        "`ignore`, or send the output elsewhere."
    )
    return Problem("still-open", message, ExitCode.DISK, path)


def _still_open(path: str, holders: Iterable[int]) -> Problem:
    names = ", ".join(f"{one_line(each.name)} ({each.pid})" for each in map(process, sorted(holders)) if each)
    message = (
        f"is not confirmed, since {names or 'a process'} has it open for writing, and may hold more for it. "
        "Close it, or wait for its writer; then run `uploader apply`."
    )
    return Problem("still-open", message, ExitCode.DISK, path)
