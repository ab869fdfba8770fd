"""Where restored files may land, whatever happens to the folder meanwhile."""

import os

import pytest

from tests.support import tree
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry
from uploader.reading.target import Refusal, TargetFolder


def entry(path, content=b"1"):
    blob = Blob.of(f"r/{path}", content)
    return Entry(path, blob.path, "all", 1, blob.size, blob.sha256, Repo("lab/data", "dataset"), "", (blob,))


def refusal(work, *arguments):
    with pytest.raises(Refusal) as refused:
        work(*arguments)
    return refused.value.problem.kind


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    return tmp_path / "outside"


@pytest.fixture
def to(tmp_path):
    (tmp_path / "to").mkdir()
    return TargetFolder(tmp_path / "to", overwrite=False)


@pytest.mark.parametrize("link", ["a", "a/b", ".uploader-partial"])
def test_a_link_that_appears_after_the_first_look_is_refused(to, outside, link):
    assert to.lacks(entry("a/b/x"))
    (to.folder / link).parent.mkdir(exist_ok=True)
    (to.folder / link).symlink_to(outside)
    assert refusal(to.write, entry("a/b/x"), b"1") == "link"
    assert list(outside.iterdir()) == []


def test_a_link_that_replaces_a_checked_folder_is_not_followed(to, outside):
    with to.batch() as batch:
        batch.write(entry("a/x"), b"1")
        (to.folder / "a").rename(to.folder / "was-a")
        (to.folder / "a").symlink_to(outside)
        batch.write(entry("a/y"), b"1")
    assert list(outside.iterdir()) == []
    assert refusal(to.write, entry("a/z"), b"1") == "link"


def test_a_link_that_stays_inside_is_followed(to):
    (to.folder / "latest").symlink_to("runs/7")
    to.write(entry("latest/deep/x"), b"1")
    assert (to.folder / "runs/7/deep/x").read_bytes() == b"1"
    assert not to.lacks(entry("latest/deep/x"))


def test_overwriting_replaces_a_link_and_not_its_target(to, outside):
    (outside / "x").write_bytes(b"theirs")
    (to.folder / "x").symlink_to(outside / "x")
    TargetFolder(to.folder, overwrite=True).write(entry("x"), b"1")
    assert (tree(outside), tree(to.folder)) == ({"x": b"theirs"}, {"x": b"1"})


def test_a_file_that_appears_meanwhile_is_kept(to):
    with to.batch() as batch:
        assert batch.lacks(entry("a/x"))
        (to.folder / "a").mkdir()
        (to.folder / "a/x").write_bytes(b"mine")
        assert refusal(batch.write, entry("a/x"), b"1") == "exists"
    assert tree(to.folder) == {"a/x": b"mine"}


def test_what_a_killed_run_left_is_cleared_and_never_written_through(to, outside):
    left = to.partial(entry("x"))
    left.unlink()
    left.symlink_to(outside / "x")
    to.write(entry("x"), b"1")
    to.tidy()
    assert (os.listdir(to.folder), os.listdir(outside)) == (["x"], [])


def test_a_copy_is_published_although_another_run_wrote_the_file_first(to):
    copy = to.partial(entry("x"))
    copy.write_bytes(b"1")
    to.write(entry("x"), b"1")
    to.publish(entry("x"), copy)
    assert tree(to.folder) == {"x": b"1"}


def test_another_run_may_tidy_up_between_two_files(to):
    with to.batch() as batch:
        batch.write(entry("x"), b"1")
        to.tidy()
        batch.write(entry("y"), b"1")
    assert tree(to.folder) == {"x": b"1", "y": b"1"}


def test_a_file_in_a_folders_place_is_named(to):
    (to.folder / "a").write_bytes(b"mine")
    with pytest.raises(NotADirectoryError, match=str(to.folder / "a")):
        to.lacks(entry("a/b/x"))


def test_no_descriptor_stays_open(to, outside):
    (to.folder / "away").symlink_to(outside)
    before = os.listdir("/dev/fd")
    with to.batch() as batch:
        for path in ("a/b/x", "c/x", "x"):
            batch.write(entry(path), b"1")
        assert refusal(batch.write, entry("away/x"), b"1") == "link"
    assert os.listdir("/dev/fd") == before


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_folder_in_a_files_place_is_named_whatever_the_flags(tmp_path, overwrite):
    to = TargetFolder(tmp_path, overwrite=overwrite)
    to.write(entry("x/y"), b"1")
    with pytest.raises(Refusal, match="is a folder"):
        to.lacks(entry("x"))
