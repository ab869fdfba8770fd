"""Commits for tests that use the client directly."""

import pytest

from uploader.disk.sources import Upload, WholeFile
from uploader.formats.blobs import Blob, Repo
from uploader.hub.destination import latest
from uploader.hub.failures import HubFailure
from uploader.hub.messages import CommitRequest
from uploader.hub.publishing import commit_as_it_is

DATA = Repo("lab/data", "dataset")


def in_memory(files):
    uploads = [Upload(Blob.of(path, content), content) for path, content in files.items()]
    return CommitRequest(DATA, "a test", uploads, [])


def from_disk(folder, name, content):
    (folder / name).write_bytes(content)
    upload = Upload(Blob.of(name, content), WholeFile(str(folder / name)), is_lfs=True)
    return CommitRequest(DATA, "a test", [upload], [])


def failure_of(call, *arguments, **options):
    with pytest.raises(HubFailure) as caught:
        call(*arguments, **options)
    return caught.value


def stage(client, request):
    return client.destination(request.repo).stage(request)


def publish(client, staged):
    return client.destination(staged.request.repo).publish(staged).revision


def commit(client, request):
    return commit_as_it_is(client.destination(request.repo), request).revision


def now(client, repo=DATA):
    return latest(client.destination(repo))
