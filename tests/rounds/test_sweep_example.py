"""examples/sweep, from its outputs to a machine that has only the manifest."""

import runpy
import shutil
import subprocess

import pytest

import uploader
from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import PROJECT, data_files, named, outcome, tree

pytestmark = [pytest.mark.hub, pytest.mark.rules]

MANIFEST = PROJECT / "examples/sweep/artifacts.yaml"
MAKE_OUTPUTS = runpy.run_path(str(PROJECT / "examples/make_outputs.py"))


def test_a_sweep_lands_with_a_prefix_for_each_cell_and_comes_back_whole(hub, tmp_path, monkeypatch):
    assert len(MANIFEST.read_text().splitlines()) < 30
    pod, laptop, files = tmp_path / "pod", tmp_path / "laptop", MAKE_OUTPUTS["sweep"]()
    for machine in (pod, laptop):
        machine.mkdir()
        shutil.copy(MANIFEST, machine)
    MAKE_OUTPUTS["write"]("sweep", pod / "out")
    uploader.check(pod, strict=True)
    (pod / "out/evals/pirate_seed2").rename(tmp_path / "forgotten")
    assert named(outcome(uploader.plan, pod), "missing")
    (tmp_path / "forgotten").rename(pod / "out/evals/pirate_seed2")

    result = uploader.apply(pod)
    assert (result.state, result.matched, result.warnings) == ("complete", len(files), [])
    cells = {path.split("/")[1].replace("_seed", "/seed") for path in files if path.startswith("evals/")}
    assert len(cells) == 32
    assert data_files(hub) == sorted(f"sweep/{cell}/scores.json" for cell in cells)
    names = ["adapter/adapter_config.json", "adapter/adapter_model.safetensors"]
    names += ["merged/config.json", "merged/model.safetensors"]
    assert data_files(hub, "lab/models", "model") == sorted(f"sweep/{c}/{n}" for c in cells for n in names)

    (pod / "out/remote.git").rename(tmp_path / "remote.git")
    shutil.rmtree(pod)
    monkeypatch.setenv("XDG_CACHE_HOME", str(laptop / "cache"))
    assert uploader.verify(laptop).state == "complete"
    uploader.fetch(laptop, laptop / "out")
    figures = [each.file for each in uploader.locate(laptop, "figures/").files]
    [(status, revision)] = {(file.status, file.revision) for file in figures}
    assert (status, len(figures)) == ("in-git", 8)
    paper = laptop / "out/paper"
    subprocess.run(
        ["git", "clone", "-q", "--no-checkout", f"git.test:{tmp_path}/remote.git", paper], check=True
    )
    subprocess.run(["git", "-C", paper, "checkout", "-q", revision], check=True)
    assert {path: content for path, content in tree(laptop / "out").items() if "/.git/" not in path} == files
    verified = uploader.verify(laptop)
    assert (verified.scope, verified.disk, verified.matched) == ("round", len(files), len(files))
