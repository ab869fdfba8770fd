import pytest


@pytest.fixture
def artifact(load):
    def artifact(strip, prefix, **keys):
        rule = f'name: a, files: "**", strip: "{strip}"' + (f', prefix: "{prefix}"' if prefix else "")
        return load(artifacts=f"[{{{rule}}}]", **keys).artifacts[0]

    return artifact


@pytest.mark.parametrize(
    ("strip", "prefix", "path", "own_prefix", "below"),
    [
        ("m/{cell}/merged", "p/{cell}", "m/a/merged/sub/x", "p/a", "sub/x"),
        ("./{cell}/", "p/{cell}/", "a/x", "p/a", "x"),
        ("{c}_seed{s}", "{s}/{c}", "a_seed1_seed2/x", "2/a_seed1", "x"),
        ("{a}/{b}", "{a}", "one/two/x", "one", "x"),
        ("{a}/x_{a}", "{a}", "1/x_1/x", "1", "x"),
        ("l[1].{a}", "{a}", "l[1].b/x", "b", "x"),
        ("{a}/{b}", "{a}-{b}", "{b}/*\\1/x", "{b}-*\\1", "x"),
    ],
)
def test_a_prefix_takes_what_strip_captures(artifact, strip, prefix, path, own_prefix, below):
    loaded = artifact(strip, prefix)
    assert (loaded.prefix_of(path), loaded.misfit(path)) == (own_prefix, None)
    assert loaded.path_in_repo(path) == f"{own_prefix}/{below}"


@pytest.mark.parametrize(
    ("strip", "prefix", "path", "cause"),
    [
        ("m/{cell}/merged", "p/{cell}", "m/a/adapter/x", "does not lie below `m/{cell}/merged`"),
        ("m/{cell}", "p/{cell}", "m/file", "does not lie below"),
        ("m/{cell}", "p/{cell}", "mm/a/b", "does not lie below"),
        ("s{n}", "p/{n}", "s/x", "does not lie below"),
        ("{a}/x_{a}", "{a}", "1/x_2/x", "does not lie below"),
        ("s{n}", "p/{n}", "s../x", "the prefix `p/..`"),
        ("s{n}", "p/{n}", "s./x", "the prefix `p/.`"),
        ("s{n}", "p/.{n}", "sgit/x", "the prefix `p/.git`"),
        ("{n}", "r1/{n}", "_uploader/x", "the prefix `r1/_uploader`"),
        ("{n}", "other/{n}", "_conflicts/x", "the prefix `other/_conflicts`"),
        ("{n}", "{n}", "other/_uploader/x", "is uploader's"),
    ],
)
def test_a_file_that_the_captures_cannot_place_is_a_misfit(artifact, strip, prefix, path, cause):
    assert cause in artifact(strip, prefix).misfit(path)


def test_a_file_is_placed_by_its_own_folder_whichever_came_before(artifact):
    loaded = artifact("{cell}", "p/{cell}")
    paths = ["a/x", "a/y/z", "ab/x", "a", "a/x"]
    assert list(map(loaded.prefix_of, paths)) == ["p/a", "p/a", "p/ab", "p/{cell}", "p/a"]


@pytest.mark.parametrize("prefix", [None, "r1"])
def test_braces_are_plain_text_where_nothing_uses_them(artifact, prefix):
    loaded = artifact("{cell}", prefix)
    assert [loaded.path_in_repo(path) for path in ("{cell}/x", "a/x")] == ["r1/x", "r1/a/x"]


def test_beside_parameters_a_capture_need_not_be_used(artifact):
    loaded = artifact("{run}_s{seed}", None, params="{seed: .+}", round='"r{seed}"')
    paths = ["a_s.+/x", "a_s1/x"]
    assert [(loaded.path_in_repo(p), loaded.misfit(p)) for p in paths] == [
        ("r.+/x", None),
        ("r.+/a_s1/x", None),
    ]
