"""The three incidents that define the job, run from examples/."""

import json
import runpy
import shutil
from collections import Counter

import pytest
import yaml

from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import (
    ONE_REPO,
    OVERFLOWING,
    PROJECT,
    assert_true_record,
    data_files,
    leave_room,
    named,
    requests,
    tree,
)

pytestmark = [pytest.mark.hub, pytest.mark.client]

EXAMPLES = runpy.run_path(str(PROJECT / "examples/make_outputs.py"))["EXAMPLES"]
SHARDS = [f"raw_completions/phaseA/A0__7b/shards/shard_{n}of4.json" for n in range(4)]


@pytest.fixture
def example(pod):
    def example(name, manifest="artifacts.yaml"):
        machine = pod(EXAMPLES[name]())
        shutil.copy(PROJECT / "examples" / name / manifest, machine.manifest)
        return machine

    return example


def test_forgotten_shards_stop_the_run_and_the_printed_rule_brings_them(hub, example):
    machine = example("forgotten_shards", "forgetful.yaml")
    failed = machine.cli("apply")
    assert failed.returncode == 4
    assert requests(hub, "commit") == requests(hub, "lfs-batch") == []
    assert all(shard in failed.stdout for shard in SHARDS)
    assert [path for path, status in machine.statuses().items() if status == "undeclared"] == SHARDS

    rule = failed.stdout[failed.stdout.index("  - name:") : failed.stdout.index("Keep this machine")]
    machine.manifest.write_text(machine.manifest.read_text() + rule)
    machine.apply()
    assert_true_record(hub, machine, {path: (machine.root / path).read_bytes() for path in SHARDS})
    listing = "".join(f"{machine.root}/{path}\n" for path in tree(machine.root))
    verified = machine.cli("verify", "--outroot-listing", "-", stdin=listing)
    assert (verified.returncode, verified.stdout.splitlines()[-1]) == (
        0,
        "verdict: OK disk=10 matched=10 scope=names",
    )


@pytest.mark.parametrize("section", ["discard", "ignore"])
def test_no_rule_can_give_the_shards_up(example, section):
    machine = example("forgotten_shards", "forgetful.yaml")
    keys = yaml.safe_load(machine.manifest.read_text())
    machine.declare(**keys | {section: [*keys.get(section, []), {"files": ["**/shards/"], "reason": "no"}]})
    result = machine.apply(expect=4)
    assert named(result, "undeclared") == SHARDS
    assert "always_upload" in result.problems[0].message


def test_a_refused_commit_moves_on_to_the_overflow_repo(hub, example, pod):
    machine = example("full_repo")
    machine.declare(**yaml.safe_load(machine.manifest.read_text()) | {"repos": OVERFLOWING})
    leave_room(hub, 1)
    result = machine.apply()
    assert [repo.id for repo in result.created] == ["lab/data-2"]
    assert set(machine.repos().values()) == {"lab/data-2"}
    assert machine.resolved()["reroutes"] == [
        {"from": "lab/data", "to": "lab/data-2", "repo_type": "dataset", "reason": "file-cap"}
    ]
    assert_true_record(hub, machine, tree(machine.root))
    shutil.rmtree(machine.root)
    machine.forget()
    verified = machine.verify()
    assert (verified.scope, verified.disk, verified.matched) == ("records", 37, 37)


def test_with_no_room_anywhere_what_landed_is_recorded(hub, example):
    machine = example("full_repo")
    machine.declare(**yaml.safe_load(machine.manifest.read_text()) | {"repos": ONE_REPO})
    leave_room(hub, 25)
    result = machine.apply(expect=6)
    assert Counter(machine.statuses().values()) == {"uploaded": 24, "failed": 13}
    assert 'overflow: ["lab/data-{n}"]' in result.problems[0].message
    assert machine.resolved()["complete"] is False
    assert (len(requests(hub, "commit", 400)), result.state) == (1, "failed")


def test_1425_files_take_few_commits_and_requests(hub, example):
    machine = example("slow_upload")
    machine.apply()
    assert len(requests(hub, "commit")) == 2
    assert len(hub.requests) <= 50
    assert not any(request.status == 504 for request in hub.requests)
    assert data_files(hub) == sorted(f"slow_upload/{path}" for path in tree(machine.root))
    for commit in hub.commits("lab/data")[1:]:
        assert len(commit.added) <= 1000
        assert sum("/__uploader/" in path for path in commit.added) == 1


def test_a_rehearsal_shows_a_reroute_and_cannot_pass_for_the_real_thing(hub, example):
    machine = example("full_repo")
    done = machine.cli("apply", "--sandbox", machine.folder / "sandbox", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["rehearsal"], result["reroutes"][0]["to"]) == (0, True, "lab/data-2")
    assert "REHEARSAL" in done.stderr
    assert (
        json.loads((machine.folder / "sandbox/full_repo.resolved.json").read_text())["endpoint"] == "sandbox"
    )
    assert not machine.resolved_path.exists()
    machine.apply(expect=2, sandbox=machine.folder / "sandbox", delete=True)
    machine.apply(expect=2, sandbox=machine.folder / "sandbox", resolved=machine.resolved_path)
    assert hub.requests == []
