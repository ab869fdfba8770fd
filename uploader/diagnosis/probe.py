"""Proves that a chain takes a real write, text and LFS, and removes it again."""

import os
import uuid

from uploader.disk.sources import Upload
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import records_folder
from uploader.hub.client import Hub
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import CommitRequest
from uploader.hub.publishing import commit_as_it_is
from uploader.progress import Say
from uploader.remote.chains import ChainRepo, create

_NO_ROOM = (Kind.FILE_CAP, Kind.DIRECTORY_CAP, Kind.PUBLIC_STORAGE)


def probe(hub: Hub, round_name: str, members: list[ChainRepo], say: Say) -> Repo:
    """Goes along the chain as an upload would, and returns the repo that took the write."""
    stem = f"{records_folder(round_name)}/probe-{uuid.uuid4().hex}"
    # Random bytes, so that the Hub cannot have them already; `.bin` and the zeros make them go by LFS.
    contents = {f"{stem}.txt": b"uploader preflight\n", f"{stem}.bin": bytes(16) + os.urandom(1024)}
    uploads = [Upload(Blob.of(path, content), content) for path, content in contents.items()]
    refusal = HubFailure(Kind.TOKEN, "the token may write to no repo of the chain")
    for member in members:
        if refusal.kind is Kind.PUBLIC_STORAGE and not member.is_private:
            continue
        if not member.head:
            create(hub, member.repo, say, private=member.is_private)
        try:
            commit_as_it_is(
                hub.destination(member.repo), CommitRequest(member.repo, f"{round_name}: probe", uploads, [])
            )
        except HubFailure as failure:
            if failure.kind not in _NO_ROOM:
                raise
            refusal = failure
            say(f"the probe moves on: {failure}")
            continue
        commit_as_it_is(
            hub.destination(member.repo),
            CommitRequest(member.repo, f"{round_name}: remove the probe", [], list(contents)),
        )
        return member.repo
    raise refusal
