import hashlib
import json
import random
import struct

import pytest

from uploader.sandbox import Reply

pytestmark = [pytest.mark.hub, pytest.mark.client]

UPLOAD = """
import sys
from pathlib import Path
from huggingface_hub import CommitOperationAdd, HfApi
for repo in sys.argv[2:]:
    operations = [CommitOperationAdd(file.name, file) for file in Path(sys.argv[1]).iterdir()]
    HfApi().create_commit(repo, operations, commit_message="xet", repo_type="dataset")
"""


def count(hub, kind):
    return sum(request.kind == kind for request in hub.requests)


@pytest.fixture
def upload_url(send):
    def upload_url(content):
        objects = [{"oid": hashlib.sha256(content).hexdigest(), "size": len(content)}]
        reply = send("POST", "/datasets/lab/data.git/info/lfs/objects/batch", {"objects": objects})
        return json.loads(reply.body)["objects"][0]["actions"]["upload"]["href"]

    return upload_url


def test_content_is_sent_once_to_each_repo(hub, commit):
    hub.create_repo("lab/other")
    commit({"a.bin": b"same"})
    commit({"b.bin": b"same"})
    assert count(hub, "lfs-put") == 1
    commit({"a.bin": b"same"}, repo="lab/other")
    assert count(hub, "lfs-put") == 2


def test_multipart(hub, commit):
    hub.multipart_from = 100
    content = random.Random(0).randbytes(1150)
    commit({"a.bin": content})
    assert hub.read("lab/data", "a.bin") == content
    assert count(hub, "lfs-put") == 12
    assert list((hub.directory / "parts").iterdir()) == []


def test_parts_have_the_size_that_was_set_and_are_joined_by_their_etags(hub, commit):
    def watch(request, proceed):
        if request.kind == "lfs-verify" and "/storage/" in request.path:
            right = request.body
            request.body = right.replace(hashlib.sha256(content[:10]).hexdigest().encode(), b"0" * 64)
            seen.append(proceed().status)
            request.body = right
        reply = proceed()
        if request.kind == "lfs-batch":
            seen.append(json.loads(reply.body)["transfer"])
        return reply

    seen, content = [], random.Random(0).randbytes(595)
    hub.intercept, hub.multipart_from, hub.part_size = watch, 100, 10
    commit({"small.bin": content[:100]})
    commit({"a.bin": content})
    assert seen == ["basic", "multipart", 400]
    assert [r.body_size for r in hub.requests if r.kind == "lfs-put"] == [100] + [10] * 59 + [5]
    assert hub.read("lab/data", "a.bin") == content


def test_a_file_above_the_size_limit_is_not_taken(hub, commit):
    hub.max_file_size = 3
    commit({"a.bin": b"123"})
    with pytest.raises(ValueError, match="Maximum individual file size"):
        commit({"b.bin": b"1234"})


def test_full_private_storage_stops_only_large_files_to_private_repos(hub, commit, refused):
    hub.private_storage_full = True
    commit({"a.bin": b"1"})
    hub.set_private("lab/data", True)
    assert refused(commit, {"b.bin": b"2"}) == "403 Private repository storage limit reached"
    commit({"a.txt": b"1"})


def test_a_put_needs_the_right_bytes_and_its_signature(hub, send, upload_url):
    url = upload_url(b"right")
    assert send("PUT", url, b"wrong").status == 400
    assert send("PUT", url.partition("?")[0], b"right").status == 403
    assert upload_url(b"right") != url
    assert send("PUT", url, iter([b"ri", b"ght"])).status == 200
    assert [file.read_bytes() for file in (hub.directory / "lfs").iterdir()] == [b"right"]


def test_full_public_storage_stops_only_large_files_to_public_repos(hub, commit, refused, send):
    hub.public_storage_full = True
    assert refused(commit, {"a.bin": b"1"}) == "403 You have exceeded your public storage space"
    assert send("GET", "/api/datasets/lab/data/xet-write-token/main").status == 403
    commit({"a.txt": b"1"})
    hub.set_private("lab/data", True)
    commit({"a.bin": b"1"})
    assert hub.files("lab/data") == [".gitattributes", "a.bin", "a.txt"]


@pytest.mark.parametrize(("xet", "transfer"), [(False, "basic"), (True, "xet")])
def test_xet_is_offered_only_when_it_is_on(hub, send, xet, transfer):
    hub.xet = xet
    asked = {"objects": [], "transfers": ["basic", "xet"]}
    reply = send("POST", "/datasets/lab/data.git/info/lfs/objects/batch", asked)
    assert json.loads(reply.body)["transfer"] == transfer


def test_xet_uploads_read_back_exactly(hub, send, run_with_xet, tmp_path):
    generator = random.Random(0)
    noise = generator.randbytes(700_001)
    # One file for each way that Xet stores a chunk, and one whose chunks repeat.
    files = {
        "noise.bin": noise,
        "text.bin": b"".join(b"line %d\n" % number for number in range(50_000)),
        "floats.bin": b"".join(struct.pack("<f", generator.gauss(0, 1)) for _ in range(90_000)) + b"odd",
        "repeats.bin": noise * 3,
        "tiny.bin": b"1",
    }
    (tmp_path / "out").mkdir()
    for name, content in files.items():
        (tmp_path / "out" / name).write_bytes(content)
    hub.xet = True
    hub.create_repo("lab/other")

    done = run_with_xet(UPLOAD, tmp_path / "out", "lab/data", "lab/other")

    assert done.returncode == 0, done.stderr
    assert count(hub, "lfs-put") == 0
    assert {request.repo for request in hub.requests if request.kind == "xet-shard"} == {
        "lab/data",
        "lab/other",
    }
    for repo in ("lab/data", "lab/other"):
        assert [name for name in files if hub.read(repo, name) != files[name]] == []
    location = send("HEAD", "/datasets/lab/data/resolve/main/repeats.bin").headers["Location"]
    part = send("GET", location, headers={"Range": "bytes=650000-1500000"})
    assert part.body == files["repeats.bin"][650_000:1_500_001]


def test_a_xet_upload_whose_xorb_was_lost_cannot_be_committed(hub, run_with_xet, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "a.bin").write_bytes(b"content")
    hub.xet = True
    accepted = Reply.json({"was_inserted": True})
    hub.intercept = lambda request, proceed: accepted if request.kind == "xet-xorb" else proceed()
    assert run_with_xet(UPLOAD, tmp_path / "out", "lab/data").returncode != 0
    assert {request.status for request in hub.requests if request.kind == "xet-shard"} == {400}
    assert hub.files("lab/data") == [".gitattributes"]


def test_where_xet_forgets_uploads_only_plain_lfs_helps(hub, run_with_xet, commit, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "a.bin").write_bytes(b"content")
    hub.xet = hub.xet_forgets_uploads = True
    assert (
        "pointed to a file that does not exist" in run_with_xet(UPLOAD, tmp_path / "out", "lab/data").stderr
    )
    commit({"a.bin": b"content"})
    assert hub.read("lab/data", "a.bin") == b"content"
