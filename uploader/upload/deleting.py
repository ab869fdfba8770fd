"""The stages that destroy something: departures on the Hub, and `--delete` on the disk.

Both come after every check, and neither trusts what was found earlier in the pass. A departure looks at the
Hub once more here. For `--delete`, round/audit.py looks at the Hub again, and disk/delete.py at the file.
"""

from functools import partial

from uploader.disk.cache import Cache
from uploader.disk.classify import LocalFile
from uploader.disk.delete import delete_if_unchanged, remove_emptied_folder
from uploader.disk.hasher import Hasher
from uploader.disk.machine import remember_deleted
from uploader.disk.outputs import Outputs
from uploader.disk.walk import Via
from uploader.disk.watchdog import Watchdog
from uploader.formats.record import Entry, Record
from uploader.lists import grouped
from uploader.manifest.globs import GlobSet
from uploader.paths import ancestors, folder_of, with_ancestors
from uploader.problems import ExitCode, Problem
from uploader.progress import Say
from uploader.remote.consolidate import folders_with_a_model
from uploader.remote.round import RemoteRound
from uploader.round.fates import Fates, State
from uploader.round.removal import carry_out, plan_removal
from uploader.round.retention import Departure
from uploader.round.rows import PassLog
from uploader.round.tree import RoundTree
from uploader.text import counted, one_line


def let_depart(
    remote: RemoteRound,
    outputs: Outputs,
    tree: RoundTree,
    notes: Record,
    fates: Fates,
    log: PassLog,
    say: Say,
) -> None:
    """Remove from the Hub what `mirror` and `keep_last` let go, once what replaces it is verified."""
    if not (due := [each for each in tree.departures if each.paths]):
        return
    safe = _verified_anew(remote, {path for each in due for path in each.after}, fates)
    reasons: dict[Entry, str] = {}
    errors = [p.path for p in fates.problems(was_cut_short=True) if p.path and not p.is_warning]
    for each in due:
        # A file that has only just appeared, or is undeclared, shows that a newer folder is not done.
        troubled = (path for path in errors if not each.kept.isdisjoint(ancestors(path)))
        if unsafe := [*(path for path in each.after if path not in safe), *troubled]:
            _report_waiting(each, unsafe[0], fates)
            continue
        paths = each.paths if each.folders else _absent(outputs, each.paths)
        reasons |= {tree.recorded[path]: each.reason for path in paths if path in tree.recorded}
    if not reasons or remote.damage():
        return
    removal = plan_removal(remote, reasons)
    try:
        carry_out(remote, removal, notes, say)
    finally:
        fates.report(removal.warnings)
        log.commits += removal.commits
        log.removed, log.slots_freed = removal.done, removal.slots_freed(removal.done)
    remote.refresh()


def _absent(outputs: Outputs, paths: list[str]) -> list[str]:
    """A file in a folder that could not be listed is not in the walk, and may well be there."""
    return outputs.watchdog.run("files were looked for", lambda: list(filter(outputs.is_absent, paths)))


def _verified_anew(remote: RemoteRound, paths: set[str], fates: Fates) -> set[str]:
    """Some may lie outside the scope, and so have no fate."""
    ledger = remote.ledger
    sound = (path for path in paths if not (fate := fates.get(path)) or fate.is_safe)
    entries = [ledger.current[path] for path in sound if path in ledger.current and path not in ledger.ties]
    with remote.looking_anew():
        return {entry.path for entry, held in remote.check(entries) if held}


def _report_waiting(departure: Departure, unsafe: str, fates: Fates) -> None:
    """Older folders on this disk were not sent, so without the newer ones the pass must not hold."""
    is_explained = fates.has_errors()
    message = (
        f"is not verified on the Hub, so the {counted(len(departure.paths), 'file')} that it replaces stay "
        f"({departure.reason}). Run `uploader apply` where it is on disk, "
        "or give it up with `uploader remove`."
    )
    fates.report(
        [Problem("not-on-hub", message, ExitCode.OK if is_explained else ExitCode.HUB_MISMATCH, unsafe)]
    )


def deletable(outputs: Outputs, watchdog: Watchdog, fates: Fates, say: Say) -> list[LocalFile]:
    """The verified files that `--delete` is meant for."""
    linked, chosen = outputs.link_targets(watchdog), []
    for item in fates.files_in(State.VERIFIED):
        if item.artifact.mutable or item.artifact.keep_local or outputs.is_manifest(item.path):
            continue
        if item.file.via is not Via.DIRECT or item.path in linked:
            say(f"keeping {one_line(item.path)}: it is a link, or a link leads to it")
        else:
            chosen.append(item)
    return chosen


def delete(
    items: list[LocalFile], outputs: Outputs, hasher: Hasher, cache: Cache, machine: str, fates: Fates
) -> None:
    items = [item for item in items if fates.is_safe(item.path)]
    remember_deleted(cache, machine, (item.path for item in items))

    def delete_all() -> None:
        for item in items:
            fates.delete(item.path, partial(delete_if_unchanged, outputs.roots, item.path, hasher))

    hasher.watchdog.run("files were deleted", delete_all)
    # A trainer takes an empty checkpoint folder for a checkpoint, and fails to resume from it.
    emptied = sorted(_checkpoint_folders(fates.files_in(State.DELETED)), reverse=True)
    fates.report(filter(None, (remove_emptied_folder(outputs, folder) for folder in emptied)))


def _checkpoint_folders(items: list[LocalFile]) -> set[str]:
    """Those above the files that are model folders, or that `each` or `keep_last` names."""
    found = folders_with_a_model({item.path for item in items})
    for artifact, members in grouped(items, lambda item: item.artifact).items():
        folders = {folder_of(item.path) for item in members}
        named = GlobSet(rule.dir for rule in (*artifact.each, artifact.keep_last) if rule)
        found.update(
            filter(named.matches, with_ancestors(folders)), folders if artifact.chain.type == "model" else ()
        )
    return found - {""}
