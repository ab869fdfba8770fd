"""Takes down what a release has stored on a sandbox, and puts it onto another.

The fixtures hold each commit's files as they were. A replayed commit gets a new id, so whatever names the
old one is given the new one, and a record, which is named by its hash, is then renamed. Nothing else changes.
"""

import hashlib
import json
import os
import re
import shutil
from pathlib import Path

STORED = Path(__file__).parent / "0.1.0"
STORED_ROUNDS = Path(__file__).parent / "0.2.0"
# Stands for the sandbox that a fixture was written to.
ENDPOINT = "http://sandbox.invalid"


def isolate(scratch):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TELEGRAM_", "UPLOADER_")):
            del os.environ[name]
    os.environ.update(HF_TOKEN="a-test-token", HF_HUB_DISABLE_XET="1", HF_HUB_DISABLE_TELEMETRY="1")
    os.environ.update(HF_HOME=str(scratch / "hf"), XDG_CACHE_HOME=str(scratch / "cache"))


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def commits_of(hub):
    """In the order in which they were made."""
    types = {repo: kind for kind, repo in hub.repos()}
    histories = {repo: iter(hub.commits(repo, repo_type=kind)[1:]) for repo, kind in types.items()}
    for repo in [r.repo for r in hub.requests if (r.kind, r.status) == ("commit", 200)]:
        commit = next(histories[repo])
        added = {path: hub.read(repo, path, commit.oid, repo_type=types[repo]) for path in commit.added}
        yield {"repo": repo, "type": types[repo], "id": commit.oid, "added": added, "deleted": commit.deleted}


def _put(hub, commits):
    """Returns a function that brings a local file in line with the new Hub."""
    ids, renamed = {}, {}

    def with_new_ids(content):
        return re.sub(rb"\b[0-9a-f]{40}\b", lambda found: ids.get(found[0], found[0]), content)

    for commit in commits:
        files = {}
        for path, content in commit["added"].items():
            if "/_uploader/" in path:
                content = with_new_ids(content)
                renamed[path] = f"{path.rpartition('-')[0]}-{hashlib.sha256(content).hexdigest()[:20]}.json"
            files[renamed.get(path, path)] = content
        deleted = [renamed.get(path, path) for path in commit["deleted"]]
        hub.create_repo(commit["repo"], private=True, repo_type=commit["type"])
        new_id = hub.put(commit["repo"], files, deleted, repo_type=commit["type"])
        ids[commit["id"].encode()] = new_id.encode()
    return lambda content: with_new_ids(content).replace(ENDPOINT.encode(), hub.endpoint.encode())


def replay(hub, folder):
    """The round of 0.1.0. Returns the manifest's path. Its outputs and local files lie beside it."""
    commits = json.loads((STORED / "commits.json").read_text())
    for commit in commits:
        files = STORED / "commits" / commit["folder"]
        commit["added"] = {path: (files / path).read_bytes() for path in commit["added"]}
    adjusted = _put(hub, commits)
    shutil.copytree(STORED / "disk", folder)
    for file in (folder / "artifacts.resolved.json", folder / "census.json"):
        file.write_bytes(adjusted(file.read_bytes()))
    return folder / "artifacts.yaml"


def as_text(files):
    return {path: content.decode("latin-1") for path, content in files.items()}


def as_bytes(files):
    return {path: text.encode("latin-1") for path, text in files.items()}


def replay_round(hub, name):
    """One round of 0.2.0. Returns what that release said of it, with `files` and `resolved` as bytes."""
    stored = json.loads((STORED_ROUNDS / f"{name}.json").read_text())
    adjusted = _put(hub, [commit | {"added": as_bytes(commit["added"])} for commit in stored["commits"]])
    resolved = {name: adjusted(content) for name, content in as_bytes(stored["resolved"]).items()}
    return stored | {"files": as_bytes(stored["files"]), "resolved": resolved}
