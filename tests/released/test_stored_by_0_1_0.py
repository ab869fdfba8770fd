"""The round that 0.1.0 stored still opens."""

import json
import shutil

import pytest

import uploader
from tests.released.stored import STORED, replay
from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import outcome, requests, stored_bytes, tree

pytestmark = pytest.mark.hub

UPLOADED = tree(STORED / "disk/out")
del UPLOADED["optimizer.pt"], UPLOADED["train.out"]


@pytest.fixture
def manifest(hub, tmp_path):
    return replay(hub, tmp_path / "pod")


def rows_beside(manifest):
    document = json.loads(manifest.with_name("artifacts.resolved.json").read_text())
    return {row["path"]: row for row in document["files"]}


def keeps(released_rows, rows):
    return rows.keys() == released_rows.keys() and all(
        row.items() <= rows[path].items() for path, row in released_rows.items()
    )


def test_it_verifies_against_its_disk_until_a_part_is_lost(hub, manifest):
    assert hub.is_lfs("lab/data", "r/plain/tensor.npy")
    result = uploader.verify(manifest, deep=True)
    assert (result.scope, result.matched, result.state) == ("round", len(UPLOADED) + 1, "unknown")
    assert [warning.kind for warning in result.warnings] == ["unknown-state"]
    hub.put("lab/data", delete=["r/split/draw.shard01.jsonl"])
    result = outcome(uploader.verify, manifest)
    assert (result.exit_code, {problem.path for problem in result.problems}) == (7, {"split/draw.jsonl"})


def test_its_records_alone_verify_locate_and_restore_it(manifest, tmp_path):
    rows = rows_beside(manifest)
    shutil.rmtree(manifest.with_name("out"))
    manifest.with_name("artifacts.resolved.json").unlink()
    assert uploader.verify(manifest).scope == "records"
    located = {row["path"]: row for row in uploader.locate(manifest).to_json()["files"]}
    assert located.keys() == rows.keys()
    # The records place a consolidated file where it was first stored.
    in_place = [path for path in rows if not path.startswith("consolidated/")]
    assert keeps({path: rows[path] for path in in_place}, {path: located[path] for path in in_place})
    uploader.fetch(manifest, tmp_path / "fetched")
    assert tree(tmp_path / "fetched") == UPLOADED


def test_it_unpacks_with_no_manifest(manifest, tmp_path):
    uploader.unpack("lab/data", "r", tmp_path / "unpacked")
    in_first_repo = (path for path in UPLOADED if not path.startswith(("late/", "adapter/")))
    expected = {path.replace("packed/", "raw/"): UPLOADED[path] for path in in_first_repo}
    assert tree(tmp_path / "unpacked") == expected


@pytest.mark.parametrize("has_resolved", [True, False])
def test_applying_it_again_commits_nothing(hub, manifest, has_resolved):
    rows = rows_beside(manifest)
    if not has_resolved:
        manifest.with_name("artifacts.resolved.json").unlink()
    result = uploader.apply(manifest)
    assert (result.complete, result.commits, requests(hub, "commit")) == (True, 0, [])
    now = rows_beside(manifest)
    assert {path: stored_bytes(hub, now[path], now[path]["revision"]) for path in UPLOADED} == UPLOADED
    # A row that is made anew may name any commit that holds the file.
    for row in () if has_resolved else rows.values():
        row.pop("revision", None)
    assert keeps(rows, now)


def test_its_resolved_manifest_stands_in_for_the_disk_and_the_hub(hub, manifest):
    for path in UPLOADED:
        (manifest.with_name("out") / path).unlink()
    assert uploader.plan(manifest).uploaded_before == len(UPLOADED)
    hub.intercept = lambda request, proceed: None
    located = uploader.locate(manifest, retry_budget=0).to_json()["files"]
    assert keeps(rows_beside(manifest), {row["path"]: row for row in located})


def test_its_census_is_believed(manifest):
    census = manifest.with_name("census.json")
    census.write_text(census.read_text().replace(' 10"', ' 500"'))
    counts = {repo.id: repo.files for repo in uploader.preflight(manifest, count=True, census=census).repos}
    assert (counts["lab/data"], counts["lab/data-2"]) == (501, 4)
