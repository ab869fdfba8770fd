"""Routing and batching against a model of a chain that only counts."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from uploader.disk.sources import Upload
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry
from uploader.manifest.model import RepoSpec
from uploader.problems import Position
from uploader.upload.changes import Change, ChangeGroup, Grouping
from uploader.upload.queue import CommitQueue
from uploader.upload.routing import RepoState, Router

SEEDED = settings(derandomize=True, deadline=None, max_examples=200)


def group(folder, sizes, grouping=Grouping.LOOSE):
    blobs = [Blob(f"{folder}/{n}", size, "", "") for n, size in enumerate(sizes)]
    repo = Repo("lab/0", "dataset")
    return ChangeGroup(
        [Change([Entry(b.path, b.path, "a", 1, b.size, "", repo, "", (b,))], Upload(b, b"")) for b in blobs],
        grouping,
    )


def route(rooms, groups):
    """Returns the commits that landed, the paths left over, the refusals, and the room that remains."""
    spec = RepoSpec("lab/x", None, 1_000_000, Position("x"))
    room = {
        RepoState(Repo(f"lab/{n}", "dataset"), spec, None, True, True): free for n, free in enumerate(rooms)
    }
    landed, left, refusals = [], [], Counter()
    queue = CommitQueue(Router(list(room), "r/__uploader/new"))
    queue.add(groups)
    while batch := queue.next_batch(lambda lost: left.extend(p.upload.blob.path for p in lost.waiting)):
        state, paths = batch.state, [change.upload.blob.path for change in batch.changes]
        added = paths + ["record"] * (not (state.is_tight and state.has_spare_record))
        if len(added) > room[state]:
            refusals[state] += 1
            state.note_file_cap(5000 - room[state] + len(added), 5000, len(added))
            queue.put_back(batch)
            continue
        room[state] -= len(added)
        state.note_landed(added, 0)
        state.has_spare_record = True
        queue.note_landed(batch)
        landed.append((state.repo.id, batch.changes))
    return landed, left, refusals, room


def repos_by_folder(landed):
    found = {}
    for repo, changes in landed:
        for change in changes:
            found.setdefault(change.upload.blob.path.split("/")[0], set()).add(repo)
    return found


ROOMS = st.lists(st.integers(0, 40), min_size=1, max_size=4)
FOLDERS = st.lists(st.integers(1, 25), min_size=1, max_size=6)


@SEEDED
@given(ROOMS, FOLDERS)
def test_a_file_is_left_over_only_when_no_repo_has_room_for_it_and_its_record(rooms, folders):
    landed, left, refusals, room = route(rooms, [group(n, [1] * size) for n, size in enumerate(folders)])
    paths = [change.upload.blob.path for _, changes in landed for change in changes] + left
    assert len(paths) == len(set(paths)) == sum(folders)
    assert all(count <= 2 for count in refusals.values())
    assert not left or all(free < 2 - state.has_spare_record for state, free in room.items())


@SEEDED
@given(ROOMS, FOLDERS)
def test_folders_stay_whole_where_a_repo_has_room_for_them(rooms, folders):
    landed, left, _, _ = route([*rooms, 1000], [group(n, [1] * size) for n, size in enumerate(folders)])
    assert (left, {len(repos) for repos in repos_by_folder(landed).values()}) == ([], {1})


@SEEDED
@given(ROOMS, FOLDERS)
def test_a_model_folder_is_whole_or_not_sent(rooms, folders):
    landed, left, _, _ = route(
        rooms, [group(n, [1] * size, Grouping.MODEL) for n, size in enumerate(folders)]
    )
    placed = repos_by_folder(landed)
    assert all(len(repos) == 1 for repos in placed.values())
    assert not placed.keys() & {path.split("/")[0] for path in left}


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.lists(
        st.tuples(st.integers(1, 1500), st.sampled_from([0, 4000, 500_000, 9_999_999])),
        min_size=1,
        max_size=3,
    )
)
def test_a_commit_stays_within_its_limits(folders):
    landed, left, _, _ = route([5000], [group(n, [size] * count) for n, (count, size) in enumerate(folders)])
    assert not left
    for _, changes in landed:
        assert len(changes) + 1 <= 1000
        assert sum(change.upload.blob.size for change in changes) <= 256_000_000 - 9_500_000


def test_the_1425_files_of_744_mb_take_few_commits_in_any_layout():
    for per_folder in (1, 25, 57, 285, 475, 1425):
        landed, *_ = route([5000], [group(n, [522_105] * per_folder) for n in range(1425 // per_folder)])
        assert len(landed) <= 6
