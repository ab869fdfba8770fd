"""Reruns, resumes and several pods, with `run` in processes of its own."""

import shutil
import subprocess

import pytest

from tests.rounds.jobs import Job
from tests.rounds.reader import assert_restorable, one_worker, reader_of  # noqa: F401
from tests.support import data_files, everything, named, refuse, requests, tensor, tree
from uploader.sandbox import Reply

pytestmark = [pytest.mark.hub, pytest.mark.sweep]

CHECKPOINTS = {
    "name": "checkpoints",
    "files": "checkpoint-*/",
    "count": {"min": 0},
    "each": {"dir": "checkpoint-*", "has": ["w.bin", "state.json"]},
    "keep_last": {"dir": "checkpoint-*", "count": 2},
}
LOGS = {"name": "logs", "files": "*.log", "live": True, "count": {"min": 0}}
TRAINING = [CHECKPOINTS, LOGS, *everything(count={"min": 0})]


def checkpoint(*steps, salt=0):
    files = {}
    for step in steps:
        files |= {
            f"checkpoint-{step}/w.bin": tensor(step + salt, 20),
            f"checkpoint-{step}/state.json": b"%d" % step,
        }
    return files


def copy_of(pod, machine):
    copy = reader_of(pod, machine)
    shutil.copytree(machine.root, copy.root)
    return copy


def stored_aside(hub):
    return sorted(hub.read("lab/data", path) for path in data_files(hub) if "/conflicts/" in path)


@pytest.mark.parametrize("root", ["a new pod", "rm -r out", "rm -r out/*"])
def test_a_rerun_is_refused_until_it_says_that_it_replaces_the_first_try(hub, pod, root):
    machine = pod(artifacts=TRAINING)
    Job(machine).write(checkpoint(900, 1000) | {"shard_0_of_2.json": b"bug"}).saved().is_killed()
    if root == "a new pod":
        machine = pod(artifacts=TRAINING)
    elif root == "rm -r out":
        shutil.rmtree(machine.root)
    else:
        subprocess.run("rm -r out/*", shell=True, cwd=machine.folder, check=True)
    commits = len(requests(hub, "commit"))
    refused = Job(machine).is_refused()
    assert (len(requests(hub, "commit")), "--fresh" in refused.said) == (commits, True)

    job = Job(machine, "--fresh").do("assert not os.path.exists('out') or not os.listdir('out')")
    assert reader_of(pod, machine).verify(expect=7).state == "empty"
    second = checkpoint(100) | {"shard_0_of_1.json": b"mended"}
    job.write(second).saved()
    assert "r/checkpoint-1000/w.bin" in data_files(hub)
    assert job.ends().has_released
    assert_restorable(pod, machine, second)
    assert data_files(hub) == sorted(f"r/{path}" for path in second)


def test_a_job_that_starts_over_after_a_resume_gets_its_checkpoints_sent(hub, pod):
    Job(pod(artifacts=TRAINING)).write(checkpoint(900)).write(checkpoint(1000)).is_preempted()
    machine = pod(artifacts=TRAINING)
    Job(machine, "--resume").write(checkpoint(100)).ends()
    assert_restorable(pod, machine, checkpoint(100, 900, 1000))


def test_fresh_refuses_a_root_that_still_holds_the_old_files(hub, pod):
    machine = pod({"a.json": b"1"})
    machine.apply()
    assert "Empty the root" in Job(machine, "--fresh").is_refused().said


def test_resume_goes_on_only_with_the_same_command_and_code(hub, pod):
    def checkout(rate):
        machine = pod(artifacts=TRAINING)
        (machine.folder / "settings.txt").write_text(rate)
        for arguments in (["init"], ["add", "settings.txt", "artifacts.yaml"]):
            subprocess.run(["git", *arguments], cwd=machine.folder, check=True, capture_output=True)
        return machine

    Job(checkout("1e-3"), "--resume").write(checkpoint(1)).is_preempted()
    assert "other code" in Job(checkout("1e-4"), "--resume").is_refused().said
    assert "another command" in Job(checkout("1e-3"), "--resume", word="other").is_refused().said
    same = checkout("1e-3")
    same.declare(ignore=[{"files": "*.tmp", "reason": "an edit of the manifest is no other code"}])
    Job(same, "--resume").do("assert os.path.exists('out/checkpoint-1')").ends(8, status=1)
    mended = checkout("1e-4")
    Job(mended, "--take-over", word="other").write(checkpoint(2)).ends()
    assert_restorable(pod, mended, checkpoint(1, 2))


def test_a_command_that_has_finished_is_not_run_again_and_another_is_not_handed_its_result(hub, pod):
    machine = pod()
    Job(machine, "--resume").write({"result.json": b"1"}).ends()
    commits, other = len(requests(hub, "commit")), pod()
    Job(other, "--resume", word="other").is_refused()
    for each in (machine, other):
        assert Job(each, "--resume").starts_nothing().has_released
    assert (tree(other.root), len(requests(hub, "commit"))) == ({"result.json": b"1"}, commits)


@pytest.mark.parametrize("path", ["train.log", "result.json"])
def test_two_pods_replace_no_file_of_each_other(hub, pod, path):
    machine = pod(artifacts=TRAINING)
    first = Job(machine, "--partial").write({path: b"first\n"}).saved()
    Job(pod(artifacts=TRAINING), "--partial").write({path: b"second\n"}).ends(6)
    first.write({path: b"first\nand more\n"}).ends()
    assert (pod().fetched(unfinished=True), stored_aside(hub)) == (
        {path: b"first\nand more\n"},
        [b"second\n"],
    )


def test_a_job_resumes_only_its_own_share_while_another_still_runs(hub, pod):
    machine = pod(artifacts=TRAINING)
    first = Job(machine, "--job", "a").write({"a.log": b"1\n"}).saved()
    Job(pod(artifacts=TRAINING), "--job", "b").write({"b.log": b"1\n"}).is_preempted()
    second = pod(artifacts=TRAINING)
    Job(second, "--job", "b").is_refused()
    Job(second, "--job", "b", "--resume").ends()
    assert (tree(second.root), second.verify(expect=7).state) == ({"b.log": b"1\n"}, "open")
    first.write({"a.log": b"1\n2\n"}).ends()
    assert_restorable(pod, machine, {"a.log": b"1\n2\n", "b.log": b"1\n"})


def test_a_job_gets_all_of_a_checkpoint_that_it_shares_and_sends_only_its_part(hub, pod):
    artifacts = everything(each={"dir": "last", "has": ["rank*.bin"]})
    first = pod({"last/rank0.bin": tensor(0)}, artifacts=artifacts)
    first.apply(job="0", settled=True, settle=0)
    pod({"last/rank1.bin": tensor(1)}, artifacts=artifacts).apply(job="1", settled=True, settle=0)
    second = pod(artifacts=artifacts)
    job = Job(second, "--job", "1", "--resume").do()
    assert tree(second.root).keys() == {"last/rank0.bin", "last/rank1.bin"}
    first.write({"last/rank0.bin": tensor(2)})
    first.apply(job="0")
    job.write({"last/rank1.bin": tensor(3)}).ends()
    assert_restorable(pod, second, {"last/rank0.bin": tensor(2), "last/rank1.bin": tensor(3)})


def test_a_round_is_open_while_a_job_runs_that_has_sent_nothing(hub, pod):
    running = Job(pod(), "--partial").do()
    finished = pod({"b": b"1"})
    assert finished.apply(partial=True).state == "open"
    finished.verify(expect=7)
    finished.verify(partial=True)
    running.write({"a": b"1"}).ends()
    assert_restorable(pod, finished, {"a": b"1", "b": b"1"})


def test_a_pod_that_died_before_its_first_file_keeps_no_round_open(hub, pod):
    Job(pod()).is_killed()
    machine = pod()
    Job(machine, word="mended").write({"a": b"1"}).ends()
    assert_restorable(pod, machine, {"a": b"1"})


def test_only_its_own_success_lifts_a_commands_failure(hub, pod):
    machine = pod()
    Job(machine).write({"a": b"half"}).ends(8, status=1)
    assert (machine.apply().state, copy_of(pod, machine).apply().state) == ("failed", "failed")
    Job(machine, word="other").is_refused()
    Job(machine, "--partial", word="other").write({"b": b"1"}).ends()
    assert reader_of(pod, machine).verify(expect=7).state == "failed"
    Job(machine).write({"a": b"whole"}).ends()
    assert_restorable(pod, machine, {"a": b"whole", "b": b"1"})


@pytest.mark.parametrize("is_preempted", [False, True])
def test_what_the_job_deletes_or_renames_leaves_no_trace(hub, pod, is_preempted):
    artifacts = everything(count=2)
    machine = pod(artifacts=artifacts)
    job = (
        Job(machine, "--resume")
        .write({"a.json": b"1", "b.json.part": b"2", "tmp/x": b"3", "c": b"4"})
        .saved()
    )
    job.do("os.rename('out/b.json.part', 'out/b'); shutil.rmtree('out/tmp'); os.remove('out/c')")
    if is_preempted:
        job.saved().is_killed()
        job = Job(pod(artifacts=artifacts), "--resume")
    job.do("os.remove('out/b')").write({"b/b.json": b"2"}).ends()
    assert_restorable(pod, machine, {"a.json": b"1", "b/b.json": b"2"})
    assert data_files(hub) == ["r/a.json", "r/b/b.json"]


def test_weights_that_the_job_deletes_stay_until_their_successor_is_verified(hub, pod):
    machine = pod({"epoch=1.ckpt": tensor(1), "a.json": b"1"})
    machine.apply(settled=True, settle=0)
    (machine.root / "epoch=1.ckpt").unlink()
    with open(machine.root / "epoch=2.ckpt", "wb") as weights:
        weights.write(tensor(2))
        assert machine.apply(settled=True, settle=0).removed == []
    assert machine.apply(settled=True, settle=0).removed == ["epoch=1.ckpt"]


def test_a_job_that_deletes_confirmed_files_is_saved_and_then_refused(hub, pod):
    machine = pod({"0_of_2": b"1", "1_of_2": b"1"})
    machine.apply()
    job = Job(machine).do("shutil.rmtree('out')").write({"0_of_1": b"2"}).ends(6)
    assert ("r/0_of_1" in data_files(hub), "apply --fresh" in job.said) == (True, True)
    assert reader_of(pod, machine).verify(expect=7).state == "open"
    machine.apply(fresh=True)
    assert_restorable(pod, machine, {"0_of_1": b"2"})


def test_an_edit_does_not_send_a_jobs_outputs_to_another_round(hub, pod):
    pod({"a": b"other"}, round="other").apply()
    machine = pod()
    job = Job(machine).write({"a": b"1"})
    machine.declare(round="other")
    assert "round-changed" in job.ends(3).said
    assert pod(round="other").fetched() == {"a": b"other"}
    machine.declare(round="r")
    assert machine.apply().state == "complete"


@pytest.mark.parametrize("what", ["the same bytes", "new bytes", "the whole round"])
def test_a_running_job_does_not_publish_again_what_was_removed(hub, pod, what):
    machine, person = pod(), pod()
    job = Job(machine).write({"a": b"1", "leak": b"1"}).saved()
    person.run("remove", "it leaks", only=[] if what == "the whole round" else "leak", yes=True)
    if what != "the same bytes":
        job.write({"leak": b"2"})
    job.saved().ends(0 if what == "the same bytes" else 6)
    assert data_files(hub) == ([] if what == "the whole round" else ["r/a"])


def test_a_pod_that_wakes_after_it_was_continued_stores_its_files_aside(hub, pod):
    machine = pod(artifacts=TRAINING)
    sleeper = Job(machine, every=600).write({"train.log": b"1\n"})
    machine.apply(settled=True, settle=0)
    successor = pod(artifacts=TRAINING)
    Job(successor, "--resume").write({"train.log": b"1\n2\n"}).ends()
    sleeper.write({"train.log": b"1\nlate\n", "late.json": b"late"}).ends(6)
    assert stored_aside(hub) == [b"1\nlate\n", b"late"]
    assert_restorable(pod, machine, {"train.log": b"1\n2\n"})


def test_a_requeue_onto_an_old_node_brings_its_root_up_to_date(hub, pod):
    old = pod(artifacts=TRAINING)
    Job(old, "--resume").write({"train.log": b"1\n", "a.part": b"1"}).is_preempted()
    job = Job(pod(artifacts=TRAINING), "--resume").write({"train.log": b"1\n2\n"})
    job.do("os.rename('out/a.part', 'out/a')").is_preempted()
    old.apply(expect=6)
    job = Job(old, "--resume").do()
    assert tree(old.root) == {"train.log": b"1\n2\n", "a": b"1"}
    job.ends()
    assert_restorable(pod, old, tree(old.root))


def test_bytes_that_an_old_node_never_sent_are_stored_aside_by_take_over(hub, pod):
    old = pod(artifacts=TRAINING)
    Job(old, "--resume").write({"train.log": b"1\n"}).is_preempted()
    old.write({"train.log": b"1\nunsent\n"})
    Job(pod(artifacts=TRAINING), "--resume").write({"train.log": b"1\n2\n"}).is_preempted()
    assert "--take-over" in Job(old, "--resume").is_refused().said
    Job(old, "--take-over").ends()
    assert stored_aside(hub) == [b"1\nunsent\n"]
    assert_restorable(pod, old, {"train.log": b"1\n2\n"})


def test_a_log_that_the_shell_has_begun_anew_keeps_both_parts(hub, pod):
    first = pod({"train.log": b"first\n"}, artifacts=TRAINING)
    first.apply(settled=True, settle=0)
    for mode in ("ab", "wb"):
        machine = pod({"train.log": b""}, artifacts=TRAINING)
        with open(machine.root / "train.log", mode) as log:
            command = ["sh", "-c", f"echo {mode}; exit 1"]
            assert machine.cli("run", "--take-over", "--", *command, stdout=log).returncode == 8
    assert pod().fetched(unfinished=True) == {"train.log": b"first\nab\nwb\n"}


@pytest.mark.parametrize("nodes", [1, 2])
def test_runs_that_start_together_in_one_root_share_its_attempt(hub, pod, nodes):
    machine = pod()
    neighbour = machine
    if nodes == 2:
        neighbour = pod()
        neighbour.root.symlink_to(machine.root)
        machine.root.mkdir()
    first, second = Job(machine, word="0"), Job(neighbour, word="1")
    first.do()
    second.do("file = open(os.makedirs('out', exist_ok=True) or 'out/1.json', 'w')").saved()
    first.write({"0.json": b"0"}).ends()
    assert ("verdict: OK" in first.said, first.has_released, data_files(hub)) == (True, False, ["r/0.json"])
    assert reader_of(pod, machine).verify(expect=7).state == "open"
    assert second.do("file.write('1'); file.close()").ends().has_released
    assert_restorable(pod, machine, {"0.json": b"0", "1.json": b"1"})


def test_one_failed_task_of_an_array_fails_the_round_until_that_task_succeeds(hub, pod):
    machine = pod()
    tasks = [Job(machine, "--job", name).write({name: b"at first"}) for name in "ab"]
    tasks[0].ends(8, status=1)
    tasks[1].ends()
    assert reader_of(pod, machine).verify(expect=7).state == "failed"
    Job(machine, "--job", "a", word="mended").write({"a": b"mended"}).ends()
    assert_restorable(pod, machine, {"a": b"mended", "b": b"at first"})


def test_a_job_hands_over_its_cells_beside_run(hub, pod):
    machine = pod()
    job = Job(machine, "--resume").write({"cell_1/a": b"1", "cell_2/a": b"2"}).saved()
    assert machine.apply(only="cell_1/", delete=True).deleted == ["cell_1/a"]
    machine.apply(only="cell_2/")
    job.do("shutil.rmtree('out/cell_2')").write({"cell_3/a": b"3"}).is_preempted()
    Job(machine, "--resume-only", "cell_3/").ends()
    assert_restorable(pod, machine, {f"cell_{n}/a": b"%d" % n for n in (1, 2, 3)})


def test_phases_on_one_pod_and_on_several(hub, pod):
    artifacts = [{"name": "state", "files": "state", "mutable": True}, *everything(expect=["3"])]
    first = pod(artifacts=artifacts)
    Job(first, "--partial", word="1").write({"1": b"1", "state": b"1"}).ends()
    Job(first, "--partial", word="2").write({"2": b"2", "state": b"2"}).ends()
    last = pod(artifacts=artifacts)
    Job(last, "--resume", word="3").do("os.remove('out/1')").write({"3": b"3", "state": b"3"}).ends()
    assert_restorable(pod, last, {"1": b"1", "2": b"2", "3": b"3", "state": b"3"})


def test_a_script_of_two_runs_resumes_in_the_second(hub, pod):
    first, second = pod(), pod()
    Job(first, "--resume").write({"model": b"1"}).ends()
    Job(first, "--resume", word="evaluate").write({"scores": b"half"}).is_preempted()
    Job(second, "--resume").starts_nothing()
    Job(second, "--resume", word="evaluate").write({"scores": b"all"}).ends()
    assert_restorable(pod, second, {"model": b"1", "scores": b"all"})


@pytest.mark.parametrize("is_overtaken", [False, True])
def test_the_command_starts_although_the_hub_does_not_record_that(hub, pod, is_overtaken):
    machine = pod()
    refuse(hub, "commit", Reply.gateway(503), None)
    job = Job(machine, "--retry-budget", 0, every=600).write({"a": b"ours"})
    hub.intercept = None
    if is_overtaken:
        pod({"b": b"theirs"}).apply()
    job.ends(6 if is_overtaken else 0)
    assert_restorable(pod, machine, {"b": b"theirs"} if is_overtaken else {"a": b"ours"})
    assert stored_aside(hub) == [b"ours"] * is_overtaken


def test_of_two_runs_that_begin_in_two_roots_the_first_to_send_a_file_goes_on(hub, pod):
    machine = pod()
    first, second = Job(machine).do(), Job(pod()).do()
    first.write({"a": b"1"}).saved()
    second.write({"b": b"2"}).ends(6)
    first.ends()
    assert_restorable(pod, machine, {"a": b"1"})
    assert stored_aside(hub) == [b"2"]


def test_a_killed_job_is_finished_from_a_copy_of_its_root(hub, pod):
    machine = pod(artifacts=TRAINING)
    Job(machine).write({"a": b"half"} | checkpoint(1)).saved().is_killed()
    machine.write({"a": b"whole"})
    copy = copy_of(pod, machine)
    assert (copy.apply().state, machine.apply().commits) == ("complete", 0)
    machine.write({"b": b"later"})
    assert named(machine.apply(expect=6), "other-attempt") == [None]
    assert_restorable(pod, machine, {"a": b"whole"} | checkpoint(1))


def test_a_replaced_root_does_not_get_ahead_of_a_rerun_that_has_sent_nothing_yet(hub, pod):
    old, new = pod({"a": b"bug"}), pod()
    old.apply()
    rerun = Job(new, "--fresh").do()
    for options in ({}, {"only": "a"}):
        assert named(old.apply(expect=6, **options), "other-attempt") == [None]
    rerun.write({"b": b"mended"}).ends()
    assert_restorable(pod, new, {"b": b"mended"})


@pytest.mark.parametrize("flags", [[], ["--fresh"]])
def test_the_old_files_go_although_the_attempt_that_replaced_them_died_with_none(hub, pod, flags):
    pod({"a": b"bug"}).apply()
    Job(pod(), "--fresh").do().is_killed()
    machine = pod()
    Job(machine, *flags).write({"b": b"mended"}).ends()
    assert_restorable(pod, machine, {"b": b"mended"})
    assert list(data_files(hub)) == ["r/b"]


def test_take_over_starts_a_command_that_has_finished_unless_it_comes_with_resume(hub, pod):
    Job(pod()).write({"a": b"1"}).ends()
    Job(pod(), "--take-over", "--resume").starts_nothing()
    assert Job(pod(), "--resume-only", "nothing/**").starts_nothing().has_released
    machine = pod()
    Job(machine, "--take-over").write({"b": b"2"}).ends()
    assert_restorable(pod, machine, {"a": b"1", "b": b"2"})


def test_no_new_attempt_begins_in_a_root_in_which_a_run_is_alive(hub, pod):
    machine = pod()
    first = Job(machine, every=600).write({"a": b"1"})
    assert "still alive" in Job(machine, "--fresh").is_refused().said
    assert named(machine.apply(expect=6, fresh=True), "other-attempt") == [None]
    first.do("shutil.rmtree('out')")
    second = Job(machine, word="evaluate").write({"b": b"2"})
    first.ends()
    second.ends()
    assert_restorable(pod, machine, {"b": b"2"})


def test_a_folder_in_the_place_of_a_recorded_file_gives_way_only_if_it_is_empty(hub, pod):
    Job(pod({"a": b"1"}, artifacts=TRAINING)).is_preempted()
    machine = pod({"a/b": b"2"}, artifacts=TRAINING)
    assert "a is no file" in Job(machine, "--take-over").is_refused().said
    (machine.root / "a/b").unlink()
    Job(machine, "--take-over").ends()
    assert_restorable(pod, machine, {"a": b"1"})
