"""Works out which of the files that `--resume` restores come back as the links that they were."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from uploader.disk.outputs import Outputs
from uploader.formats.record import Entry
from uploader.formats.traits import Link
from uploader.lists import grouped
from uploader.paths import ancestors, to_os
from uploader.reading.target import is_safe_path


@dataclass
class Linking:
    """`stale` links are removed first. Then the `files` are restored, and the `links` made."""

    stale: list[str] = field(default_factory=list)
    files: list[Entry] = field(default_factory=list)
    links: dict[Link, list[Entry]] = field(default_factory=dict)


def plan_links(outputs: Outputs, due: list[Entry], available: Mapping[str, Entry]) -> Linking:
    """`due` are to be written, and `available` are all that the root will have.

    A link comes back if it leads to the very bytes that were recorded under it. Otherwise a copy does.
    """
    linking = Linking(files=[entry for entry in due if not entry.traits.link])
    by_place = grouped((e for e in available.values() if e.traits.link), _place)
    for place, some in grouped((entry for entry in due if entry.traits.link), _place).items():
        local, entries = to_os(outputs.local_path(place)), by_place[place]
        if is_safe_path(place) and os.path.islink(local):
            linking.stale.append(place)
        elif os.path.exists(local):
            linking.files += some
            continue
        link = entries[0].traits.link
        if link and _is_true(link, entries, available, by_place):
            linking.links[link] = entries
        else:
            linking.files += entries
    return linking


def _place(entry: Entry) -> str:
    """A record that names a link elsewhere than on the file's own way gets none."""
    link = entry.traits.link
    return link.path if link and link.path in (entry.path, *ancestors(entry.path)) else entry.path


def _is_true(link: Link, entries: list[Entry], available: Mapping[str, Entry], links: Iterable[str]) -> bool:
    """Both of its ends have to be paths that a restore would write to, with no other link on their way."""
    if link.path != _place(entries[0]) or not all(map(is_safe_path, link)):
        return False
    if not {link.target, *ancestors(link.target), *ancestors(link.path)}.isdisjoint(links):
        return False
    for entry in entries:
        original = available.get(link.leads_to(entry.path))
        if entry.traits.link != link or not original or original.sha256 != entry.sha256:
            return False
    return True
