"""Takes lines out of shards, so that the head of a repo holds no row that has left its round.

A shard is written anew under its old number, in the commit that deletes it. The records need not follow:
a commit that they name still has the old shard, and at the head a file is found by its path and hash.
"""

from collections.abc import Callable, Iterator
from itertools import chain

from uploader.disk.sources import Upload
from uploader.formats.blobs import Blob, Repo
from uploader.formats.pack import encode_index, index_path, members_of, shard_blob, shard_number
from uploader.formats.record import Entry
from uploader.hub.destination import View
from uploader.hub.messages import CommitRequest
from uploader.hub.publishing import commit
from uploader.paths import folder_of
from uploader.remote.other_rounds import Place, place_of
from uploader.remote.packs import Shard
from uploader.remote.round import RemoteRound
from uploader.remote.snapshot import RepoSnapshot
from uploader.text import counted

_SHARDS_PER_COMMIT = 10


def shards_with(snapshot: RepoSnapshot, places: set[Place]) -> list[Shard]:
    targets = sorted(target for repo, target, _ in places if repo == snapshot.repo)
    snapshot.look(targets)
    snapshot.open_packs_above(targets)
    lines = chain.from_iterable(map(snapshot.packs.lines_at, targets))
    holders = {line.path_in_repo for line in lines if place_of(line) in places}
    return [shard for path, shard in snapshot.packs.shards.items() if path in holders]


def drop_lines(remote: RemoteRound, stale: Callable[[], set[Place]]) -> Iterator[View]:
    """Yields its commits. `stale` is asked anew for each, which names as its parent the head that it saw."""
    for repo in sorted({repo for repo, _, _ in stale()}):
        rewrite = _Rewrite(remote, repo, stale)
        while view := commit(remote.hub.destination(repo), rewrite.compose, remote.hub.new_budget()):
            yield view


class _Rewrite:
    def __init__(self, remote: RemoteRound, repo: Repo, stale: Callable[[], set[Place]]) -> None:
        self._remote, self._repo, self._stale = remote, repo, stale
        self._contents: dict[Blob, bytes] = {}
        self._is_outdated = False

    def compose(self) -> CommitRequest | None:
        """Downloads take time, so a new look follows them."""
        while True:
            if self._is_outdated:
                self._remote.refresh()
            snapshot, places = self._remote.snapshot(self._repo), self._stale()
            if not snapshot or not (shards := _due(snapshot, places)):
                return None
            self._is_outdated = True
            if all(shard.blob in self._contents for shard in shards):
                return self._request(snapshot, shards, places)
            self._contents = {shard.blob: self._content(snapshot.view, shard.blob) for shard in shards}

    def _content(self, view: View, shard: Blob) -> bytes:
        if shard in self._contents:
            return self._contents[shard]
        return b"" if view.lost([shard]) else view.read_checked(shard)

    def _request(self, snapshot: RepoSnapshot, shards: list[Shard], places: set[Place]) -> CommitRequest:
        uploads = []
        for shard, staying in _staying(snapshot, shards, places).items():
            uploads += _rewritten(shard, self._contents[shard.blob], staying)
        deletes = [blob for shard in shards for blob in (shard.blob, shard.index_file) if blob]
        summary = f"{self._remote.name}: take old lines out of {counted(len(shards), 'shard')}"
        return snapshot.view.followed_by(summary, uploads, deletes)


def _due(snapshot: RepoSnapshot, places: set[Place]) -> list[Shard]:
    shards = shards_with(snapshot, places)
    # One whose content is lost cannot be rewritten, only deleted.
    lost = snapshot.view.lost(shard.blob for shard in shards)
    in_lost = _staying(snapshot, [shard for shard in shards if shard.blob in lost], places)
    return [shard for shard in shards if not _is_needed(in_lost.get(shard, []), snapshot)][
        :_SHARDS_PER_COMMIT
    ]


def _staying(snapshot: RepoSnapshot, shards: list[Shard], places: set[Place]) -> dict[Shard, list[Entry]]:
    lines = snapshot.packs.lines_of(shards)
    return {shard: [line for line in lines[shard] if place_of(line) not in places] for shard in shards}


def _is_needed(staying: list[Entry], snapshot: RepoSnapshot) -> bool:
    """Whether one of the lines counts, since no later shard has taken its place."""
    return any((snapshot.packs.member(line.target) or line).blobs == line.blobs for line in staying)


def _rewritten(shard: Shard, content: bytes, staying: list[Entry]) -> list[Upload]:
    """With an index if it had one, and nothing if no line is left."""
    spans = sorted(member.span for member in staying if member.span)
    if not (lines := b"".join(content[offset : offset + length] for offset, length in spans)):
        return []
    blob = shard_blob(folder_of(folder_of(shard.blob.path)), shard_number(shard.blob.path) or 0, lines)
    uploads = [Upload(blob, lines)]
    if shard.index_file:
        index = encode_index(blob, list(members_of(lines)))
        uploads.append(Upload(Blob.of(index_path(blob.path), index), index))
    return uploads
