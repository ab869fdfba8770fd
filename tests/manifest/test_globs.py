import itertools
from fnmatch import fnmatchcase
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uploader.authoring.glob_logic import GlobLogic
from uploader.manifest import globs as compiler
from uploader.manifest.globs import GlobError, GlobSet, escape, expand_braces, literal

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)

NAMES = ["a", "b", "ab", "aab", ".a"]
PATHS = ["/".join(names) for depth in (1, 2, 3) for names in itertools.product(NAMES, repeat=depth)]
ATOMS = ["a", "b", "*", "*", "?", "[ab]", "[!a]", "[.-a]", "{a,ab}", "{*,b/a}"]

segments = st.just("**") | st.lists(st.sampled_from(ATOMS), min_size=1, max_size=4).map("".join)
globs = st.builds(
    lambda parts, end: "/".join(parts) + end,
    st.lists(segments, min_size=1, max_size=4),
    st.sampled_from(["", "", "/"]),
).filter(lambda glob: glob.count("{") < 4)
glob_lists = st.lists(globs, min_size=1, max_size=3)


def naive(parts, names):
    if parts == ["**"]:
        return bool(names)
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        return naive(parts[1:], names) or naive(parts, names[1:])
    return fnmatchcase(names[0], parts[0]) and naive(parts[1:], names[1:])


@pytest.mark.parametrize("atomic_groups", {False, compiler.HAS_ATOMIC_GROUPS})
@seeded
@given(glob_lists)
def test_agrees_with_a_naive_matcher(atomic_groups, patterns):
    expansions = [e + "**" if e.endswith("/") else e for glob in patterns for e in expand_braces(glob)]
    expected = [p for p in PATHS if any(naive(e.split("/"), p.split("/")) for e in expansions)]
    with mock.patch.object(compiler, "HAS_ATOMIC_GROUPS", atomic_groups):
        assert list(filter(GlobSet(patterns).matches, PATHS)) == expected


@seeded
@given(glob_lists)
def test_what_is_said_of_a_folder_holds_for_all_below_it(patterns):
    globset = GlobSet(patterns)
    for folder in ["", *PATHS[:30]]:
        below = [globset.matches(path) for path in PATHS if not folder or path.startswith(folder + "/")]
        assert all(below) or not globset.covers(folder)
        assert globset.may_match_below(folder) or not any(below)


@seeded
@given(glob_lists, glob_lists)
def test_what_is_proved_of_two_sets_holds_for_their_paths(first, second):
    first, second = GlobSet(first), GlobSet(second)
    also_in_first = [first.matches(path) for path in PATHS if second.matches(path)]
    assert all(also_in_first) or not GlobLogic().includes(first, second)
    assert not (any(also_in_first) and GlobLogic().disjoint(first, second))
    assert GlobLogic().includes(first, first)


@seeded
@given(st.lists(st.text("a.,!-*?[]{}$\\\n é1", min_size=1).filter(lambda n: n.strip(".")), min_size=1))
def test_an_escaped_path_names_just_that_path(names):
    path = "/".join(names)
    assert literal(escape(path)) == path
    assert not escape(path).startswith("!")
    assert GlobSet([f"**/{escape(path)}"]).matches(f"x\ny/{path}")
    assert not GlobSet([f"**/{escape(path)}"]).matches(path + "\n")


@pytest.mark.parametrize(
    ("glob", "path", "expected"),
    [
        ("d/*.json", "d/s/b.json", False),
        ("*.json", ".json", True),
        ("*.JSON", "a.json", False),
        ("dir/**", "dir", False),
        ("dir/", "dir", False),
        ("dir/", "dir/.a/b\nc", True),
        ("./a//b", "a/b", True),
        ("!a", "!a", True),
        ("-*", "-a\\b", True),
        ("a[!x]b", "a/b", False),
        ("a[+-9]b", "a/b", False),
        ("[]a]", "]", True),
        ("[!]", "[!]", True),
        ("[a-]", "-", True),
        ("a[1", "a[1", True),
        ("a{b", "a{b", True),
        ("**.json", "d/a.json", False),
        ("s{08..10}", "s09", True),
        ("${a,b}", "$b", True),
    ],
)
def test_matches(glob, path, expected):
    assert GlobSet([glob]).matches(path) is expected


def test_an_empty_set_matches_nothing():
    empty = GlobSet()
    assert not any([empty, empty.matches("a"), empty.covers(""), empty.may_match_below("a")])


def test_folders_are_covered_and_pruned():
    globset = GlobSet(["logs/**", "run/**/checkpoint-*/", "a/*/c.json", "x/y/z"])
    assert all(map(globset.covers, ["logs", "logs/a", "run/checkpoint-1", "run/a/checkpoint-1/b"]))
    assert not any(map(globset.covers, ["", "run", "a/b", "logs2"]))
    assert all(map(globset.may_match_below, ["", "run", "run/a/b", "a/b", "x/y"]))
    assert not any(map(globset.may_match_below, ["b", "a/b/c.json", "x/y/z"]))


@pytest.mark.parametrize("glob", ["*.json", "a/", "{a,b}", "a[12]", "a/**/b"])
def test_a_wildcard_is_not_literal(glob):
    assert literal(glob) is None


@pytest.mark.parametrize(
    ("glob", "cause"),
    [
        ("", "names no file"),
        (".", "names no file"),
        ("/abs/*", "relative to the root"),
        ("{a,..}/b", "climbs out"),
        ("logs\\run.log", "between folders"),
        ("a\\", "between folders"),
        ("[z-a]", "backwards"),
        ("[[:digit:]]", "named classes"),
        ("{0..99999999999}", "braces spell over"),
        ("{a,b}" * 40, "braces spell over"),
        pytest.param("x" * 5000 + "{0..9999}", "characters", id="long-expansions"),
        pytest.param("{" * 500, "pairs of braces", id="deep"),
        pytest.param("x" * 10_001, "characters", id="long"),
    ],
)
def test_a_bad_glob_is_refused_with_its_cause(glob, cause):
    with pytest.raises(GlobError, match=cause):
        GlobSet([glob])


def test_many_stars_do_not_backtrack_for_ever():
    assert not GlobSet(["*a" * 40 + "*b"]).matches("a" * 250)
    assert not GlobSet(["**/*a*a/" * 30 + "b"]).matches("aaaa/" * 200 + "c")
