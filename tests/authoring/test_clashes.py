import pytest

from uploader.authoring.clashes import find_clashes


@pytest.fixture
def clashes(load):
    def clashes(*manifests):
        loaded = [load(file=f"{n}.yaml", allow_unset=True, **keys) for n, keys in enumerate(manifests)]
        return [(problem.kind, problem.position.file) for problem in find_clashes(loaded)]

    return clashes


def keys(round, params=None, rule='files: "**"'):
    return {"round": f'"{round}"', "params": params, "artifacts": f"[{{name: a, {rule}}}]"}


def cells(prefix):
    return f'files: "**", strip: "{{cell}}", prefix: "{prefix}"'


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        ("duplicate-round", keys("s{a}", "{a: 1}"), keys("s2")),
        ("duplicate-round", keys("s{a}", "{a: }"), keys("s{b}", "{b: }")),
        ("duplicate-round", keys("s{a}", "{a: }"), keys("s_{b}_x", "{b: }")),
        ("duplicate-round", keys("s{a}", "{a: [1, 2]}"), keys("s{b}", "{b: [2, 3]}")),
        ("shared-prefix", keys("a", rule=cells("p/{cell}")), keys("b", rule=cells("p/{cell}_x"))),
        ("shared-prefix", keys("a", rule=cells("p/{cell}")), keys("b", rule="files: x, prefix: p/b")),
        ("shared-prefix", keys("a{s}", "{s: }", 'files: x, prefix: "p{s}"'), keys("p1")),
    ],
)
def test_a_clash_is_reported_in_both(clashes, kind, first, second):
    assert clashes(first, second) == [(kind, "0.yaml"), (kind, "1.yaml")]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (keys("a{s}", "{s: }"), keys("b{s}", "{s: }")),
        (keys("s{a}", "{a: [1, 2]}"), keys("s3")),
        (keys("a", rule=cells("a/{cell}")), keys("b", rule=cells("b/{cell}"))),
        (keys("a", rule=cells("p/{cell}")), keys("b", rule="files: x, prefix: p/b/c")),
        (keys("a{s}", "{s: }", 'files: "s{s}/", prefix: p'), keys("b")),
    ],
)
def test_names_that_differ_do_not_clash(clashes, first, second):
    assert clashes(first, second) == []


@pytest.mark.parametrize("rule", ["files: x, prefix: p", 'files: "s{s}/", strip: "s{s}", prefix: p'])
def test_the_rounds_of_one_manifest_can_share_a_prefix(clashes, rule):
    assert clashes(keys("a{s}", "{s: }", rule)) == [("shared-prefix", "0.yaml")]
    assert clashes(keys("a{s}", "{s: }", rule.replace("prefix: p", 'prefix: "p/{s}"'))) == []


def test_a_capture_in_the_prefix_does_not_tell_the_rounds_of_one_manifest_apart(clashes):
    assert clashes(keys("a{s}", "{s: }", cells("p/{cell}"))) == [("shared-prefix", "0.yaml")]
    assert clashes(keys("a{s}", "{s: }", cells("p/{s}/{cell}"))) == []
