import pytest

from uploader.sandbox.patterns import Gitignore, tracked_patterns, with_tracked


@pytest.mark.parametrize(
    ("rules", "ignored", "kept"),
    [
        ("*.log\n!keep.log", ["a.log", "d/.log"], ["d/keep.log", "a.logs"]),
        ("!keep.log\n*.log", ["keep.log"], ["keep"]),
        ("/a", ["a", "a/b"], ["d/a"]),
        ("logs/\n!logs/a", ["logs/a", "d/logs/e/a"], ["logs"]),
        ("d/*.txt", ["d/a.txt"], ["d/e/a.txt", "x/d/a.txt"]),
        ("d/**", ["d/a", "d/e/a"], ["d", "dd/a"]),
        ("**/d/**/a", ["d/a", "x/d/y/z/a"], ["xd/a", "d/xa"]),
        ("[a-c]?\n[!a-z]", ["b1", "7"], ["d1", "b", "b/x"]),
        ("# note\n\\#a\r\n[\n[z-a]", ["#a", "["], ["# note", "m"]),
    ],
)
def test_gitignore(rules, ignored, kept):
    assert list(filter(Gitignore(rules).ignores, ignored + kept)) == ignored


def test_a_later_line_can_untrack():
    tracked = tracked_patterns(b"d/** filter=lfs\n*.json -filter\n*.txt text\n")
    assert list(filter(tracked.matches, ["d/e/a", "d/a.json", "d/a.txt", "a.txt"])) == ["d/e/a", "d/a.txt"]


@pytest.mark.parametrize("path", ["d/a b", "d/[1]*?", "#a", "!a", "d\\a", "数据/\u3000"])
def test_the_hubs_line_covers_its_file_and_no_other(path):
    tracked = tracked_patterns(with_tracked(b"*.bin filter=lfs", [path]))
    assert list(filter(tracked.matches, [path, "d/1xy", "a.bin"])) == [path, "a.bin"]
