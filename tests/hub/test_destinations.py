"""Every kind of destination behaves alike. A new kind gets a line in the fixture."""

import pytest

from tests.hub.support import DATA, failure_of, from_disk, in_memory
from tests.memory import MemoryDestination
from tests.support import tensor
from uploader.formats.blobs import Blob, Repo
from uploader.hub.destination import latest
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import Folder
from uploader.hub.publishing import absent_from, commit, commit_as_it_is

ON_THE_HUB = [pytest.mark.hub, pytest.mark.client]
NEW = Repo("lab/new", "dataset")
FILES = {"r/a.txt": b"text", "r/d/é b.txt": b"", "r/d/w.bin": tensor(1), "r2/a.txt": b"other"}


@pytest.fixture(
    params=[*(pytest.param(kind, marks=ON_THE_HUB) for kind in ("repo", "bucket")), "memory", "no history"]
)
def open_destination(request, monkeypatch):
    monkeypatch.setattr("uploader.hub.retry.FIRST_WAIT_SECONDS", 0.002)
    if request.param == "repo":
        request.getfixturevalue("hub")
        return request.getfixturevalue("connect")().destination
    if request.param == "bucket":
        request.getfixturevalue("xet")
        hub = request.getfixturevalue("connect")()
        return lambda repo: hub.destination(repo._replace(type="bucket"))
    return lambda repo: MemoryDestination(repo, has_history=request.param == "memory")


@pytest.fixture
def destination(open_destination):
    opened = open_destination(DATA)
    opened.create(private=True)
    return opened


def test_it_is_missing_until_it_is_created_and_then_as_private_as_was_asked(open_destination):
    destination = open_destination(NEW)
    assert destination.look() is None
    view, is_new = destination.create(private=True)
    assert (is_new, view.private, view.name, view.commit) == (True, True, NEW.id, destination.look().commit)
    again, is_new = destination.create(private=False)
    assert (is_new, again.private, again.commit) == (False, True, view.commit)


def test_what_is_published_is_found_listed_and_read(destination, tmp_path):
    request = in_memory(FILES)
    view = commit_as_it_is(destination, request)
    found = view.stat([*FILES, "r/d", "r/absent", "absent/x"])
    assert found.keys() - {"r/d"} == FILES.keys()
    assert isinstance(found.get("r/d"), Folder) == destination.traits.has_folders
    for absent in (["r/x"], [f"r/{number}" for number in range(30)]):
        assert view.folders_among(["r/d", "r2", "r/a.txt", *absent]) == {"r/d", "r2"}
    for upload in destination.with_hashes(request.uploads):
        listed = found[upload.blob.path]
        assert listed.same_bytes(upload.blob, destination.traits.hashes) is True
        assert view.read_checked(listed) == upload.source
        assert not view.describes(listed, upload.source + b"!")
    assert absent_from(view, found, in_memory({"r/a.txt": b"tExt", "r/d": b""}).uploads) == ["r/a.txt", "r/d"]
    assert {entry.path for entry in view.list("r")} == {"r/a.txt", "r/d"}
    files = {entry.path for entry in view.list("r", recursive=True) if isinstance(entry, Blob)}
    assert (files, list(view.list("absent"))) == (FILES.keys() - {"r2/a.txt"}, [])
    assert view.read("r/d/w.bin", (3, 100)) == tensor(1)[3:103]
    assert failure_of(view.read, "r/absent").kind is Kind.NO_ENTRY
    assert view.lost(found[path] for path in FILES) == set()
    (tmp_path / "w").write_bytes(tensor(1)[:10])
    destination.download(view, found["r/d/w.bin"], str(tmp_path / "w"))
    assert (tmp_path / "w").read_bytes() == tensor(1)


def test_staging_changes_nothing_and_checks_each_file_by_its_hash(destination, tmp_path):
    before, request = list(destination.look().list("")), from_disk(tmp_path, "w.bin", tensor(3))
    destination.stage(in_memory(FILES)).drop()
    (tmp_path / "w.bin").write_bytes(tensor(2))
    failure = failure_of(destination.stage, request)
    assert (failure.kind, list(failure.local_errors)) == (Kind.LOCAL_FILES, [str(tmp_path / "w.bin")])
    assert list(destination.look().list("")) == before


def test_a_commit_that_follows_a_view_is_refused_once_another_has_replaced_its_file(destination):
    first = commit_as_it_is(destination, in_memory(FILES))
    request = first.followed_by("a test", [], [*first.stat(["r/a.txt"]).values()])
    commit_as_it_is(destination, in_memory({"r/a.txt": b"later"}))
    staged = destination.stage(request)
    assert failure_of(destination.publish, staged).kind is Kind.CONTENDED
    assert latest(destination).read("r/a.txt") == b"later"


def test_only_with_history_does_a_view_stay_as_it_was(destination):
    first = commit_as_it_is(destination, in_memory(FILES))
    second = commit_as_it_is(
        destination,
        first.followed_by("a test", in_memory({"new": b"1"}).uploads, [*first.stat(["r/a.txt"]).values()]),
    )
    assert second.stat(["r/a.txt", "new"]).keys() == {"new"}
    assert bool(first.stat(["r/a.txt"])) == destination.traits.has_history
    assert destination.added_by(second, ["r2/a.txt", "new"]) == {
        "r2/a.txt": first.commit,
        "new": second.commit,
    }


@pytest.mark.parametrize(("has_landed", "tries"), [(True, 1), (False, 2)])
def test_a_commit_with_no_answer_is_made_again_only_if_it_has_not_landed(
    destination, monkeypatch, has_landed, tries
):
    publish, calls = destination.publish, []

    def unanswered_once(staged):
        calls.append(staged)
        view = publish(staged) if has_landed or len(calls) > 1 else None
        if len(calls) == 1:
            raise HubFailure(Kind.TRANSIENT, "the line went dead")
        return view

    monkeypatch.setattr(destination, "publish", unanswered_once)
    view = commit(destination, lambda: in_memory(FILES), destination.new_budget())
    assert (len(calls), view.commit, view.read("r/a.txt")) == (tries, destination.look().commit, b"text")
