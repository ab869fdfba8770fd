"""Keeps a pointer, such as latest.txt or the link `last`, in step with the checkpoint that it names."""

from collections.abc import Iterable, Mapping
from itertools import chain, filterfalse

from uploader.disk.classify import ClassifiedTree, LocalFile
from uploader.disk.trainer_names import TRAINER_STATE
from uploader.formats.traits import PLAIN, Traits
from uploader.index.files import Files
from uploader.index.ledger import Ledger
from uploader.manifest.model import Manifest
from uploader.manifest.rules import Rules
from uploader.paths import ancestors, name_of
from uploader.problems import ExitCode, Problem
from uploader.round.checkpoints import checkpoints_of, results_of
from uploader.round.fates import Fates
from uploader.round.wholeness import Wholeness
from uploader.text import one_line


def traits_of(item: LocalFile, disk: ClassifiedTree) -> Traits:
    file, pointers = item.file, disk.contents.pointers
    names = pointers.get(file.link.path if file.link else file.path, ())
    if not (file.executable_bits or file.link or names):
        return PLAIN
    return Traits(file.executable_bits, file.link, names)


def followers(manifest: Manifest, disk: ClassifiedTree) -> dict[str, tuple[str, ...]]:
    """The declared files that may enter the round only after certain checkpoints, with those."""
    if not disk.contents.pointers:
        return {}
    found = {item.path: traits.names for item in disk.declared if (traits := traits_of(item, disk)).names}
    linked = {item.path for item in disk.declared if item.file.link}
    # A checkpoint's own state goes with the rest of it.
    for paths in checkpoints_of(manifest, disk.artifacts()).values():
        for path in paths:
            if name_of(path) == TRAINER_STATE and path not in linked:
                found.pop(path, None)
    return found


def still_named(ledger: Ledger, leaving: Iterable[str]) -> set[str]:
    """Those of the files that lie in a checkpoint which a recorded pointer names, unless that leaves too."""
    leaving = set(leaving)
    pointers = (
        entry for entry in ledger.current.values() if entry.traits.names and entry.path not in leaving
    )
    named = {name for entry in pointers for name in entry.traits.names if name not in ancestors(entry.path)}
    return {path for path in leaving if path in named or not named.isdisjoint(ancestors(path))}


def hold_back_early(
    rules: Rules, ledger: Ledger, wave: Files[LocalFile], named: Mapping[str, tuple[str, ...]], fates: Fates
) -> None:
    """Fail each follower in a wave whose checkpoint is not whole on the Hub."""
    if not (due := [item.path for item in wave.among(named)]):
        return
    wholeness, is_result = (
        Wholeness(rules, chain(fates.disk.of_artifacts().by_path, ledger.current)),
        results_of(rules.manifest),
    )

    def has_arrived(target: str) -> bool:
        state = (path for path in wholeness.below(target) if not is_result(path) and path not in named)
        return all(not fates.get(path) or fates.is_safe(path) for path in state) and not wholeness.flaw(
            target
        )

    for path in due:
        if late := next(filterfalse(has_arrived, named[path]), None):
            message = f"was not sent, since it names {one_line(late)}, which is not whole on the Hub."
            fates.fail(path, Problem("changed", f"{message} Run the same command again.", ExitCode.DISK))
