import os

import pytest

from uploader.errors import UploaderError
from uploader.manifest.load import load_manifest, load_round


@pytest.fixture(autouse=True)
def fleet(write, tmp_path, monkeypatch):
    write(file="m/plain/artifacts.yaml", round="sweep_12")
    write(file="m/jobs/artifacts.yaml", params="{kind: , seed: 1}", round='"job_{kind}_{seed}"')
    write("round: [", file="m/broken/artifacts.yaml")
    (tmp_path / ".git").mkdir()
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def refusal(*arguments):
    with pytest.raises(UploaderError) as raised:
        load_manifest(*arguments)
    [problem] = raised.value.problems
    return problem


def test_a_name_is_looked_up_in_the_work_tree(tmp_path):
    assert load_manifest("sweep_12").path.resolve() == tmp_path / "m/plain/artifacts.yaml"
    assert load_manifest("job_a_07").params == {"kind": "a", "seed": "07"}


def test_a_manifest_of_that_path_comes_first_but_a_mere_folder_does_not(write):
    os.mkdir("sweep_12")
    assert load_manifest("sweep_12").round == "sweep_12"
    write(file="work/sweep_12/artifacts.yaml", round="other")
    assert (load_manifest("sweep_12").round, load_round("sweep_12").round) == ("other", "sweep_12")


def test_the_variable_replaces_the_work_tree(write, tmp_path, monkeypatch):
    write(file="elsewhere/artifacts.yaml", round="far")
    folders = ["absent", "elsewhere", "elsewhere/.", "m/jobs"]
    monkeypatch.setenv("UPLOADER_MANIFESTS", os.pathsep.join(f"{tmp_path}/{folder}" for folder in folders))
    assert [load_manifest(name).round for name in ("far", "job_a_1")] == ["far", "job_a_1"]
    assert refusal("sweep_12").kind == "no-manifest"


def test_an_unknown_name_gets_the_nearest_first_and_what_could_not_be_read():
    problem = refusal("sweep_13")
    assert (problem.kind, problem.exit_code) == ("no-manifest", 3)
    assert "use one of `sweep_12`, `job_{kind}_{seed}`" in problem.message
    assert "may hold it: `../m/broken/artifacts.yaml`" in problem.message


def test_a_broken_manifest_of_that_very_round_gives_its_errors(write):
    write(file="m/twin/artifacts.yaml", round="job_a_1", ignor="[]")
    assert refusal("job_a_1").kind == "unknown-key"
    assert load_manifest("job_a_2").round == "job_a_2"


def test_two_manifests_that_fit_are_both_named(write):
    write(file="m/twin/artifacts.yaml", round="job_a_1")
    problem = refusal("job_a_1")
    assert problem.kind == "ambiguous-round"
    assert "../m/jobs/artifacts.yaml --set kind=a --set seed=1; ../m/twin/artifacts.yaml." in problem.message
    assert load_manifest("../m/jobs/artifacts.yaml", {"kind": "a", "seed": 1}).round == "job_a_1"


def test_a_value_settles_a_name_that_can_be_cut_in_two_ways():
    assert refusal("job_a_b_1").kind == "ambiguous-round"
    assert load_manifest("job_a_b_1", {"seed": 1}).params == {"kind": "a_b", "seed": "1"}
    assert refusal("job_a_1", {"seed": 2}).exit_code == 2


@pytest.mark.parametrize("path", ["artifcts.yaml", "absent/r"])
def test_a_mistyped_path_is_never_a_name(write, path):
    write(file="m/any/artifacts.yaml", params="{tag: }", round='"{tag}"')
    assert refusal(path).message.endswith("No such file or directory; check the path")


def test_outside_a_work_tree_the_variable_is_advised(tmp_path):
    (tmp_path / ".git").rmdir()
    assert refusal("sweep_12").message.endswith("set UPLOADER_MANIFESTS")
