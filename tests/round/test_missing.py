import pytest

from tests.round.rounds import paths, tree_of
from tests.support import everything
from uploader.manifest.globs import GlobSet

CELLS = everything(each=[{"dir": "c?", "has": ["config", "*.bin"], "count": 3}], expect=["top"])


@pytest.mark.parametrize(
    ("scope", "errors", "warnings"),
    [
        ({}, ["c2/*.bin", "c?", "top"], []),
        ({"partial": True}, [], []),
        ({"require": "all"}, ["c2/*.bin", "c?", "top"], []),
        ({"only": "c1/"}, [], []),
        ({"only": "c2/"}, [], ["c2/*.bin"]),
        ({"only": "c2/config"}, [], []),
        ({"artifact": "all"}, [], ["c2/*.bin"]),
    ],
)
def test_the_disk_and_the_records_are_judged_together_in_each_scope(scope, errors, warnings):
    missing = tree_of(["c1/config", "c2/config"], ["c1/w.bin"], scope=scope, artifacts=CELLS).missing()
    assert paths(problem for problem in missing if not problem.is_warning) == errors
    assert paths(problem for problem in missing if problem.is_warning) == warnings


def test_nothing_is_missing_from_a_closed_round_until_the_disk_adds_to_it():
    assert tree_of(["c1/config"], ["c1/config"], artifacts=CELLS).missing(is_closed=True) == []
    assert "top" in paths(tree_of(["c1/w.bin"], ["c1/config"], artifacts=CELLS).missing(is_closed=True))


@pytest.mark.parametrize(
    ("glob", "path"),
    [
        ("*/item_N.json", "cell/item_N.json"),
        ("**/item_N.json", "item_N.json"),
        ("*/*_N.json", "cell/item_N.json"),
        ("*/item_N.*", "cell/item_N.json"),
        ("cell_*/seed_N/*.json", "cell_a/seed_N/scores.json"),
        ("**/seed_N/", "seed_N/deep/scores.json"),
        ("cell/item_N.[jt]son", "cell/item_N.json"),
    ],
)
def test_the_work_for_a_range_of_expected_files_is_linear(monkeypatch, glob, path):
    def paths_tried(count):
        files = [path.replace("N", str(number)) for number in range(count) if number != 77]
        tree = tree_of(files, artifacts=everything(expect=[glob.replace("N", f"{{0..{count - 1}}}")]))
        tried, matches = [], GlobSet.matches
        with monkeypatch.context() as patch:
            patch.setattr(GlobSet, "matches", lambda self, path: tried.append(path) or matches(self, path))
            assert paths(tree.missing()) == [glob.replace("N", "77")]
        return len(tried)

    assert 0 < paths_tried(400) < 5 * paths_tried(100)


@pytest.mark.parametrize(("count", "is_missing"), [({"min": 30}, False), ({"min": 31}, True), (29, True)])
def test_a_count_holds_for_more_files_than_one_batch(monkeypatch, count, is_missing):
    monkeypatch.setattr("uploader.round.missing.MOST_ROWS_IN_A_PAGE", 4)
    tree = tree_of(
        [f"a{n}" for n in range(15)], [f"b{n}" for n in range(15)], artifacts=everything(count=count)
    )
    assert bool(tree.missing()) == is_missing
