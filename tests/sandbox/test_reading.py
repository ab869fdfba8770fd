import hashlib
import subprocess
from functools import partial

import pytest

pytestmark = pytest.mark.hub

FILES = {"d/a": b"1", "d/s/b": b"2", "d/s/c.bin": b"3", "d.txt": b"4", "d0": b"5", "e/f": b"6"}


@pytest.fixture
def tree(api):
    return partial(api.list_repo_tree, "lab/data", repo_type="dataset")


@pytest.fixture
def paths_info(api):
    return partial(api.get_paths_info, "lab/data", repo_type="dataset")


@pytest.mark.parametrize("page_size", [1, 2, 1000])
def test_listings_are_the_same_at_any_page_size(hub, tree, page_size):
    hub.put("lab/data", FILES)
    hub.page_size = page_size
    assert [entry.path for entry in tree()] == [".gitattributes", "d", "d.txt", "d0", "e"]
    assert len(hub.requests) == -(-5 // page_size)
    assert [entry.path for entry in tree("d/s")] == ["d/s/b", "d/s/c.bin"]
    assert [entry.path for entry in tree("d", recursive=True)] == ["d/a", "d/s", "d/s/b", "d/s/c.bin"]
    assert len(list(tree(recursive=True))) == 10


def test_a_listing_keeps_to_the_commit_that_it_began_on(hub, tree):
    first = hub.put("lab/data", FILES)
    hub.page_size = 1
    listing = tree("d/s")
    next(listing)
    hub.put("lab/data", delete=["d/"])
    assert [entry.path for entry in listing] == ["d/s/c.bin"]
    assert len(list(tree("d/s", revision=first))) == 2


def test_what_is_missing_has_its_own_error(hub, hf, api, tree):
    hub.put("lab/data", FILES)
    for path in ("absent", "d.txt"):
        with pytest.raises(hf.errors.EntryNotFoundError):
            list(tree(path))
    with pytest.raises(hf.errors.EntryNotFoundError):
        api.hf_hub_download("lab/data", "d", repo_type="dataset")
    with pytest.raises(hf.errors.RevisionNotFoundError):
        list(tree(revision="0" * 40))
    with pytest.raises(hf.errors.RepositoryNotFoundError):
        api.repo_info("lab/data", repo_type="model")


def test_a_tree_id_follows_the_content_below_it(hub, paths_info):
    def changed():
        return [now.path for now, then in zip(paths_info(folders), before, strict=True) if now != then]

    folders = ["d", "d/s", "e"]
    hub.put("lab/data", FILES)
    before = paths_info(folders)
    hub.put("lab/data", {"d/s/b": b"other", "e/f": FILES["e/f"]})
    assert changed() == ["d", "d/s"]
    hub.put("lab/data", {"d/s/b": FILES["d/s/b"]})
    assert changed() == []
    hub.put("lab/data", {"e/renamed": FILES["e/f"]}, delete=["e/f"])
    assert changed() == ["e"]


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_paths_info_gives_hashes_and_last_commits(hub, paths_info, algorithm):
    first = hub.put("lab/data", FILES)
    second = hub.put("lab/data", {"d/a": b"new"})
    hub.blob_hash = algorithm
    regular, large, folder = paths_info(["d/a", "absent", "d/s/c.bin", "d"], expand=True)
    assert regular.blob_id == hashlib.new(algorithm, b"blob 3\0new").hexdigest()
    assert (large.size, large.lfs.sha256) == (1, hashlib.sha256(b"3").hexdigest())
    assert [entry.last_commit.oid for entry in (regular, large, folder)] == [second, first, second]
    assert paths_info(["d/a"], revision=first)[0].size == 1


def test_too_many_paths_are_refused(paths_info, refused, send):
    assert paths_info([str(number) for number in range(999)]) == []
    assert refused(paths_info, [str(number) for number in range(1000)]).startswith("413")
    url, as_json = "/api/datasets/lab/data/paths-info/main", {"Content-Type": "application/json"}
    assert [send("POST", url, {"paths": ["a"] * count}, as_json).status for count in (2000, 2001)] == [
        200,
        413,
    ]


def test_only_whole_repo_listings_fail_on_a_huge_repo(hub, api, tree, send):
    first = hub.put("lab/data", FILES)
    hub.put("lab/data", {"later": b""})
    assert len(api.repo_info("lab/data", repo_type="dataset").siblings) == 8
    hub.whole_repo_listing_fails = True
    for url in ("/api/datasets/lab/data", "/api/datasets/lab/data/tree/main?recursive=True"):
        reply = send("GET", url)
        assert (reply.status, reply.headers["Content-Type"]) == (504, "text/html")
    info = api.repo_info("LAB/Data", repo_type="dataset", revision=first, expand=["sha", "private"])
    assert (info.id, info.sha, info.private) == ("lab/data", first, False)
    assert len(list(tree("d", recursive=True))) == 4


@pytest.mark.parametrize(
    ("asked", "status", "expected"),
    [("2-4", 206, b"234"), ("8-", 206, b"89"), ("-3", 206, b"789"), ("8-99", 206, b"89"), ("10-", 416, None)],
)
def test_ranges_of_regular_and_lfs_files(hub, send, asked, status, expected):
    hub.put("lab/data", {"first": b"xx", "a.txt": b"0123456789", "a.bin": b"0123456789"})
    for path, redirect_status in [("a.txt", 307), ("a.bin", 302)]:
        redirect = send("GET", f"/datasets/lab/data/resolve/main/{path}")
        assert redirect.status == redirect_status
        reply = send("GET", redirect.headers["Location"], headers={"Range": f"bytes={asked}"})
        assert (reply.status, reply.body if reply.status == 206 else None) == (status, expected)


def test_a_large_file_is_streamed_from_an_old_commit(hub, api):
    content = bytes(range(256)) * 70_000
    first = hub.put("lab/data", {"a.bin": content})
    hub.put("lab/data", {"a.bin": b"later"})
    with open(api.hf_hub_download("lab/data", "a.bin", repo_type="dataset", revision=first), "rb") as file:
        assert file.read() == content


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_folder_ids_are_the_ones_that_git_computes(hub, tree, tmp_path, algorithm):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", tmp_path / "git", *arguments], text=True).strip()

    # Git sorts the folder `s` as "s/": after "s.txt", and before "s0".
    files = {"d/s/b": b"1", "d/s.txt": b"2", "d/s0": b"", "d/é": b"3", "d/Z": b"4", "d/s/t/c.bin": b"5"}
    hub.blob_hash = algorithm
    old = hub.put("lab/data", files)
    hub.put("lab/data", {"d/s/t/later": b"6"}, delete=["d/Z"])
    pointer = (
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{hashlib.sha256(b'5').hexdigest()}\nsize 1\n"
    )
    for path, content in (files | {"d/s/t/c.bin": pointer.encode()}).items():
        (tmp_path / "git" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "git" / path).write_bytes(content)
    git("init", "--quiet", f"--object-format={algorithm}")
    git("add", "--force", ".")

    ids = {
        entry.path: entry.tree_id
        for entry in tree(recursive=True, revision=old)
        if entry.path not in files and entry.path != ".gitattributes"
    }

    assert ids == {folder: git("write-tree", f"--prefix={folder}/") for folder in ("d", "d/s", "d/s/t")}


def test_other_servers_give_folders_no_id_or_that_of_their_first_file(hub, paths_info):
    hub.put("lab/data", {"d/a/first.bin": b"1", "d/b": b"2"})
    hub.folder_ids = "empty"
    assert [folder.tree_id for folder in paths_info(["d"])] == [""]
    hub.folder_ids = "first-file"
    hub.put("lab/data", {"d/b": b"changed"})
    assert [folder.tree_id for folder in paths_info(["d"])] == [hashlib.sha256(b"1").hexdigest()]


def test_only_a_public_regular_file_is_redirected_to_the_cache(hub, get):
    head = hub.put("lab/data", {"d/a b.txt": b"text"})
    assert get("d/a b.txt").content == b"text"
    hub.set_private("lab/data", True)
    assert get("d/a b.txt").content == b"text"
    assert [(request.kind, request.status, request.path) for request in hub.requests] == [
        ("resolve", 307, "/datasets/lab/data/resolve/main/d/a b.txt"),
        ("resolve", 200, f"/api/resolve-cache/datasets/lab/data/{head}/d/a b.txt"),
        ("resolve", 200, "/datasets/lab/data/resolve/main/d/a b.txt"),
    ]


def test_lfs_content_comes_from_a_cdn_whose_log_would_show_a_token(hub, get, send):
    hub.put("lab/data", {"a.bin": b"content"})
    bearer = {"Authorization": "Bearer secret"}
    response = get("a.bin", bearer)
    assert response.content == b"content"
    assert str(response.url).startswith(hub.cdn_endpoint)
    assert hub.cdn_endpoint != hub.endpoint
    assert ["RateLimit" in hop.headers for hop in (*response.history, response)] == [True, False]
    send("GET", str(response.url), headers=bearer)
    assert [(request.kind, request.at_cdn, request.token) for request in hub.requests] == [
        ("resolve", False, "secret"),
        ("resolve", True, None),
        ("resolve", True, "secret"),
    ]
    assert send("GET", str(response.url).replace(hub.cdn_endpoint, hub.endpoint)).status == 404
    assert send("GET", f"{hub.cdn_endpoint}/api/whoami-v2").status == 404


def test_the_cdn_ignores_a_range_beside_gzip_and_needs_a_bounded_one_for_a_huge_file(hub, get):
    def statuses():
        return [
            get("a.bin", {"Accept-Encoding": encoding, **wanted}).status_code for encoding, wanted in cases
        ]

    hub.put("lab/data", {"a.bin": b"0123456789"})
    bounded, open_ended = {"Range": "bytes=2-4"}, {"Range": "bytes=2-"}
    cases = [("identity", {}), ("identity", open_ended), ("identity", bounded), ("gzip, deflate", bounded)]
    hub.max_unbounded_download = 10
    assert statuses() == [200, 206, 206, 200]
    hub.max_unbounded_download = 9
    assert statuses() == [400, 400, 206, 400]


def test_a_deleted_object_leaves_its_pointer_and_a_403_until_it_is_sent_again(hub, get, paths_info, commit):
    hub.put("lab/data", {"a.bin": b"content", "a.txt": b"text"})
    hub.delete_object("lab/data", "a.bin")
    assert [entry.lfs.size for entry in paths_info(["a.bin"])] == [7]
    assert [get("a.bin").status_code for _ in range(2)] == [403, 403]
    with pytest.raises(KeyError, match="no longer has the content"):
        hub.read("lab/data", "a.bin")
    with pytest.raises(KeyError, match="no LFS file"):
        hub.delete_object("lab/data", "a.txt")
    commit({"a.bin": b"content"})
    assert get("a.bin").content == b"content"


def test_a_used_up_download_allowance_stops_downloads_only(hub, get, paths_info):
    hub.put("lab/data", {"a.bin": b"1", "a.txt": b"1"})
    hub.egress_used_up = True
    for response in (get("a.bin"), get("a.txt")):
        assert (response.status_code, response.headers["X-Error-Code"]) == (402, "EgressLimitReached")
    assert len(paths_info(["a.bin", "a.txt"])) == 2
