"""The real client lists and deletes LFS objects, and reads refs and history."""

import hashlib

import pytest

from tests.support import tensor

pytestmark = pytest.mark.client
DATASET = {"repo_type": "dataset"}


@pytest.mark.parametrize("rewrites", [False, True])
def test_objects_of_all_commits_are_listed_and_deleted_by_content(hub, api, rewrites):
    hub.page_size = 2
    for number in range(3):
        hub.put("lab/data", {"w.bin": tensor(number)})
    head = hub.put("lab/data", {"copy.bin": tensor(2)})
    listed = {each.file_oid: each for each in api.list_lfs_files("lab/data", **DATASET)}
    assert {sha256: each.size for sha256, each in listed.items()} == hub.objects("lab/data")
    info = vars(api.dataset_info("lab/data", expand=["usedStorage"]))
    # The clients spell it in two ways.
    assert info.get("used_storage", info.get("usedStorage")) == 3 * len(tensor(0))
    last = listed[hashlib.sha256(tensor(2)).hexdigest()]
    api.permanently_delete_lfs_files("lab/data", [last], rewrite_history=rewrites, **DATASET)
    assert last.file_oid not in hub.objects("lab/data")
    assert (hub.commits("lab/data")[-1].oid != head) == rewrites
    with pytest.raises(KeyError, match="no longer has the content"):
        hub.read("lab/data", "copy.bin")


def test_a_tag_keeps_its_commit_and_commits_can_be_aged(hub, api):
    first = hub.put("lab/data", {"a": b"1"})
    api.create_tag("lab/data", tag="paper", **DATASET)
    hub.age(30)
    hub.put("lab/data", {"a": b"2"})
    [tag] = api.list_repo_refs("lab/data", **DATASET).tags
    assert (tag.name, tag.target_commit, hub.read("lab/data", "a", "paper")) == ("paper", first, b"1")
    second, earlier, _ = api.list_repo_commits("lab/data", **DATASET)
    assert (earlier.commit_id, (second.created_at - earlier.created_at).days) == (first, 30)
