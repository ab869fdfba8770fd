import pytest

from uploader.errors import UploaderError
from uploader.manifest.scope import Scope
from uploader.paths import folder_of, with_ancestors

FILES = ["layers=[32,32]/a.json", "layers=3/a.json", "l[z-a]/b", "{a,b}", "a", "c0/x/y", "c01/y", "$/z"]
EXISTING = {*FILES, *with_ancestors(set(map(folder_of, FILES))), "empty"}


@pytest.fixture
def scope(load):
    manifest = load()
    return lambda *only, **keys: Scope.of(manifest, only, **keys).taking_literally(EXISTING.__contains__)


@pytest.mark.parametrize(
    ("only", "taken"),
    [
        ("layers=[32,32]/", ["layers=[32,32]/a.json"]),
        ("./layers=[32,32]", ["layers=[32,32]/a.json"]),
        ("layers=[32,32]/a.json", ["layers=[32,32]/a.json"]),
        ("layers=[34]/", ["layers=3/a.json"]),
        ("l[z-a]", ["l[z-a]/b"]),
        ("{a,b}", ["{a,b}"]),
        ("c0", ["c0/x/y"]),
        ("c0*/", ["c0/x/y", "c01/y"]),
        ("$", ["$/z"]),
    ],
)
def test_a_path_that_exists_is_taken_as_it_is(scope, only, taken):
    for chosen in (scope(only), scope(only).taking_literally(EXISTING.__contains__)):
        assert list(filter(chosen.has_path, FILES)) == taken
        assert chosen.unmatched(lambda: taken) == []


@pytest.mark.parametrize("only", ["m[z-a]", "../a", "/a", ".", ""])
def test_what_is_neither_a_path_nor_a_glob_is_wrong_usage(scope, only):
    with pytest.raises(UploaderError, match="not valid") as raised:
        scope(only)
    assert raised.value.exit_code == 2


@pytest.mark.parametrize(
    ("only", "advice", "followed"),
    [
        ("c0*", "needs a trailing slash.", "c0*/"),
        ("out/c0/", "Paths and globs are relative to the root.", "c0/"),
        ("out/c0", "Paths and globs are relative to the root.", "c0"),
        ("empty", "is empty or ignored. Name another.", "c0"),
    ],
)
def test_the_advice_for_no_match_works(scope, only, advice, followed):
    [problem] = scope(only).unmatched(lambda: FILES)
    assert problem.message.startswith(f"`{only}` matches no")
    assert problem.message.endswith(advice)
    assert scope(followed).unmatched(lambda: FILES) == []


def test_an_artifact_with_nothing_in_scope_is_one_problem(scope):
    [problem] = scope("c0", "a", artifact="all").unmatched(list)
    assert problem.message.startswith("`c0` with `a` with artifact `all` matches no")
