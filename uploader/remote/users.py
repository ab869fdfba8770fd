"""Tells which rounds have used a round's files, by the pins that they have left beside them."""

from collections import defaultdict
from collections.abc import Iterable

from uploader.formats.blobs import Blob
from uploader.formats.pins import PINS_FOLDER, DamagedPin, decode_pin, is_a_pin, pins_folder
from uploader.formats.record import Entry
from uploader.hub.destination import View
from uploader.paths import name_of
from uploader.problems import ExitCode, Problem
from uploader.remote.round import RemoteRound
from uploader.text import counted, one_line
from uploader.threads import in_parallel


def users_of(remote: RemoteRound, taken: Iterable[Entry]) -> list[Problem]:
    """A warning for each that has used one of these files."""
    heads = [head for repo, head in remote.heads.items() if head and repo not in remote.scratch]
    folders = [(head, each.path) for head in heads for each in head.list(PINS_FOLDER)]
    if not (pinned := {folder for _, folder in folders}):
        return []
    by_target: dict[str, Entry] = {}
    concerned: set[str] = set()
    for entry in taken:
        # A `url` pins by the top folder of its path, which may be an artifact's own prefix.
        if own := pinned.intersection(map(pins_folder, (remote.name, entry.target.partition("/")[0], ""))):
            by_target[entry.target] = entry
            concerned |= own
    listed = ((head, each) for head, folder in folders if folder in concerned for each in head.list(folder))
    pins = [(head, blob) for head, blob in listed if isinstance(blob, Blob) and is_a_pin(blob.path)]
    used: dict[str, set[str]] = defaultdict(set)
    warnings = []
    contents = in_parallel(lambda pin: View.read_checked(*pin), pins)
    for (head, blob), content in zip(pins, contents, strict=True):
        try:
            user, entries = decode_pin(content)
        except DamagedPin as error:
            message = (
                f"cannot tell who has used these files: this pin in {head.repo.id} is damaged ({error})."
            )
            warnings.append(Problem("damaged-pin", message, ExitCode.OK, blob.path))
            continue
        for entry in entries:
            if (same := by_target.get(entry.target)) and entry.sha256 in ("", same.sha256):
                used[user].add(same.path)
    for user, paths in sorted(used.items()):
        who = (
            f"the round {one_line(name_of(user))} ({one_line(user)})" if user else "a round in a private repo"
        )
        message = (
            f"{who} has used {counted(len(paths), 'file')} that this takes, such as {one_line(min(paths))}. "
            "Its pin keeps those bytes for it, and `uploader status` will show it as stale."
        )
        warnings.append(Problem("in-use", message, ExitCode.OK))
    return warnings
