"""What the Hub knows of how a round has ended, with several pods."""

import shutil
import subprocess

import pytest

import uploader
from tests.disk.helpers import failing
from tests.rounds.reader import assert_restorable, one_worker, reader_of, warned  # noqa: F401
from tests.support import (
    ONE_REPO,
    before,
    data_files,
    everything,
    hosted,
    leave_room,
    named,
    on,
    outcome,
    record_files,
    refuse,
    requests,
    tensor,
    texts,
)
from uploader.sandbox import Reply, refusals

pytestmark = [pytest.mark.hub, pytest.mark.rules]

TEXT_ONLY = [{"name": "text", "files": "**/*.json"}]
SHARD = {"a/shard.bin": tensor(1)}


def records(hub, repo="lab/data"):
    return b"".join(hub.read(repo, path) for path in record_files(hub, repo))


def test_files_left_behind_fail_the_round_everywhere_until_a_copy_of_the_root_sends_them(hub, pod):
    machine = pod(texts(2) | SHARD, artifacts=TEXT_ONLY)
    machine.apply(expect=4)
    assert requests(hub, "commit") == []
    assert machine.apply(expect=4, keep_going=True).state == "failed"
    assert machine.apply(expect=4, keep_going=True).commits == 0

    reader = reader_of(pod, machine)
    (problem,) = reader.verify(expect=7).problems
    assert (problem.kind, "left 1 file behind" in problem.message) == ("unfinished", True)
    reader.verify(only="a/0000.json")
    report = reader.run("report", expect=7).to_json()
    assert (report["complete"], report["state"], "FAIL" in report["markdown"]) == (False, "failed", True)
    fetched = reader.run("fetch", reader.folder / "to", unfinished=True)
    assert (fetched.state, len(fetched.written), warned(fetched, "unfinished")) == ("failed", 2, [""])

    other = pod(texts(1, "b")).apply(partial=True)
    assert (other.state, warned(other, "unfinished")) == ("failed", [""])
    assert pod(texts(2) | SHARD).apply(partial=True).state == "failed"
    copy = pod()
    shutil.copytree(machine.root, copy.root)
    assert copy.apply().state == "complete"
    machine.declare(artifacts=everything())
    assert_restorable(pod, machine, texts(2) | SHARD | texts(1, "b"))


def test_another_pods_file_of_the_same_name_and_size_hides_no_failure(hub, pod):
    machine = pod(texts(1) | SHARD, artifacts=TEXT_ONLY)
    machine.apply(expect=4, keep_going=True)
    assert pod({"a/shard.bin": tensor(2)}).apply(partial=True).state == "failed"
    (machine.root / "a/shard.bin").unlink()
    assert machine.apply().state == "complete"


def test_no_other_pod_completes_a_round_for_one_whose_pass_was_cut_short(hub, pod):
    repos = ONE_REPO | {"second": {"id": "lab/second"}}
    artifacts = [TEXT_ONLY[0] | {"repo": "data"}, {"name": "rest", "files": "**/*.bin", "repo": "second"}]
    machine, other, copy = (
        pod(files, repos=repos, artifacts=artifacts)
        for files in (texts(1) | SHARD, texts(1, "b") | {"b/w.bin": tensor(2)}, texts(1) | SHARD)
    )
    refuse(hub, "commit", Reply.gateway(503), times=None, when=lambda request: request.repo == "lab/second")
    machine.apply(expect=5, retry_budget=0)
    hub.intercept = None
    assert (data_files(hub), other.apply(partial=True).state) == (["r/a/0000.json"], "open")
    assert copy.apply(take_over=True).state == "complete"


def test_another_pods_checkout_hides_no_unpushed_change(hub, pod, tmp_path):
    def git(folder, *arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "-C", folder, *arguments]
        subprocess.run(command, check=True, capture_output=True)

    def push(machine):
        git(machine.root, "add", "loss.svg")
        git(machine.root, "commit", "-m", "figure")
        git(machine.root, "push", "origin", "main")

    keys = {"in_git": [{"files": "*.svg"}], "ignore": [{"files": ".git/", "reason": "git"}]}
    machine, other = pod(texts(1) | {"loss.svg": b"old"}, **keys), pod(**keys)
    git(tmp_path, "init", "--bare", "-b", "main", "remote.git")
    git(machine.root, "init", "-b", "main")
    git(machine.root, "remote", "add", "origin", hosted(tmp_path / "remote.git"))
    push(machine)
    git(tmp_path, "clone", hosted(tmp_path / "remote.git"), other.root)
    machine.write({"loss.svg": b"new"})
    machine.apply(expect=4)
    assert other.apply(partial=True).state == "failed"
    push(machine)
    assert machine.apply().state == "complete"


def test_no_rule_accounts_for_a_folder_that_could_not_be_listed(hub, pod, monkeypatch):
    machine = pod(texts(1) | texts(1, "b.tmp"), ignore=[{"files": "*.tmp", "reason": "scratch"}])
    with monkeypatch.context() as patch:
        failing(patch, "scandir", "b.tmp")
        assert machine.apply(expect=4, keep_going=True).state == "failed"
    reader_of(pod, machine).verify(expect=7)
    assert machine.apply().state == "complete"


def test_a_failure_names_no_file_in_the_records(hub, pod):
    machine = pod(texts(1) | SHARD, artifacts=TEXT_ONLY)
    machine.apply(expect=4, keep_going=True)
    assert (b"failure" in records(hub), b"shard" in records(hub)) == (True, False)


def test_a_round_is_open_until_a_whole_pass_and_costs_no_needless_commit(hub, pod):
    machine = pod(texts(1) | texts(1, "b"))
    reader = reader_of(pod, machine)
    assert reader.verify(expect=7).state == "empty"
    assert machine.apply(only=["a/", "b/"]).state == "open"
    assert [problem.kind for problem in reader.verify(expect=7).problems] == ["unfinished"]
    machine.verify()
    assert [(r.commits, r.state) for r in (machine.apply(), machine.apply())] == [
        (1, "complete"),
        (0, "complete"),
    ]

    late = pod(texts(1, "c"))
    assert late.apply(only="c/", partial=True).state == "open"
    assert machine.apply(partial=True).state == "open"
    late.write(texts(1, "d"))
    result = late.apply(partial=True)
    assert (result.commits, result.state) == (1, "complete")


def test_close_accepts_failures_and_gaps_until_the_next_file(hub, pod):
    machine = pod(texts(1) | SHARD, artifacts=[TEXT_ONLY[0] | {"expect": ["b/0000.json"]}])
    person = reader_of(pod, machine)
    person.run("close", "nothing yet", expect=7)
    machine.apply(expect=4, keep_going=True)
    person.run("close", " ", expect=2)
    done = person.cli("close", "--reason", "seed 3 diverged")
    assert done.returncode == 0
    assert all(words in done.stdout for words in ("1 file behind", "b/0000.json", "state: closed"))
    assert person.run("close", "again").commits == 0
    assert "seed 3 diverged" in person.run("report").markdown
    assert_restorable(pod, machine, texts(1), "closed")
    assert pod(texts(1, "c")).apply(only="c/", partial=True).state == "open"


def test_a_file_that_lands_during_close_is_not_accepted_unseen(hub, pod):
    pod(texts(1)).apply(only="a/")
    person, late = pod(), pod(texts(1, "b"))
    before(hub, "commit", lambda: late.cli("apply", "--only", "b/"))
    assert person.run("close", "enough", expect=7).state == "open"
    assert person.run("close", "enough").state == "closed"


def test_a_note_that_is_refused_is_a_warning_and_the_same_command_records_it(hub, pod):
    machine = pod(texts(1))
    machine.apply(only="a/")
    refuse(hub, "commit", refusals.billing())
    result = machine.apply()
    assert (result.state, warned(result, "state-not-recorded")) == ("open", [""])
    assert machine.apply().state == "complete"


def test_a_chain_with_no_room_still_learns_of_the_failure(hub, pod):
    machine = pod(texts(1), repos=ONE_REPO)
    machine.apply()
    leave_room(hub, 0)
    machine.write(texts(1, "b"))
    assert named(machine.apply(expect=6), "no-room") == ["b/0000.json"]
    assert reader_of(pod, machine).verify(expect=7).state == "failed"
    machine.declare(repos={"data": {"id": "lab/data", "overflow": ["lab/data-{n}"]}})
    machine.apply()
    assert_restorable(pod, machine, texts(1) | texts(1, "b"))


@pytest.mark.parametrize("command", ["apply", "preflight"])
def test_nothing_is_sent_to_a_repo_that_came_back_public(hub, pod, command):
    def make_public(request, proceed):
        reply = proceed()
        hub.set_private("lab/new", False)
        return reply

    on(hub, "create-repo", make_public)
    machine = pod(texts(1) | SHARD, repos={"data": {"id": "lab/new"}})
    options = {"probe": True} if command == "preflight" else {}
    for run, keywords in ((command, options), (command, options), ("apply", {"keep_going": True})):
        assert "visibility" in {problem.kind for problem in machine.run(run, expect=6, **keywords).problems}
    assert requests(hub, "commit") == requests(hub, "lfs-put") == []
    if command == "apply":
        hub.set_private("lab/new", True)
    else:
        machine.declare(repos={"data": {"id": "lab/new", "private": False}})
    machine.apply()


def test_a_report_and_a_fetch_look_at_the_head(hub, pod):
    machine = pod(texts(2))
    machine.apply(delete=True)
    hub.put("lab/data", {"r/a/0000.json": b"other"})
    assert machine.run("report", expect=7).complete is False
    assert named(machine.verify(expect=7), "not-on-hub") == ["a/0000.json"]
    assert warned(machine.run("fetch", machine.root), "differs") == ["a/0000.json"]
    machine.apply(overwrite=True)
    assert_restorable(pod, machine, texts(2))
    for read in (uploader.read_file, uploader.fetch_file):
        assert "folder" in outcome(read, machine.manifest, "a").problems[0].message
        assert outcome(read, machine.manifest, "a/").exit_code == 2
