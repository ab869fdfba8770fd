import pytest

from uploader.filetypes import has_binary_name
from uploader.manifest.rules import Rules

KEYS = {
    "artifacts": '[{name: all, files: "**"}, {name: big, files: "g/big/", overrides: figures}]',
    "ignore": '[{files: "**/*.tmp", reason: r}]',
    "in_git": '[{name: figures, files: g/, except: "**/*.npz"}]',
}


@pytest.mark.parametrize(
    ("path", "kind", "passed_over"),
    [
        ("g/a.png", "in_git", ""),
        ("g/a.tmp", "ignore", ""),
        ("g/a.npz", "artifact", ""),
        ("g/big/a.png", "artifact", "it overrides in_git `figures`"),
        (
            "g/completions.json",
            "artifact",
            "in_git `figures` matches it, but cannot take an `always_upload` file",
        ),
    ],
)
def test_in_git_comes_after_ignore_and_before_the_artifacts(load, path, kind, passed_over):
    ruling = Rules(load(**KEYS)).rule_on(path, has_binary_name)
    assert (ruling.rule.kind, ruling.passed_over) == (kind, passed_over)


def test_only_the_root_that_lies_in_raw_completions_must_upload_its_text(load):
    rules = Rules(load(root="{a: x, b: y}"), roots_in_raw_completions=["a"])
    assert list(map(rules.must_upload, ["a/x.json", "a/x.png", "b/x.json"])) == [True, False, False]
