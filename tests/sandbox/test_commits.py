import pytest

pytestmark = pytest.mark.hub

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{64 * 'a'}\nsize 12\n".encode()


@pytest.mark.parametrize("repo_type", ["dataset", "model"])
def test_files_come_back_under_their_exact_names(hub, api, commit, repo_type):
    names = ["a #1?.txt", "%20/[1].bin", "-x/+&=.json", "数据/é.txt", "数据/e\u0301.txt", "resolve/main/x.pt"]
    files = {name: name.encode() for name in names} | {"empty.pkl": b"", "README.md": b"# hello"}
    api.create_repo("lab/new", repo_type=repo_type)
    made = commit(files, repo="lab/new", repo_type=repo_type)

    assert hub.commits("lab/new", repo_type=repo_type)[-1] == (made.oid, "test", sorted(files), [])
    for name, content in files.items():
        with open(api.hf_hub_download("lab/new", name, repo_type=repo_type), "rb") as downloaded:
            assert downloaded.read() == content


def test_the_server_picks_lfs_by_pattern_content_and_size(hub, commit):
    large = {"a.pt": b"text", "nul.dat": b"\0", "noise.dat": bytes(range(128, 256)), "big": b"x" * 10_000_000}
    regular = {"empty.pt": b"", "cjk.txt": "字".encode() * 400, "almost": b"x" * 9_999_999}
    commit(large | regular)
    assert [path for path in large | regular if hub.is_lfs("lab/data", path)] == list(large)


def test_unchanged_files_make_no_commit(hub, commit):
    files = {"a.txt": b"a", "b.bin": b"b"}
    first = commit(files)
    assert commit(files).oid == first.oid
    assert len(hub.commits("lab/data")) == 2


def test_history_keeps_overwritten_and_deleted_files(hub, commit):
    first = commit({"a": b"1", "d/e/b": b"2", "d/c": b"3", "d.txt": b"4"}).oid
    commit({"a": b"5"}, delete=["d/"])
    assert hub.files("lab/data") == [".gitattributes", "a", "d.txt"]
    assert hub.commits("lab/data")[-1].deleted == ["d/c", "d/e/b"]
    assert [hub.read("lab/data", path, first) for path in ("a", "d/e/b")] == [b"1", b"2"]


def test_the_file_cap_counts_the_tree_after_the_commit(hub, commit, refused):
    hub.pad("lab/data", 999_998)
    commit({"a": b"1"})
    assert "would contain 1000002 files after this push, over the limit of 1000000" in refused(
        commit, {"b": b"", "c": b""}
    )
    commit({"a": b"2"})
    commit({"b": b"3"}, delete=["a"])
    assert hub.files("lab/data") == [".gitattributes", "b"]


def test_the_directory_cap_counts_subfolders(hub, commit, refused):
    hub.max_directory_entries = 2
    commit({"d/a": b"", "d/sub/b": b""})
    assert refused(commit, {"d/other/c": b""}).endswith("up to 2 files. Offending directories: /d/")
    commit({"d/sub/c": b"", "d/a": b"changed"})
    assert len(hub.commits("lab/data")) == 3


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"files": {"file/x": b"1"}}, "400 Invalid file change"),
        ({"files": {"folder": b"1"}}, "400 Invalid file change"),
        ({"files": {"n": b"1", "n/x": b"1"}}, "400 Invalid file change"),
        ({"delete": ["absent"]}, "404 A file with this name doesn't exist"),
        ({"delete": ["folder"]}, "404 A file with this name doesn't exist"),
        ({"delete": ["absent/"]}, "404 A folder with this name doesn't exist"),
        ({"files": {"n": b"1"}, "parent_commit": "0" * 40}, "412 A commit has happened since"),
        ({"files": {"ok": b"1", "late": b"x" * 600 + b"\0"}}, "binary files. Offending files: - late (ref"),
        ({"files": {"n": b"x" * 3000}}, "413"),
        ({"files": {"a.bin": b"1", "b.bin": b"2"}}, "413"),
        ({"files": {"ok": b"1", "unpulled": POINTER}}, "does not exist. Offending file: - unpulled"),
        ({"files": {"ok": b"1", "env": b"KEY=live-token"}}, "secrets. Offending files: - env (ref"),
    ],
)
def test_a_refused_commit_leaves_no_trace(hub, commit, refused, change, expected):
    hub.max_body, hub.max_lfs_files_per_commit, hub.live_secrets = 3000, 1, ["live-token"]
    hub.put("lab/data", {"file": b"", "folder/a": b""})
    assert expected in refused(commit, **change)
    assert hub.files("lab/data") == [".gitattributes", "file", "folder/a"]
    assert len(hub.commits("lab/data")) == len(list((hub.directory / "packs").iterdir())) == 2


def test_a_file_and_a_folder_can_trade_places_on_the_right_parent(hub, commit):
    parent = hub.put("lab/data", {"file": b"", "folder/a": b""})
    commit({"file/a": b"1", "folder": b"2"}, delete=["file", "folder/a"], parent_commit=parent)
    assert hub.files("lab/data") == [".gitattributes", "file/a", "folder"]


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (("lfsFile", {"path": "a", "oid": "0" * 64, "size": 1}), "pointed to a file that does not exist"),
        (("file", {"path": "a", "content": "x" * (10 * 2**20 + 1)}), "than 10 MiB. Offending files: - a "),
        (("file", {"path": "a/../b", "content": ""}), "Invalid path"),
        (("file", {"path": "a"}), "Malformed"),
        (("rename", {}), "Malformed"),
    ],
)
def test_operations_that_the_client_would_not_send(send_commit, operation, expected):
    reply = send_commit(operation)
    assert reply.status == 400
    assert expected in reply.headers["X-Error-Message"]


def test_gitattributes_gets_one_line_for_each_uncovered_lfs_file(hub, commit):
    before = hub.read("lab/data", ".gitattributes")
    commit({"a.pt": b"\0", "d/b [1].dat": b"\0"})
    commit({"d/b [1].dat": b"\0\0"})
    added = hub.read("lab/data", ".gitattributes").removeprefix(before)
    assert added == b"d/b[[:space:]]\\[1].dat filter=lfs diff=lfs merge=lfs -text\n"


def test_a_committed_pattern_covers_files_of_the_same_commit(hub, commit):
    attributes = b"d/** filter=lfs -text\ne/**/*.dat filter=lfs -text\n"
    commit({".gitattributes": attributes, "d/x/a": b"\0", "e/a.dat": b"\0", "e/x/y/a.dat": b"\0"})
    commit({"d/text": b"text"})
    assert hub.read("lab/data", ".gitattributes") == attributes
    assert hub.is_lfs("lab/data", "d/text")


def test_an_outgrown_gitattributes_breaks_the_repo(commit, send_commit, refused):
    nearly_full = ("file", {"path": ".gitattributes", "content": "#" * (10 * 2**20 - 10)})
    assert send_commit(nearly_full).status == 200
    assert "larger than 10 MiB. Offending files: - .gitattributes" in refused(commit, {"a.dat": b"\0"})


def test_gitignore_drops_files_unless_the_client_brings_its_own(hub, hf, api, commit):
    hub.put("lab/data", {".gitignore": b"*.log\n"})
    commit({"a.log": b"1", "a.txt": b"1"})
    operations = [hf.CommitOperationAdd("b.log", b"1")]
    api.preupload_lfs_files("lab/data", operations, repo_type="dataset", gitignore_content="# none\n")
    api.create_commit("lab/data", operations, commit_message="test", repo_type="dataset")
    assert hub.files("lab/data") == [".gitattributes", ".gitignore", "a.txt", "b.log"]
