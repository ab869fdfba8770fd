"""Wrote the folder 0.2.0/ beside it. It runs on commit 09c0a39, which is release 0.2.0, and on no later one:

    git worktree add ../released 09c0a39
    PYTHONPATH=../released python tests/released/generate_0_2_0.py

Each function below makes one round. Its file has the commits, and what 0.2.0 then gave a machine that had
only the manifest. Run it to pin more of that release, never to make a test pass.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from stored import ENDPOINT, STORED_ROUNDS, as_text, commits_of, isolate, write

import uploader
from uploader.formats.record import VERSION
from uploader.sandbox import Sandbox

MANIFEST = {
    "version": 1,
    "params": {"seed": 7},
    "round": "r{seed}",
    "root": "out",
    "repos": {"data": {"id": "lab/data"}, "models": {"id": "lab/models", "type": "model"}},
    "artifacts": [
        {
            "name": "checkpoints",
            "files": "checkpoint-*/**",
            "repo": "models",
            "count": {"min": 0},
            "each": {"dir": "checkpoint-*", "has": ["weights.bin", "state.json"]},
            "keep_last": {"dir": "checkpoint-*", "count": 2},
        },
        {"name": "log", "files": "train.log", "repo": "data", "live": True, "count": {"min": 0}},
        {"name": "small", "files": "small/**", "repo": "data", "pack": True, "count": {"min": 0}},
        {"name": "results", "files": "results/**", "repo": "data"},
    ],
    "discard": [{"files": "optimizer.pt", "reason": "only needed to resume", "regen_recipe": "train again"}],
    "in_git": [{"files": "figures/**"}],
}
RESULTS = {"results/a.json": b'{"a": 1}\n', "results/b.json": b'{"b": 1}\n'}


def checkpoint(step):
    return {f"checkpoint-{step}/weights.bin": bytes([0, step]), f"checkpoint-{step}/state.json": b"%d" % step}


class Machine:
    def __init__(self, folder, files=()):
        self.folder, self.root, self.manifest = folder, folder / "out", folder / "artifacts.yaml"
        write(folder, {"artifacts.yaml": json.dumps(MANIFEST).encode()})
        write(self.root, dict(files))

    def call(self, command, *arguments, expect=0, **options):
        os.environ["XDG_CACHE_HOME"] = str(self.folder / "cache")
        try:
            result = getattr(uploader, command)(self.manifest, *arguments, **options)
        except uploader.UploaderError as error:
            result = error.result
        assert expect in (None, result.exit_code), result.problems
        return result

    def git(self, *arguments):
        person = ["-c", "user.name=pod", "-c", "user.email=pod@example.com"]
        subprocess.run(["git", *person, "-C", self.folder, *arguments], check=True, capture_output=True)


def complete(hub, machine):
    """Seals, tombstones of `remove` and of `keep_last`, a discard, a file in git, and parameters."""
    small = {f"small/{n}.json": b"%d" % n for n in range(3)}
    pod = machine(RESULTS | small | checkpoint(1) | checkpoint(2))
    write(pod.root, {"optimizer.pt": bytes(16), "figures/loss.svg": b"<svg/>"})
    for arguments in (
        ("init", "--bare", "../remote"),
        ("init", "-b", "main"),
        ("remote", "add", "origin", "../remote"),
        ("add", "out/figures"),
        ("commit", "-m", "Add a figure"),
        ("push", "origin", "main"),
    ):
        pod.git(*arguments)
    pod.call("apply")
    write(pod.root, checkpoint(3))
    pod.call("apply")
    pod.call("remove", "a bad draw", only=["results/b.json", "small/1.json"], yes=True)


def two_pods(hub, machine):
    machine({"results/a.json": b"1"}).call("apply", partial=True)
    machine({"results/b.json": b"2"}).call("apply", partial=True)


def handed_over(hub, machine):
    machine(RESULTS).call("apply", only="results/a.json", delete=True)


def killed_run(hub, machine):
    """Provisional files of a `run` that never ended."""
    pod = machine(RESULTS | checkpoint(1) | {"train.log": b"step 1\n"})
    command = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    line = [
        sys.executable,
        "-m",
        "uploader",
        "run",
        pod.manifest,
        "--every=0.1",
        "--settle=0",
        "--",
        *command,
    ]
    with subprocess.Popen(line, stdin=subprocess.PIPE, cwd=pod.folder) as process:
        while not list(pod.folder.glob("*.resolved.json")):
            assert process.poll() is None
            time.sleep(0.1)
        process.kill()


def failed_command(hub, machine):
    pod = machine(RESULTS | checkpoint(1) | {"train.log": b"step 1\n"})
    pod.call("run", [sys.executable, "-c", "exit(3)"], expect=8)


def left_behind(hub, machine):
    machine(RESULTS | {"stray.csv": b"1"}).call("apply", keep_going=True, expect=4)


def made_up_for(hub, machine):
    """A failure that no record lifts, and whose file has arrived since."""
    first = machine(RESULTS)
    hub.live_secrets = {"refused"}
    write(first.root, {"results/c.json": b"refused"})
    first.call("apply", expect=6)
    hub.live_secrets = set()
    machine({"results/c.json": b"refused"}).call("apply", only="results/c.json")


def closed(hub, machine):
    pod = machine(RESULTS | {"stray.csv": b"1"})
    pod.call("apply", keep_going=True, expect=4)
    pod.call("close", "the stray file is of no use")


def stored_aside(hub, machine):
    machine(RESULTS).call("apply")
    machine({"results/a.json": b"other"}).call("apply", keep_going=True, expect=6)


def raced(hub, machine):
    """Two pods have recorded different bytes under one version."""
    first, second = machine(RESULTS), machine({"results/a.json": b"other"})

    def let_the_second_in(request, proceed):
        if request.kind == "commit":
            hub.intercept = None
            second.call("apply", partial=True)
            hub.requests.sort(key=lambda each: each is request)
        return proceed()

    hub.intercept = let_the_second_in
    first.call("apply", partial=True, expect=6)


def store(make, scratch):
    machines = []

    def machine(files=()):
        machines.append(Machine(scratch / f"pod{len(machines)}", files))
        return machines[-1]

    with Sandbox(scratch / "hub") as hub:
        os.environ["HF_ENDPOINT"] = hub.endpoint
        hub.create_repo("lab/data", private=True)
        hub.create_repo("lab/models", private=True, repo_type="model")
        make(hub, machine)
        resolved = {
            path.name: path.read_bytes().replace(hub.endpoint.encode(), ENDPOINT.encode())
            for path in machines[0].folder.glob("*.resolved.json")
        }
        reader = machine()
        verified = reader.call("verify", expect=None)
        reader.call("fetch", reader.root, expect=None)
        files = {
            str(p.relative_to(reader.root)): p.read_bytes() for p in reader.root.rglob("*") if p.is_file()
        }
        stored = {
            "manifest": MANIFEST,
            "state": verified.state,
            "verify": verified.exit_code,
            "located": [
                [each.file.path, each.file.status] for each in reader.call("locate", expect=None).files
            ],
            "files": as_text(dict(sorted(files.items()))),
            "resolved": as_text(resolved),
            "commits": [commit | {"added": as_text(commit["added"])} for commit in commits_of(hub)],
        }
    write(STORED_ROUNDS, {f"{make.__name__}.json": json.dumps(stored, indent=1).encode() + b"\n"})


if __name__ == "__main__":
    assert VERSION == 2, f"this is not release 0.2.0, but {version('uploader')}"
    for make in (
        complete,
        two_pods,
        handed_over,
        killed_run,
        failed_command,
        left_behind,
        made_up_for,
        closed,
        stored_aside,
        raced,
    ):
        with tempfile.TemporaryDirectory() as folder:
            isolate(Path(folder))
            store(make, Path(folder))
