"""The real client, and `hf sync`, against the sandbox's buckets."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import huggingface_hub
import pytest

from tests.support import tensor, tree
from uploader.sandbox import Access

pytestmark = [
    pytest.mark.client,
    pytest.mark.skipif(not hasattr(huggingface_hub, "sync_bucket"), reason="this client has no buckets"),
]
FILES = {"logs/é b.txt": b"text", "logs/deep/empty": b"", "logs.json": b"{}", "w.bin": tensor(1, 300_000)}


@pytest.fixture
def run(client_environment):
    """In a process of its own, since Xet reads its settings once."""
    environment = os.environ | client_environment | {"HF_TOKEN": "writer", "HF_HUB_DISABLE_XET": "0"}

    def started(*command):
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=100)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return started


def script(run, text):
    return json.loads(run(sys.executable, "-c", f"import json, huggingface_hub as hf\n{text}"))


def in_bucket(hub):
    paths = hub.files("lab/b", repo_type="bucket")
    return {path: hub.read("lab/b", path, repo_type="bucket") for path in paths}


def test_hf_sync_goes_both_ways(hub, run, tmp_path):
    hub.create_repo("lab/b", private=True, repo_type="bucket")
    hub.page_size = 2
    for path, content in FILES.items():
        (tmp_path / "up" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "up" / path).write_bytes(content)
    hf = Path(sys.executable).with_name("hf")
    run(hf, "sync", tmp_path / "up", "hf://buckets/lab/b")
    run(hf, "sync", "hf://buckets/lab/b", tmp_path / "down")
    assert in_bucket(hub) == tree(tmp_path / "down") == FILES
    assert hub.stored_bytes("lab/b", repo_type="bucket") == sum(map(len, FILES.values()))
    # Client 1.x follows a HEAD with its token, since the CDN has the Hub's host name here.
    excused = {"HEAD"} if version("huggingface_hub").startswith("1.") else set()
    assert {request.method for request in hub.requests if request.at_cdn and request.token} <= excused


def test_the_client_creates_fills_lists_copies_reads_and_deletes(hub, run):
    hub.page_size = 1
    seen = script(
        run,
        """
hf.create_bucket("lab/b", private=True)
hf.create_bucket("lab/b", exist_ok=True)
paths = ["logs/a", "logs/d/b", "logs/d/c", "logs.json"]
hf.batch_bucket_files("lab/b", add=[(b"hello world", path) for path in paths])
[found] = hf.get_bucket_paths_info("lab/b", ["logs/a", "logs", "absent"])
copy = ("bucket", "lab/b", found.xet_hash, "copy")
hf.batch_bucket_files("lab/b", copy=[copy], delete=["logs/a", "absent"])
with hf.HfFileSystem().open("buckets/lab/b/copy") as file:
    file.seek(6)
    end = file.read(3).decode()
info = hf.bucket_info("lab/b")
print(json.dumps({
    "hash": found.xet_hash,
    "end": end,
    "info": [info.private, info.total_files, info.size],
    "by text": [each.path for each in hf.list_bucket_tree("lab/b", "logs", recursive=True)],
    "top": [each.path for each in hf.list_bucket_tree("lab/b", recursive=False)],
}))
""",
    )
    assert seen == {
        "hash": "f15edd43b7e85cfd25e2758ffe13b99fdd09dfa817e8d9f6548722a7a126db7f",
        "end": "wor",
        "info": [True, 4, 44],
        "by text": ["logs.json", "logs/d/b", "logs/d/c"],
        "top": ["copy", "logs.json", "logs"],
    }


def test_a_batch_fails_in_part_with_status_200_and_nothing_is_rolled_back(hub, run):
    hub.create_repo("lab/b", repo_type="bucket")
    hub.bucket_error = lambda operation, path: "Internal error" if path == "unlucky" else None
    script(
        run,
        """
import contextlib
from huggingface_hub.errors import HfHubHTTPError
for paths in (["good", "unlucky", "a//b"], ["unlucky"]):
    with contextlib.suppress(hf.errors.HfHubHTTPError):
        hf.batch_bucket_files("lab/b", add=[(b"1", path) for path in paths])
print(0)
""",
    )
    assert [request.status for request in hub.requests if request.kind == "bucket-batch"] == [200, 422]
    assert in_bucket(hub) == {"good": b"1"}


def test_a_bucket_is_public_unless_asked_otherwise_and_hidden_from_strangers_if_private(hub, run):
    hub.tokens = {"writer": Access("lab"), "stranger": Access("other")}
    seen = script(
        run,
        """
hf.create_bucket("open")
hf.create_bucket("lab/b", private=True)
try:
    hf.bucket_info("lab/b", token="stranger")
except hf.errors.HfHubHTTPError as error:
    print(json.dumps([hf.bucket_info("lab/open", token="stranger").private, error.response.status_code]))
""",
    )
    assert seen == [False, 404]
