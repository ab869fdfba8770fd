import errno
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

import uploader
from tests.support import ONE_REPO, before, fake_token, on, outcome, refuse, requests
from uploader.diagnosis import machine
from uploader.disk.roots import Roots
from uploader.formats.blobs import Repo
from uploader.sandbox import Access, Reply, refusals

pytestmark = pytest.mark.hub

TOKEN = "a-test-token"
DOCTOR = [sys.executable, "-m", "uploader", "doctor"]


@pytest.fixture(autouse=True)
def plain_machine(monkeypatch):
    """With room on its disk, and no GPU, proxy or certificates of its own."""
    monkeypatch.setattr(machine, "LITTLE_SPACE_BYTES", 0)
    monkeypatch.setattr(machine, "has_nvidia_smi", lambda: False)
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE", "SSL_CERT_FILE")):
            monkeypatch.delenv(name)


def doctor(*arguments, expect=0, **options):
    result = outcome(uploader.doctor, *arguments, say=[].append, **options)
    assert result.exit_code == expect, [str(problem) for problem in result.problems]
    return result


def having(result, status):
    return [check.name for check in result.checks if check.status == status]


def row(result, name):
    return next(check for check in result.checks if check.name == name)


def not_held(result):
    return [guess.name for guess in result.guesses if guess.held is False]


@pytest.mark.client
def test_a_sound_machine_passes_and_nothing_is_written(hub, xet, pod):
    hub.tokens = {TOKEN: Access("me", {"lab": "write", "other": "read"})}
    pod = pod(params={"seed": None}, round="r{seed}")
    ran = pod.cli("doctor", "--set", "seed=1", "--root", pod.folder, "--json")
    checks = {check["name"]: check for check in json.loads(ran.stdout)["checks"]}
    assert ran.returncode == 0
    assert [name for name in checks if checks[name]["status"] != "ok" and name != "free space"] in (
        [],
        ["nvidia-smi"],
    )
    assert list(checks) == [
        *("versions", "manifest", "client", "xet", "endpoint", "proxy", "certificates", "token", "repos"),
        *("cache", "locks", "free space", "root", "nvidia-smi"),
    ]
    assert checks["token"]["detail"] == "the token from HF_TOKEN: me, may write to lab, me"
    assert checks["repos"]["detail"] == "lab/data (private), lab/data-2 (private, to be made)"
    assert checks["manifest"]["detail"] == "round r1"
    assert checks["root"]["detail"].startswith(f"{pod.folder} on ")
    assert {request.kind for request in hub.requests} == {"whoami", "repo-info", "auth-check", "lfs-batch"}


@pytest.mark.client
@pytest.mark.parametrize(
    ("settings", "failed", "code", "fix"),
    [
        ({"HF_TOKEN": "expired-token"}, ["token"], 6, "Set HF_TOKEN"),
        ({"HF_TOKEN": "reading-token"}, ["token"], 6, "may only read"),
        ({"HF_TOKEN": ""}, ["token"], 6, "with no token"),
        (
            {"HF_ENDPOINT": "http://me:s3cr3t/word@[127.0.0.1"},
            ["client", "endpoint"],
            6,
            "HF_ENDPOINT is not a URL",
        ),
        ({"HF_HUB_OFFLINE": "1"}, ["endpoint"], 6, "Unset HF_HUB_OFFLINE"),
        ({"HTTP_PROXY": "http://me:s3cr3t-word@127.0.0.1:{closed}"}, ["endpoint", "proxy"], 5, "HTTP_PROXY"),
    ],
)
def test_what_is_wrong_fails_its_own_row_with_the_fix_and_no_secret(
    hub, monkeypatch, settings, failed, code, fix
):
    hub.tokens = {
        TOKEN: Access("me"),
        "expired-token": Access("me", expired=True),
        "reading-token": Access("me", role="read"),
    }
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name, value in settings.items():
            monkeypatch.setenv(name, value.format(closed=closed.getsockname()[1]))
        result = doctor(expect=code)
    assert having(result, "failed") == failed
    assert [fix in problem.message for problem in result.problems] == [True]
    assert "cache" in having(result, "ok")
    assert not any(secret in json.dumps(result.to_json()) for secret in ("s3cr3t", "ed-token", "ing-token"))


def test_a_token_that_the_hub_echoes_is_not_printed(hub, monkeypatch, tmp_path):
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setenv("HF_TOKEN_PATH", str(tmp_path / "login"))
    (tmp_path / "login").write_text("a-stored-login")
    refuse(hub, "whoami", Reply.error(401, "a-stored-login is no good"), None)
    ran = subprocess.run([*DOCTOR, "-v"], capture_output=True, text=True, timeout=60)
    assert (ran.returncode, ran.stdout.splitlines()[-1]) == (6, "verdict: FAIL")
    assert f"the stored login ({tmp_path / 'login'})" in ran.stdout
    assert "a-stored-login" not in ran.stdout + ran.stderr


def test_what_only_slows_or_endangers_a_run_is_a_warning(hub, monkeypatch, tmp_path):
    def flock(file, operation):
        raise OSError(errno.ENOLCK, "No locks here")

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr(machine, "LITTLE_SPACE_BYTES", 10**30)
    monkeypatch.setattr(machine, "has_nvidia_smi", lambda: True)
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Driver mismatch'; exit 18\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "nvidia-smi"))
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "absent.pem"))
    monkeypatch.setenv("HF_TOKEN", fake_token().replace("hf_", "hf_oauth_"))
    result = doctor()
    warned = ["xet", "certificates", "token", "cache", "locks", "free space", "nvidia-smi"]
    assert having(result, "warning") == warned
    assert "Driver mismatch" in row(result, "nvidia-smi").findings[0].message
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    result = doctor()
    assert row(result, "cache").status == "ok"
    assert "No locks here" in row(result, "locks").findings[0].message


def test_a_fault_of_the_manifest_or_its_root_hides_no_other_row(hub, pod):
    hub.tokens = {TOKEN: Access("me", {"lab": "read"})}
    pod = pod(repos=ONE_REPO)
    pod.root.write_text("a file")
    assert having(doctor(pod.manifest, expect=6), "failed") == ["repos", "root"]
    pod.declare(colour="red")
    invalid = doctor(pod.manifest, expect=3, live="me")
    assert (having(invalid, "failed"), row(invalid, "token").status) == (["manifest"], "ok")
    assert (row(invalid, "live").status, requests(hub, "create-repo")) == ("skipped", [])


@pytest.mark.parametrize("options", [{"root": "out"}, {"live": "lab/data"}, {"live": ""}, {"live": "a..b"}])
def test_wrong_usage_asks_nothing(hub, options):
    assert (doctor(expect=2, **options).checks, hub.requests) == ([], [])


def test_an_outdated_dependency_is_named(monkeypatch):
    monkeypatch.setattr(machine.metadata, "requires", lambda name: ["click>=8.1", "tqdm>=400.2", "a-b>=1"])
    messages = [finding.message for finding in machine.check_versions().findings]
    assert [message.partition(",")[0] for message in messages] == [
        "uploader needs tqdm>=400.2",
        "uploader needs a-b>=1",
    ]


def test_the_root_has_the_filesystem_of_its_innermost_mount(tmp_path, monkeypatch):
    (tmp_path / "mounts").write_text(f"a / ext4 rw\nb {tmp_path}/my\\040volume fuse.mfs rw\n")
    monkeypatch.setattr(machine, "_MOUNTS", tmp_path / "mounts")
    roots = Roots({"a": f"{tmp_path}/my volume/out", "b": str(tmp_path)})
    first, second = machine.check_roots(roots).detail.split("; ")
    assert "does not exist yet, and will be on fuse.mfs (if its inode numbers change" in first
    assert "a job cannot remove a folder while a pass reads a file in it" in first
    assert second == f"{tmp_path} on ext4"


def test_it_ends_although_nothing_answers(hub, monkeypatch):
    over = threading.Event()
    on(hub, "whoami", lambda request, proceed: over.wait(100) and None, times=None)
    monkeypatch.setattr(machine, "shutil", SimpleNamespace(disk_usage=lambda path: over.wait(100)))
    monkeypatch.setattr("uploader.commands.doctor.DEADLINE_SECONDS", 2)
    try:
        result = doctor(expect=5)
    finally:
        over.set()
    # On a busy machine, the client is still loading by then.
    assert having(result, "failed") in (["endpoint", "free space"], ["client", "free space"])


def test_live_tells_which_guesses_do_not_hold_on_another_kind_of_hub(hub):
    def without_parent(request, proceed):
        reply = proceed()
        return Reply.error(400, "Unheard of") if reply.status == 412 else reply

    hub.folder_ids, hub.has_auth_check = "first-file", False
    on(hub, "commit", without_parent, times=None)
    result = doctor(live="lab", expect=6)
    assert not_held(result) == ["auth-check", "folder-ids", "stale-parent"]
    assert ["Unheard of" in problem.message for problem in result.problems] == [True]
    assert [warning.kind for warning in result.warnings].count("guess") == 2
    assert hub.repos() == [("dataset", "lab/data")]


def test_live_writes_nothing_to_a_repo_that_came_back_public(hub):
    def make_public(request, proceed):
        reply = proceed()
        hub.set_private(max(repo for _, repo in hub.repos()), False)
        return reply

    on(hub, "create-repo", make_public)
    result = doctor(live="lab", expect=6)
    assert (not_held(result), {guess.held for guess in result.guesses}) == (["private"], {False, None})
    assert (requests(hub, "commit"), hub.repos()) == ([], [("dataset", "lab/data")])


def test_live_deletes_its_repo_after_a_failure_or_else_names_it(hub):
    refuse(hub, "commit", refusals.billing(), None)
    result = doctor(live="lab", expect=6)
    assert (having(result, "failed"), row(result, "fetch").status) == (["upload", "live"], "skipped")
    assert hub.repos() == [("dataset", "lab/data")]
    refuse(hub, "delete-repo", refusals.expired_token(), None)
    result = doctor(live="lab", expect=6)
    assert result.scratch_repo in row(result, "clean-up").findings[0].message


@pytest.mark.parametrize("is_made_meanwhile", [False, True])
def test_live_deletes_no_repo_that_it_did_not_create(hub, monkeypatch, is_made_meanwhile):
    monkeypatch.setattr("uploader.commands.doctor.scratch_name", lambda name: Repo("lab/theirs", "dataset"))
    if is_made_meanwhile:
        before(hub, "create-repo", lambda: hub.create_repo("lab/theirs", private=True))
    else:
        hub.create_repo("lab/theirs", private=True)
    assert "exists already" in doctor(live="lab", expect=6).problems[0].message
    assert (requests(hub, "delete-repo"), requests(hub, "commit"), len(hub.repos())) == ([], [], 2)


@pytest.mark.parametrize("during", ["create-repo", "commit"])
def test_live_deletes_its_repo_when_it_is_interrupted(hub, during):
    before(hub, during, lambda: process.send_signal(signal.SIGTERM))
    process = subprocess.Popen([*DOCTOR, "--live", "lab", "--json"], stdout=subprocess.PIPE)
    printed = json.loads(process.communicate(timeout=100)[0])
    assert (process.returncode, printed["checks"][-1]["name"]) == (143, "clean-up")
    assert hub.repos() == [("dataset", "lab/data")]
