"""What a round looks like from a machine that has nothing but its manifest."""

import shutil

import pytest

from tests.search.shared_worker import shared_worker
from tests.support import tree


@pytest.fixture(autouse=True)
def one_worker(hub, monkeypatch, spare_workers, tmp_path_factory):
    """For modules whose tests run many commands each: starting the worker is most of a command's time."""
    home = tmp_path_factory.getbasetemp() / "hf"
    shutil.rmtree(home, ignore_errors=True)
    monkeypatch.setenv("HF_HOME", str(home))
    with shared_worker(monkeypatch, spare_workers):
        yield


def warned(result, kind):
    return sorted(warning.path or "" for warning in result.warnings if warning.kind == kind)


def reader_of(pod, machine):
    reader = pod()
    shutil.copy(machine.manifest, reader.manifest)
    return reader


def assert_restorable(pod, machine, files, state="complete"):
    reader = reader_of(pod, machine)
    assert reader.verify().state == state
    reader.run("fetch", reader.folder / "fetched")
    assert tree(reader.folder / "fetched") == files
