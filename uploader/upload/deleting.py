"""`--delete`: takes verified files off the disk.

It comes after every check, and trusts nothing that was found earlier in the pass: round/audit.py looks at the
Hub again, and disk/delete.py at the file.
"""

from functools import partial

from uploader.disk.classify import LocalFile
from uploader.disk.delete import delete_if_unchanged, remove_emptied_folder
from uploader.disk.hasher import Hasher
from uploader.disk.outputs import Outputs
from uploader.disk.walk import Via
from uploader.disk.watchdog import Watchdog
from uploader.formats.identity import Why
from uploader.lists import grouped
from uploader.manifest.globs import GlobSet
from uploader.paths import folder_of, with_ancestors
from uploader.progress import Say
from uploader.remote.consolidate import folders_with_a_model
from uploader.round.fates import Fates, State
from uploader.round.own_attempt import OwnAttempt
from uploader.text import one_line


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
    items: list[LocalFile], outputs: Outputs, hasher: Hasher, attempt: OwnAttempt, fates: Fates
) -> None:
    items = [item for item in items if fates.is_safe(item.path)]
    if attempt.has_begun:
        paths = {item.path for item in items}
        attempt.mark(Why.DELETED, (entry for entry in fates.verified_entries() if entry.path in paths))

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
