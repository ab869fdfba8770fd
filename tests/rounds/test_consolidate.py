import pytest

import uploader
from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import (
    ONE_REPO,
    assert_true_record,
    before,
    leave_room,
    on,
    outcome,
    refuse,
    requests,
    tensor,
    texts,
    tree,
)
from uploader.sandbox import Reply, refusals

pytestmark = [pytest.mark.hub, pytest.mark.rules]

UNTOUCHABLE = {
    "m/adapter_config.json": b"{}",
    "m/README.md": b"card",
    "t.npy": tensor(1),
    "big.txt": b"x" * 1_000_001,
    "d.manifest.json": b"{}",
    "d.shard00.jsonl": b"1\n",
}


def put(hub, files):
    hub.put("lab/data", {f"r/{path}": content for path, content in files.items()})


def unpacked(folder, prefix="r"):
    uploader.unpack("lab/data", prefix, folder)
    return tree(folder)


def test_a_full_repo_wins_files_back_and_its_rounds_still_work(hub, pod, tmp_path):
    files = texts(20) | UNTOUCHABLE
    machine = pod(files, repos=ONE_REPO)
    machine.apply()
    leave_room(hub, 0)
    assert uploader.consolidate("lab/data", "r").files_won == 18
    assert len(hub.commits("lab/data")) == 2

    assert (
        uploader.consolidate(
            f"{hub.endpoint}/datasets/lab/data".replace(hub.endpoint, "https://huggingface.co"),
            "./r/",
            yes=True,
        ).files_won
        == 18
    )
    commit = hub.commits("lab/data")[-1]
    assert sorted(commit.deleted) == [f"r/{path}" for path in texts(20)]
    assert sorted(path.split(".", 1)[1] for path in commit.added) == ["index.json", "jsonl"]

    reader = pod(repos=ONE_REPO)
    assert reader.verify(deep=True).matched == 26
    assert reader.fetched() == unpacked(tmp_path / "all") == files
    assert len(unpacked(tmp_path / "some", "r/a")) == 20
    assert machine.apply().commits == 0
    assert_true_record(hub, machine, files)


def test_commits_stay_within_their_limit_and_a_second_run_resumes(hub, tmp_path):
    put(hub, texts(1005))
    refuse(hub, "commit", refusals.commit_rate(3600), when=lambda request: requests(hub, "commit", 200))
    stopped = outcome(uploader.consolidate, "lab/data", "r", yes=True, retry_budget=5)
    assert (stopped.exit_code, stopped.packed) == (5, 998)
    on(hub, "commit", lambda request, proceed: proceed() and Reply.gateway(504))
    assert uploader.consolidate("lab/data", "r", yes=True).packed == 7
    assert [len(commit.added) + len(commit.deleted) for commit in hub.commits("lab/data")[2:]] == [1000, 9]
    assert unpacked(tmp_path / "out") == texts(1005)


def test_a_file_that_someone_changes_meanwhile_is_not_deleted(hub, tmp_path):
    put(hub, texts(6))
    before(hub, "commit", lambda: put(hub, {"a/0001.json": b"newer"}))
    result = uploader.consolidate("lab/data", "r", yes=True)
    assert (result.packed, [warning.path for warning in result.warnings]) == (5, ["r/a/0001.json"])
    assert unpacked(tmp_path / "out") == texts(6) | {"a/0001.json": b"newer"}


def test_bytes_that_do_not_match_the_hubs_hash_are_not_packed(hub):
    put(hub, texts(4))
    refuse(hub, "resolve", Reply(200, b"wrong"), None, lambda request: request.path.endswith("0002.json"))
    assert outcome(uploader.consolidate, "lab/data", "r", yes=True).exit_code == 5
    assert not requests(hub, "commit")


def test_the_later_pack_wins_wherever_it_lies(hub, tmp_path):
    put(hub, texts(4))
    uploader.consolidate("lab/data", "r", yes=True)
    put(hub, texts(3, salt="new"))
    uploader.consolidate("lab/data", "r/a", yes=True)
    assert unpacked(tmp_path / "out") == texts(4) | texts(3, salt="new")


def test_it_keeps_to_its_share_of_commits(hub, monkeypatch):
    waits = []
    monkeypatch.setattr("uploader.hub.retry.RetryBudget.sleep", lambda self, seconds: waits.append(seconds))
    put(hub, {f"{n:02d}": str(n % 10).encode() * 900_000 for n in range(14)})
    result = uploader.consolidate("lab/data", "r", yes=True, commits_per_hour=1)
    assert (result.shards, result.estimated_seconds, [wait > 3000 for wait in waits]) == (2, 3600, [True])
