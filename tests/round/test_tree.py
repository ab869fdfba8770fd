import pytest

from tests.round.rounds import paths, tree_of
from tests.support import MODELS, everything
from tests.values import entry
from uploader.formats.blobs import Repo

FLAT = [{"name": name, "files": f"{name}/", "strip": name} for name in "ab"]
SCORES = entry("a/s.json", 1, "first", target="r/s.json")


def test_a_recorded_file_belongs_to_the_artifact_that_takes_it_today():
    artifacts = [{"name": "new", "files": "*.json", "count": 2}, {"name": "a", "files": "*.txt"}]
    arguments = {"disk": ["2.json"], "recorded": ["1.json", "1.txt", "1.log"], "artifacts": artifacts}
    tree = tree_of(**arguments)
    assert (tree.missing(), tree.undeclared) == ([], {"1.log"})
    assert set(tree_of(scope={"artifact": "new"}, **arguments).recorded) == {"1.json"}
    assert set(tree_of(scope={"artifact": "a"}, **arguments).recorded) == {"1.txt"}


@pytest.mark.parametrize(
    ("disk", "recorded", "keys", "colliding"),
    [
        (["b/s.json"], [SCORES], {"artifacts": FLAT}, ["a/s.json", "b/s.json"]),
        (["a/s.json"], [SCORES], {"artifacts": FLAT}, []),
        (["b/s.json/x"], [SCORES], {"artifacts": FLAT}, ["a/s.json", "b/s.json/x"]),
        (["eval/x"], ["eval"], {}, ["eval", "eval/x"]),
        (["eval"], ["eval/x"], {}, ["eval", "eval/x"]),
        ([], ["eval", "eval/x"], {}, ["eval", "eval/x"]),
        (["eval/x"], [entry("eval", 1, "e", prefix="elsewhere")], {}, ["eval", "eval/x"]),
        (["eval/x"], [entry("eval", 1, "e", form="packed")], {}, ["eval", "eval/x"]),
        (["eval/x"], ["eval"], {"artifacts": everything(**{"except": "eval"})}, []),
        (["evals/x"], ["eval"], {}, []),
    ],
)
def test_files_that_cannot_both_be_restored_are_both_named(disk, recorded, keys, colliding):
    assert paths(tree_of(disk, recorded, **keys).collisions(lambda path: "0" * 64)) == colliding


def test_equal_bytes_may_share_a_place_and_a_collision_out_of_scope_is_not_judged():
    assert tree_of(["b/s.json"], [SCORES], artifacts=FLAT).collisions(lambda path: SCORES.sha256) == []
    assert tree_of(["other"], ["eval", "eval/x"], scope={"only": "other"}).collisions() == []


def test_a_conflict_of_a_file_that_nothing_declares_is_a_warning():
    tied = [entry("run.log", 1, "one"), entry("run.log", 1, "two")]
    assert [race.exit_code for race in tree_of(recorded=tied).races()] == [6]
    tree = tree_of(recorded=tied, ignore=[{"files": "*.log", "reason": "noise"}])
    assert [race.exit_code for race in tree.races()] == [0]
    assert paths(tree.undeclared_warnings()) == ["run.log"]


@pytest.mark.parametrize(("second", "divided"), [("m/w.bin", ["m/"]), ("n/w.bin", [])])
def test_a_model_folder_in_two_repos_names_a_file_in_each(second, divided):
    first, overflow = Repo("lab/models", "model"), Repo("lab/models-2", "model")
    recorded = [entry("m/config.json", 1, "c", first), entry(second, 1, "w", overflow)]
    problems = list(tree_of(recorded=recorded, repos=MODELS).divided())
    assert paths(problems) == divided
    assert all(
        "m/config.json is in lab/models, and m/w.bin is in lab/models-2" in p.message for p in problems
    )


@pytest.mark.parametrize(
    ("disk", "recorded", "ways"),
    [
        (["b/s.json"], [SCORES], ["Rename", "`prefix`", "remove"]),
        (["a/s.json/x"], [SCORES], ["Rename", "remove"]),
        ([], [SCORES, "a/s.json/x"], ["remove"]),
    ],
)
def test_a_collision_offers_only_the_ways_that_settle_it(disk, recorded, ways):
    problem, _ = tree_of(disk, recorded, artifacts=FLAT).collisions(lambda path: "0" * 64)
    assert [way for way in ("Rename", "`prefix`", "remove") if way in problem.message] == ways
