"""A machine with a round on it, faults for the sandbox, and independent readers of what the Hub holds."""

import base64
import hashlib
import inspect
import json
import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import jsonschema
import yaml
from click.testing import CliRunner

import uploader

PROJECT = Path(__file__).parents[1]
RESOLVED_SCHEMA = json.loads((PROJECT / "schema/resolved.schema.json").read_text())
ONE_REPO = {"data": {"id": "lab/data"}}
OVERFLOWING = {"data": {"id": "lab/data", "overflow": ["lab/data-{n}"]}}
MODELS = {"models": {"id": "lab/models", "type": "model", "overflow": ["lab/models-{n}"]}}


def everything(**keys):
    return [{"name": "all", "files": ["**"], **keys}]


def texts(count, folder="a", salt=""):
    return {
        f"{folder}/{n:04d}.json": json.dumps({"n": n, "in": folder + salt}).encode() for n in range(count)
    }


def tensor(seed, size=3000):
    return bytes(8) + random.Random(seed).randbytes(size)


def fake_token():
    return "hf_" + "".join(
        random.Random(7).choices("abcdefghijkmnopqrstuvwxyzABCDEFGHJKLMNPQRSTUVWXYZ", k=34)
    )


def hosted(folder):
    """The address of a bare repository, as if it were on another machine."""
    return f"git.test:{folder}"


def outcome(command, *arguments, **options):
    try:
        return command(*arguments, **options)
    except uploader.UploaderError as error:
        return error.result


def named(result, kind):
    return sorted(problem.path for problem in result.problems if problem.kind == kind)


def tree(folder):
    """Without the root's identity."""
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(path): (folder / path).read_bytes() for path in files if ".uploader" not in path.parts}


class Pod:
    def __init__(self, folder, monkeypatch, files, manifest):
        self.folder, self.root, self.manifest = folder, folder / "out", folder / "artifacts.yaml"
        self.resolved_path, self.cache = folder / "artifacts.resolved.json", folder / "cache"
        self.said = []
        self._monkeypatch = monkeypatch
        self._keys = {
            "version": 1,
            "round": "r",
            "root": "out",
            "repos": OVERFLOWING,
            "artifacts": everything(),
        }
        folder.mkdir()
        self.declare(**manifest)
        self.write(files)

    def declare(self, **keys):
        self._keys |= keys
        self.manifest.write_text(yaml.safe_dump(json.loads(json.dumps(self._keys)), sort_keys=False))

    def write(self, files):
        for path, content in files.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_bytes(content)

    def forget(self):
        shutil.rmtree(self.cache, ignore_errors=True)
        self.resolved_path.unlink(missing_ok=True)

    def run(self, command, *arguments, expect=0, **options):
        self._monkeypatch.setenv("XDG_CACHE_HOME", str(self.cache))
        result = outcome(
            getattr(uploader, command), self.manifest, *arguments, say=self.said.append, **options
        )
        assert expect is None or result.exit_code == expect, [str(p) for p in result.problems[:5]] + self.said
        return result

    def apply(self, expect=0, **options):
        return self.run("apply", expect=expect, **{"retry_budget": 20, **options})

    def verify(self, expect=0, **options):
        return self.run("verify", expect=expect, **options)

    def plan(self, expect=0, **options):
        return self.run("plan", expect=expect, **options)

    def fetched(self, **options):
        self.run("fetch", self.folder / "fetched", **options)
        return tree(self.folder / "fetched")

    def start(self, *arguments, **popen):
        command = [
            sys.executable,
            "-m",
            "uploader",
            arguments[0],
            str(self.manifest),
            *map(str, arguments[1:]),
        ]
        environment = os.environ | {"XDG_CACHE_HOME": str(self.cache)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
        return subprocess.Popen(command, env=environment, text=True, **(pipes | popen))

    def cli(self, *arguments, stdin=None, **popen):
        process = self.start(*arguments, **popen)
        stdout, stderr = process.communicate(stdin, timeout=120)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def resolved(self):
        document = json.loads(self.resolved_path.read_text())
        sample = document | {"files": document["files"][:40] + document["files"][-40:]}
        jsonschema.validate(sample, RESOLVED_SCHEMA)
        return document

    def rows(self):
        return {row["path"]: row for row in self.resolved()["files"]}

    def statuses(self):
        return {path: row["status"] for path, row in self.rows().items()}

    def repos(self):
        return {path: row.get("repo") for path, row in self.rows().items()}


def stored_bytes(hub, row, revision):
    def read(path):
        return hub.read(row["repo"], path, revision, repo_type=row["repo_type"])

    if "parts" in row:
        return b"".join(read(part["path_in_repo"]) for part in row["parts"])
    if "pack" not in row:
        return read(row["path_in_repo"])
    line = json.loads(read(row["path_in_repo"])[row["pack"]["offset"] :][: row["pack"]["length"]])
    return line["data"].encode() if line["enc"] == "text" else base64.b64decode(line["data"])


def assert_true_record(hub, pod, files):
    """Each file is where its row says, at that commit and at the head."""
    rows = pod.rows()
    for path, content in files.items():
        row = rows[path]
        assert (row["status"], row["size"], row["sha256"]) == (
            "uploaded",
            len(content),
            hashlib.sha256(content).hexdigest(),
        )
        assert stored_bytes(hub, row, row.get("revision")) == stored_bytes(hub, row, None) == content


def data_files(hub, repo="lab/data", repo_type="dataset"):
    return sorted(
        p for p in hub.files(repo, repo_type=repo_type) if "/__uploader/v" not in p and p != ".gitattributes"
    )


def record_files(hub, repo="lab/data"):
    return [path for path in hub.files(repo) if "/__uploader/v" in path]


def assert_each_in_one_repo(hub):
    counts = Counter(path for kind, repo in hub.repos() for path in data_files(hub, repo, kind))
    assert set(counts.values()) == {1}


def leave_room(hub, room, repo="lab/data", repo_type="dataset"):
    hub.pad(repo, 1_000_000 - room - len(hub.files(repo, repo_type=repo_type)), repo_type=repo_type)


def requests(hub, kind, status=None, repo=None):
    return [
        r for r in hub.requests if r.kind == kind and status in (None, r.status) and repo in (None, r.repo)
    ]


def on(hub, kind, action, times=1, when=lambda request: True):
    """Let `action(request, proceed)` answer the first requests of a kind. Returns the list of those."""
    hits, earlier = [], hub.intercept or (lambda request, proceed: proceed())

    def intercept(request, proceed):
        if request.kind == kind and (times is None or len(hits) < times) and when(request):
            hits.append(request)
            return action(request, proceed)
        return earlier(request, proceed)

    hub.intercept = intercept
    return hits


def refuse(hub, kind, reply, times=1, when=lambda request: True):
    return on(hub, kind, lambda request, proceed: reply, times, when)


def before(hub, kind, effect, **options):
    """Make something happen while a request is under way."""

    def action(request, proceed):
        effect()
        return proceed()

    return on(hub, kind, action, **options)


def cli_runner():
    """Keeps stderr apart from stdout, as click does by itself from 8.2 on."""
    is_old = "mix_stderr" in inspect.signature(CliRunner).parameters
    return CliRunner(mix_stderr=False) if is_old else CliRunner()
