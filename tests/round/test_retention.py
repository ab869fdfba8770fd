import pytest

from tests.round.rounds import paths, tree_of
from tests.support import everything

KEEPING = {"keep_last": {"dir": "**/ck-*", "count": 2}, "each": [{"dir": "**/ck-*", "has": ["w", "c"]}]}


def whole(*numbers, parent=""):
    return [f"{parent}ck-{number}/{name}" for number in numbers for name in "cw"]


def leaving(tree):
    return sorted(path for departure in tree.departures for path in departure.paths)


@pytest.mark.parametrize(
    ("disk", "recorded", "left", "missing"),
    [
        (whole(9, 10), [], [], []),
        (whole(9, 10, 100), [], whole(9), []),
        (whole(100), whole(9, 10), whole(9), []),
        (whole(9), whole(10, 100), [], []),
        ([*whole(1), "ck-best/c", "ck-best/w", *whole(2, 3)], [], whole(1), []),
        ([*whole(9, 10), "ck-100/c"], [], [], ["ck-100/w"]),
        (["ck-100/c"], [*whole(9, 10), "ck-100/w"], whole(9), []),
        (["ck-1/c", *whole(9, 10)], [], ["ck-1/c"], []),
        ([*whole(9, 100), "ck-10/c"], [], [], ["ck-10/w"]),
        (["ck-1/c", "ck-2/c", "ck-3/c"], [], [], ["ck-1/w", "ck-2/w", "ck-3/w"]),
        ([*whole(1, 2, parent="a/"), *whole(3, 4, 5, parent="b/")], [], whole(3, parent="b/"), []),
        (["ck-1/raw_completions/x.json", *whole(1, 2, 3)], [], whole(1), []),
        ([], ["ck-1/raw_completions/x.json", *whole(2, 3)], [], []),
    ],
)
def test_keep_last_retires_what_is_older_than_the_last_whole_folders(disk, recorded, left, missing):
    tree = tree_of(disk, recorded, artifacts=everything(**KEEPING))
    assert (leaving(tree), paths(tree.missing())) == (left, missing)
    assert sorted(file.path for file, _ in tree.disk.discarded) == sorted(set(left) & set(disk))
    assert not set(left) & set(tree.elsewhere)


def test_an_empty_older_folder_is_not_missing_but_an_empty_newer_one_is():
    tree = tree_of(whole(2, 3), folders=["ck-1", "ck-4"], artifacts=everything(**KEEPING))
    assert paths(tree.missing()) == ["ck-4/c", "ck-4/w"]


def test_an_older_folder_waits_for_all_that_makes_the_newer_ones_whole():
    artifacts = [{"name": "configs", "files": "**/c"}, {"name": "weights", "files": "**/w", **KEEPING}]
    (departure,) = tree_of(whole(1, 2, 3), artifacts=artifacts).departures
    assert (departure.paths, sorted(departure.after)) == (["ck-1/w"], whole(2, 3))


@pytest.mark.parametrize(
    ("disk", "scope", "left"),
    [
        (["a/1"], {}, ["a/2"]),
        (["a/3", "b/1"], {}, ["a/1", "a/2"]),
        ([], {}, []),
        (["a/notes.txt"], {}, []),
        (["a/deep/2"], {}, ["a/deep/1"]),
        (["a/1"], {"only": "a/1"}, []),
        (["a/1", "b/2"], {"only": "b/"}, ["b/1"]),
    ],
)
def test_mirror_acts_only_in_folders_that_have_files_of_the_artifact_here(disk, scope, left):
    artifacts = [{"name": "notes", "files": "**/*.txt"}, *everything(mirror=True)]
    recorded = ["a/1", "a/2", "a/old.txt", "a/deep/1", "a/x.log", "b/1"]
    ignore = [{"files": "**/*.log", "reason": "noise"}]
    assert leaving(tree_of(disk, recorded, ["a", "b"], scope, artifacts=artifacts, ignore=ignore)) == left
