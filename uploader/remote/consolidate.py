"""Frees file slots in a repo, by replacing the small files under a prefix with shards.

Each commit adds one shard and deletes its members, so a crash loses nothing.
"""

import hashlib
import time
from collections import Counter, deque
from collections.abc import Iterable
from functools import partial
from itertools import accumulate, chain, islice, takewhile
from typing import NamedTuple

from uploader import limits
from uploader.disk.models import folders_with_a_model
from uploader.disk.sources import Upload
from uploader.formats.blobs import Blob, Repo
from uploader.formats.pack import (
    LINE_OVERHEAD_BYTES,
    encode_index,
    index_path,
    members_of,
    pack_line,
    shard_blob,
    shard_number,
)
from uploader.formats.split import LIST_SUFFIX, PART_NAME
from uploader.hub.client import Hub
from uploader.hub.destination import View
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import CommitRequest
from uploader.hub.publishing import commit
from uploader.paths import ancestors, folder_of, join, name_of
from uploader.progress import Progress
from uploader.text import counted, human_duration
from uploader.threads import in_parallel

# A commit also adds the shard and its index, and with fewer than three members frees no slot.
MOST_MEMBERS = limits.COMMIT_OPERATIONS - 2
FEWEST_MEMBERS = 3


def is_record(path: str) -> bool:
    """Of any version, in any round. The copies of conflicts, which lie among the records, count too."""
    return not {"__uploader", "_uploader"}.isdisjoint(folder_of(path).split("/"))


def pack_files(files: list[Blob]) -> set[str]:
    shards = [blob.path for blob in files if shard_number(blob.path) is not None]
    return {*shards, *map(index_path, shards)}


def sort_files(files: list[Blob]) -> tuple[list[Blob], Counter[str]]:
    """The files that may be packed, and a count of those that stay, by reason."""
    paths = {blob.path for blob in files}
    packs, models = pack_files(files), folders_with_a_model(paths)
    stems = {join(folder_of(path), part[1]) for path in paths if (part := PART_NAME.fullmatch(name_of(path)))}

    def reason_to_leave(blob: Blob) -> str | None:
        if is_record(blob.path):
            return "records"
        if blob.path in packs:
            return "shards and indexes"
        if not models.isdisjoint(ancestors(blob.path)):
            return "in model folders"
        is_list = blob.path.endswith(LIST_SUFFIX) and blob.path.removesuffix(LIST_SUFFIX) in stems
        if is_list or PART_NAME.fullmatch(name_of(blob.path)):
            return "split files"
        if blob.sha256:
            return "LFS files"
        return "above 1 MB" if blob.size > limits.PACK_MEMBER_BYTES else None

    reasons = {blob: reason_to_leave(blob) for blob in files}
    return (sorted(blob for blob in files if not reasons[blob]), Counter(filter(None, reasons.values())))


def first_shard(lengths: Iterable[int], most: int = MOST_MEMBERS) -> int:
    """How many of the lines the next shard takes."""
    return sum(
        1 for _ in takewhile(lambda size: size <= limits.SHARD_BYTES, accumulate(islice(lengths, most)))
    )


def estimated_shards(files: list[Blob]) -> list[int]:
    """The members of each shard that is worth a commit. JSON escapes are taken to add a tenth."""
    lengths = [int(blob.size * 1.1) + len(blob.path) + LINE_OVERHEAD_BYTES for blob in files]
    shards, start = [], 0
    while start < len(lengths):
        shards.append(first_shard(lengths[start : start + MOST_MEMBERS]))
        start += shards[-1]
    return [members for members in shards if members >= FEWEST_MEMBERS]


_HOUR = 3600.0
_DOWNLOADS_PER_SECOND = 5000 / 300
_SECONDS_PER_COMMIT = 3.0


class _Line(NamedTuple):
    blob: Blob
    text: bytes


def estimated_seconds(files: int, commits: int, commits_per_hour: int) -> float:
    """At the lowest rate of downloads that the Hub documents."""
    paced = max(commits - 1, 0) // commits_per_hour * _HOUR
    return max(files / _DOWNLOADS_PER_SECOND + commits * _SECONDS_PER_COMMIT, paced)


class Consolidation:
    def __init__(
        self, hub: Hub, repo: Repo, prefix: str, number: int, commits_per_hour: int, progress: Progress
    ) -> None:
        self.shards: list[int] = []
        self.changed: list[str] = []
        self._hub, self._repo, self._prefix = hub, repo, prefix
        self._number, self._progress = number, progress
        self._committed_at: deque[float] = deque(maxlen=commits_per_hour)

    def run(self, view: View, files: list[Blob]) -> None:
        self._progress.stage("packing", len(files), sum(blob.size for blob in files))
        waiting, lines = deque(files), list[_Line]()
        while waiting or lines:
            sizes = chain((len(line.text) for line in lines), (blob.size for blob in waiting))
            wanted = [waiting.popleft() for _ in range(first_shard(sizes) - len(lines))]
            lines += in_parallel(partial(self._line, view), wanted)
            count = first_shard(len(line.text) for line in lines)
            if count >= FEWEST_MEMBERS:
                self._replace(lines[:count])
            self._progress.advance(sum(line.blob.size for line in lines[:count]), count)
            lines = lines[count:]

    def _line(self, view: View, blob: Blob) -> _Line:
        content = view.read_checked(blob)
        return _Line(
            blob, pack_line(blob.path[len(self._prefix) + 1 :], content, hashlib.sha256(content).hexdigest())
        )

    def _replace(self, lines: list[_Line]) -> None:
        """The commit names its parent, so the Hub refuses it if anything changed after the look."""
        self._keep_pace()

        def compose() -> CommitRequest | None:
            view = self._hub.require(self._repo)
            found = view.stat([line.blob.path for line in lines])
            self.changed += [line.blob.path for line in lines if found.get(line.blob.path) != line.blob]
            lines[:] = [line for line in lines if found.get(line.blob.path) == line.blob]
            return self._request(lines, view) if len(lines) >= FEWEST_MEMBERS else None

        try:
            if not commit(self._hub.destination(self._repo), compose, self._hub.new_budget()):
                return
        except HubFailure as failure:
            if failure.kind is not Kind.TOO_LARGE or len(lines) < 2 * FEWEST_MEMBERS:
                raise
            self._replace(lines[: len(lines) // 2])
            self._replace(lines[len(lines) // 2 :])
            return
        self._number += 1
        self._committed_at.append(time.monotonic())
        self.shards.append(len(lines))
        self._progress.say(
            f"packed {counted(sum(self.shards), 'file')} into {counted(len(self.shards), 'shard')}"
        )

    def _request(self, lines: list[_Line], view: View) -> CommitRequest:
        content = b"".join(line.text for line in lines)
        shard = shard_blob(self._prefix, self._number, content)
        index = encode_index(shard, list(members_of(content)))
        uploads = [Upload(shard, content), Upload(Blob.of(index_path(shard.path), index), index)]
        message = f"{self._prefix}: pack {counted(len(lines), 'file')}"
        return view.followed_by(message, uploads, [line.blob for line in lines])

    def _keep_pace(self) -> None:
        is_spent = len(self._committed_at) == self._committed_at.maxlen
        if is_spent and (seconds := self._committed_at[0] + _HOUR - time.monotonic()) > 0:
            self._progress.say(
                f"waiting {human_duration(seconds)}, to leave commits for the rest of the fleet"
            )
            self._hub.new_budget().sleep(seconds)
