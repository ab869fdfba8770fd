import pytest

from tests.hub.support import DATA
from tests.support import requests, tensor
from uploader.formats.blobs import Blob
from uploader.hub.client import Hub
from uploader.hub.counting import FileCounter
from uploader.hub.destination import View
from uploader.hub.lookup import Lookup
from uploader.hub.messages import Folder
from uploader.hub.tree_ids import git_tree_id
from uploader.index.cache import Cache

FILES = {f"r/a/{n:03d}": b"1" for n in range(600)} | {"r/0.bin": tensor(1), "r/a.txt": b"1"}
HUBS = [("git", "sha1"), ("git", "sha256"), ("empty", "sha1"), ("first-file", "sha1")]


def test_a_tree_id_is_the_one_that_git_gives():
    empty_tree = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
    entries = [Folder("r/a", empty_tree), Blob.of("r/a.txt", b"1"), Blob.of("r/\u00e9", b"")]
    assert git_tree_id([]) == empty_tree
    assert git_tree_id(entries) == "0a6ac7e1e9e05b03876609dab482c78d4d015344"
    assert git_tree_id([Folder("r/a", "")]) is None


@pytest.mark.hub
@pytest.mark.parametrize(("folder_ids", "blob_hash"), HUBS)
def test_memory_stands_in_for_a_look_only_under_a_real_tree_id(hub, connect, tmp_path, folder_ids, blob_hash):
    hub.folder_ids, hub.blob_hash = folder_ids, blob_hash
    connection, cache, tallies = connect().connection, Cache(tmp_path / "cache", print), []

    def run_after(change):
        """Whether r/a/599 is as it was sent, the repo's count, and whether r/a was looked into."""
        revision, client = hub.put("lab/data", change), Hub(connection, "hub")
        hub.requests.clear()
        lookup = Lookup(View(client.repo(DATA), DATA, revision), cache)
        lookup.look(FILES)
        has_looked = len(requests(hub, "paths-info")) > 2
        counter = FileCounter(client.repo(DATA), View(client.repo(DATA), DATA, revision), tallies[-1:])
        counter.run()
        tallies.append(counter.tally)
        assert counter.tally.is_exact
        return lookup.file("r/a/599").describes(b"1"), counter.tally.total, has_looked

    assert run_after(FILES) == (True, 603, True)
    assert run_after({"elsewhere": b"1"}) == (True, 604, folder_ids != "git")
    has_counted = any(request.query["recursive"] == ["True"] for request in requests(hub, "tree"))
    assert has_counted == (folder_ids != "git")
    assert run_after({"r/a/599": b"2", "r/a/600": b"2"}) == (False, 605, True)
    cache.close()
