"""`--delete`: takes verified files off the disk.

It comes after every check, and trusts nothing that was found earlier in the pass: round/audit.py looks at the
Hub again, and disk/delete.py at the file.
"""

from collections import defaultdict
from functools import partial

from uploader.disk.classify import LocalFile
from uploader.disk.delete import delete_if_unchanged, remove_emptied_folder
from uploader.disk.hasher import Hasher
from uploader.disk.models import folders_with_a_model
from uploader.disk.outputs import Outputs
from uploader.disk.walk import Via
from uploader.formats.identity import Why
from uploader.index.files import Files
from uploader.manifest.globs import GlobSet
from uploader.manifest.model import Artifact
from uploader.paths import folder_of, with_ancestors
from uploader.progress import Say
from uploader.round.fates import Fates, State
from uploader.round.own_attempt import OwnAttempt
from uploader.text import one_line
from uploader.watchdog import Watchdog


def deletable(outputs: Outputs, watchdog: Watchdog, fates: Fates, say: Say) -> Files[LocalFile]:
    """The verified files that `--delete` is meant for."""
    linked = outputs.link_targets(watchdog)

    def is_meant(item: LocalFile) -> bool:
        if item.artifact.mutable or item.artifact.keep_local or outputs.is_manifest(item.path):
            return False
        if item.file.via is not Via.DIRECT or item.path in linked:
            say(f"keeping {one_line(item.path)}: it is a link, or a link leads to it")
            return False
        return True

    return fates.files_in(State.VERIFIED).where(is_meant)


def delete(
    items: Files[LocalFile], outputs: Outputs, hasher: Hasher, attempt: OwnAttempt, fates: Fates
) -> None:
    items = items.where(lambda item: fates.is_safe(item.path))
    if attempt.has_begun:
        attempt.mark(
            Why.DELETED, (entry for entry in fates.verified_entries() if entry.path in items.by_path)
        )

    def delete_all() -> None:
        for item in items:
            fates.delete(item.path, partial(delete_if_unchanged, outputs.roots, item.path, hasher))

    hasher.watchdog.run("files were deleted", delete_all)
    # A trainer takes an empty checkpoint folder for a checkpoint, and fails to resume from it.
    emptied = sorted(_checkpoint_folders(fates.files_in(State.DELETED)), reverse=True)
    fates.report(filter(None, (remove_emptied_folder(outputs, folder) for folder in emptied)))


def _checkpoint_folders(items: Files[LocalFile]) -> set[str]:
    """Those above the files that are model folders, or that `each` or `keep_last` names."""
    found = folders_with_a_model(items.by_path)
    folders_of: dict[Artifact, set[str]] = defaultdict(set)
    for item in items:
        folders_of[item.artifact].add(folder_of(item.path))
    for artifact, folders in folders_of.items():
        named = GlobSet(rule.dir for rule in (*artifact.each, artifact.keep_last) if rule)
        found.update(
            filter(named.matches, with_ancestors(folders)), folders if artifact.chain.type == "model" else ()
        )
    return found - {""}
