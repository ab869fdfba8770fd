import pytest

from tests.values import entry
from uploader.disk.sources import Upload
from uploader.formats.blobs import Repo
from uploader.manifest.model import RepoSpec
from uploader.problems import Position
from uploader.upload.changes import Change, ChangeGroup, Grouping
from uploader.upload.routing import RepoState, Router

SECOND = Repo("lab/1", "dataset")
CASES = {
    # name: what differs in each repo, what differs in a group of three files, the repo and the files it takes
    "the first repo": ([{}, {}], {}, (0, 3)),
    "room for the files and their record": ([{"room": 4}, {}], {}, (0, 3)),
    "no room for the record": ([{"room": 3}, {}], {}, (1, 3)),
    "a record to merge with": ([{"room": 3, "has_spare_record": True}, {}], {}, (0, 3)),
    "divided only as a last resort": ([{"room": 3}, {"room": 2}], {}, (0, 2)),
    "a model folder is never divided": ([{"room": 3}, {"room": 2}], {"grouping": Grouping.MODEL}, None),
    "beside its neighbours": ([{}, {}], {"home": SECOND}, (1, 3)),
    "a repo that was full comes last": ([{"was_full": True}, {}], {}, (1, 3)),
    "and is tried before failing": ([{"was_full": True}, {"room": 0}], {}, (0, 3)),
    "past a barred repo": ([{"barred": "public"}, {}], {}, (1, 3)),
    "private records stay private": ([{"private": False}, {}], {"private_only": True}, (1, 3)),
    "into a repo that is yet to be made": ([{"room": 0}, {"exists": False}], {}, (1, 3)),
    "pinned": ([{}, {"room": 0}], {"grouping": Grouping.PINNED, "home": SECOND}, None),
}


def router(repos):
    spec, usual = RepoSpec("lab/x", None, 1000, Position("x")), {"exists": True, "private": True}
    states = [
        RepoState(Repo(f"lab/{n}", "dataset"), spec, None, **usual | own) for n, own in enumerate(repos)
    ]
    return Router(states, "r/__uploader/new")


def three_files(is_lfs=False, **keys):
    entries = [entry(name, 1, name) for name in "abc"]
    return ChangeGroup([Change([e], Upload(e.blobs[0], b"", is_lfs)) for e in entries], **keys)


@pytest.mark.parametrize(("repos", "keys", "expected"), CASES.values(), ids=CASES)
def test_where_a_group_goes(repos, keys, expected):
    chain = router(repos)
    placed = chain.place(three_files(**keys))
    assert (placed and (chain.states.index(placed.state), len(placed.changes))) == expected


@pytest.mark.parametrize(("is_lfs", "number", "reasons"), [(False, 0, []), (True, 1, ["storage-quota"])])
def test_only_lfs_files_leave_a_public_repo_at_the_quota(is_lfs, number, reasons):
    chain, group = router([{"private": False}, {}]), three_files(is_lfs)
    chain.storage_refusal = "full"
    assert chain.place(group).state is chain.states[number]
    assert [reroute.reason for reroute in chain.reroutes(group, chain.states[number])] == reasons
