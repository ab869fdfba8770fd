"""What a round will cost on an empty Hub, in files and commits, judged by sizes alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from uploader import limits
from uploader.disk.classify import LocalFile
from uploader.disk.roots import Roots
from uploader.disk.sources import Members, Upload
from uploader.filetypes import has_binary_name
from uploader.formats.blobs import Blob
from uploader.formats.pack import LINE_OVERHEAD_BYTES
from uploader.manifest.model import Chain
from uploader.paths import folder_of
from uploader.problems import ExitCode, Problem
from uploader.upload.changes import Change, ChangeGroup
from uploader.upload.queue import CommitQueue
from uploader.upload.routing import RepoState, Router


class Cost(NamedTuple):
    """`files` includes the record that comes with each commit."""

    files: int
    commits: int


def cost_of(chain: Chain, items: Iterable[LocalFile]) -> Cost:
    """Fills batches as `apply` does, with stand-ins for the files."""
    folders: dict[str, list[Upload]] = defaultdict(list)
    packed: dict[str, int] = defaultdict(int)
    for item in items:
        size = item.file.size
        if item.may_pack:
            # JSON escapes add about a tenth to text, and base64 a third to anything else.
            packed[item.artifact.prefix_of(item.path)] += int(
                size * (4 / 3 if has_binary_name(item.target) else 1.1)
            )
            packed[item.artifact.prefix_of(item.path)] += len(item.target) + LINE_OVERHEAD_BYTES
        elif item.may_split and not has_binary_name(item.target):
            folders[item.target] = [*map(_stand_in, _pieces(size, limits.PART_BYTES)), _stand_in(0)]
        else:
            is_lfs = size >= limits.LFS_FROM_BYTES or has_binary_name(item.target)
            folders[folder_of(item.target)].append(_stand_in(size, is_lfs))
    shard = Members(Roots({}), "", [])
    shards = (
        [_stand_in(n)._replace(source=shard) for n in _pieces(size, limits.SHARD_BYTES)]
        for size in packed.values()
    )
    groups = [*folders.values(), *shards]
    state = RepoState(chain.first, chain.repos[0], None, exists=True, private=True)
    queue = CommitQueue(Router([state], ""))
    queue.add(ChangeGroup([Change([], upload) for upload in group]) for group in groups)
    commits = 0
    while queue.next_batch(unplaceable=lambda group: None):
        commits += 1
    return Cost(sum(map(len, groups)) + commits, commits)


def cap_warnings(chain: Chain, files: int) -> Iterator[Problem]:
    """Even empty repos have a .gitattributes."""
    first, room = chain.repos[0], sum(spec.max_files - 1 for spec in chain.repos)
    if files > room and not any(spec.is_numbered for spec in chain.repos):
        message = (
            f"`{chain.key}` has to take about {files:,} files, "
            f"and `max_files` leaves room for {room:,} at the most. "
            f'Add `overflow: ["{first.id}-{{n}}"]`.'
        )
        yield Problem("no-room", message, ExitCode.OK, position=first.position)
    elif files >= first.max_files:
        message = f"about {files:,} files are more than {first.id} may hold, so some will go to its overflow."
        yield Problem("overflow", message, ExitCode.OK, position=first.position)


def packing_advice(items: Iterable[LocalFile]) -> Iterator[Problem]:
    small = Counter(item.artifact for item in items if item.file.size <= limits.PACK_MEMBER_BYTES)
    for artifact, number in small.items():
        if number > limits.PACK_ADVISED_ABOVE and not artifact.pack and artifact.chain.type != "model":
            cost = "takes its time" if artifact.chain.type == "bucket" else "counts toward the repo's cap"
            message = (
                f"artifact `{artifact.name}` has {number:,} small files, and each {cost}. "
                "`pack: true` stores them in a few shards."
            )
            yield Problem("pack-advised", message, ExitCode.OK, position=artifact.position)


def _stand_in(size: int, is_lfs: bool = False) -> Upload:
    return Upload(Blob("", size, "", ""), b"", is_lfs)


def _pieces(size: int, piece: int) -> list[int]:
    return [min(piece, size - start) for start in range(0, size, piece)]
