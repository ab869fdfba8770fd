"""The experiments of `doctor --live` on a bucket."""

import os
import time
from collections.abc import Mapping, Sequence
from functools import cached_property

from uploader.diagnosis.experiments import Experiment, require
from uploader.disk.sources import Upload
from uploader.formats.blobs import XET, Blob, Repo
from uploader.hub.client import Hub
from uploader.hub.destination import View
from uploader.hub.messages import CommitRequest
from uploader.hub.publishing import commit_as_it_is

_HOUR_SECONDS = 3600
_UNKNOWN_HASH = XET + "1" * 64


class BucketBench:
    """A bucket with a few files, which the experiments share."""

    def __init__(self, hub: Hub, bucket: Repo) -> None:
        self.hub, self.bucket = hub, hub.bucket(bucket)
        self.files = {"d/a.bin": os.urandom(3000), "d/sub/b.txt": b"text\n", "d.json": b"{}", "dd/empty": b""}

    @cached_property
    def view(self) -> View:
        return self.write(self.files)

    def write(self, files: Mapping[str, bytes], deletes: Sequence[str] = ()) -> View:
        uploads = [Upload(Blob.of(path, content), content) for path, content in files.items()]
        return commit_as_it_is(
            self.bucket, CommitRequest(self.bucket.repo, "uploader doctor", uploads, [*deletes])
        )

    def batch(self, adds: list[Blob], deletes: list[str]) -> dict[str, str]:
        failed = self.hub.connection.call(
            "trying a batch", "bucket_batch", self.bucket.repo, adds, deletes, None, None
        )
        return dict(failed)


def _hashes(bench: BucketBench) -> None:
    found = bench.view.stat(list(bench.files))
    for path, content in bench.files.items():
        listed = found.get(path)
        require(
            isinstance(listed, Blob) and listed.size == len(content), f"{path} was not found with its size"
        )
        require(
            isinstance(listed, Blob) and bench.view.describes(listed, content), f"{path} has another hash"
        )


def _ranges(bench: BucketBench) -> None:
    require(bench.view.read("d/a.bin", (100, 50)) == bench.files["d/a.bin"][100:150], "other bytes came")


def _prefixes(bench: BucketBench) -> None:
    below = sorted(each.path for each in bench.view.list("d", recursive=True))
    require(below == ["d/a.bin", "d/sub/b.txt"], f"it listed {', '.join(below) or 'nothing'}")
    require(not list(bench.view.list("absent")), "it listed files below a folder that is not there")
    top = sorted(each.path for each in bench.view.list(""))
    require(top == ["d", "d.json", "dd"], f"it listed {', '.join(top) or 'nothing'} at the top")


def _at_once(bench: BucketBench) -> None:
    bench.write({"new/file": b"1"})
    times = list(bench.bucket.dated("new").values())
    require(times, "a new file was not listed")
    require(abs(time.time() - (times[0] or 0)) < _HOUR_SECONDS, "its date is not within an hour of now")
    bench.write({}, deletes=["new/file"])
    require(not bench.bucket.dated("new"), "a deleted file was still listed")


def _failures(bench: BucketBench) -> None:
    known = bench.view.stat(["d.json"])["d.json"]
    assert isinstance(known, Blob)
    failed = bench.batch([known._replace(path="copy"), Blob("unknown", 1, "", _UNKNOWN_HASH)], [])
    require(failed.keys() == {"unknown"}, f"it named {', '.join(failed) or 'no path'}")
    require(not bench.batch([], ["absent"]), "the deletion of an absent file failed")


BUCKET_EXPERIMENTS: tuple[Experiment[BucketBench], ...] = (
    Experiment(
        "bucket-hashes",
        "A bucket lists a file with its size, and the Xet hash that hf_xet computes",
        "No file in a bucket can be verified: set `scratch: false`",
        _hashes,
    ),
    Experiment(
        "bucket-ranges",
        "A range of a file in a bucket can be read by plain HTTP",
        "Files cannot be restored from a bucket: set `scratch: false`",
        _ranges,
        is_needed=True,
    ),
    Experiment(
        "bucket-prefixes",
        "A prefix that ends in a slash lists just that folder",
        "Records in a bucket may be missed: set `scratch: false`",
        _prefixes,
        is_needed=True,
    ),
    Experiment(
        "bucket-at-once",
        "A listing shows a write at once, with its date",
        "Two writers of one path in a bucket may both pass",
        _at_once,
    ),
    Experiment(
        "bucket-failures",
        "A batch names the path of an unknown hash, and may delete what is absent",
        "One bad file may hold back others",
        _failures,
    ),
)
