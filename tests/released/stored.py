"""Puts the round that 0.1.0 stored onto a sandbox and a disk.

The fixture holds each commit's files as they were. A replayed commit gets a new id, so whatever names the
old one is given the new one, and a record, which is named by its hash, is then renamed. Nothing else changes.
"""

import hashlib
import json
import re
import shutil
from pathlib import Path

STORED = Path(__file__).parent / "0.1.0"
# Stands for the sandbox that the fixture was written to.
ENDPOINT = "http://sandbox.invalid"


def replay(hub, folder):
    """Returns the manifest's path. The outputs, resolved manifest and census lie beside it."""
    ids, renamed = {}, {}

    def with_new_ids(content):
        return re.sub(rb"\b[0-9a-f]{40}\b", lambda found: ids.get(found[0], found[0]), content)

    for commit in json.loads((STORED / "commits.json").read_text()):
        files = {}
        for path in commit["added"]:
            content = (STORED / "commits" / commit["folder"] / path).read_bytes()
            if "/_uploader/" in path:
                content = with_new_ids(content)
                renamed[path] = f"r/_uploader/v1-{hashlib.sha256(content).hexdigest()[:20]}.json"
            files[renamed.get(path, path)] = content
        deleted = [renamed.get(path, path) for path in commit["deleted"]]
        hub.create_repo(commit["repo"], private=True, repo_type=commit["type"])
        new_id = hub.put(commit["repo"], files, deleted, repo_type=commit["type"])
        ids[commit["id"].encode()] = new_id.encode()

    shutil.copytree(STORED / "disk", folder)
    for file in (folder / "artifacts.resolved.json", folder / "census.json"):
        file.write_bytes(with_new_ids(file.read_bytes()).replace(ENDPOINT.encode(), hub.endpoint.encode()))
    return folder / "artifacts.yaml"
