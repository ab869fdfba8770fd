"""fsspec's own tests for reading. Their files are made on the disk, and reach the filesystem by `apply`."""

import os
from pathlib import Path

import fsspec
import pytest
from fsspec.tests import abstract

from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import tree
from uploader import filesystem

pytestmark = pytest.mark.hub


def uploaded(local_fixture):
    @pytest.fixture
    def fixture(self, request, pod, monkeypatch):
        source = request.getfixturevalue(local_fixture)
        machine = pod({f"source/{path}": content for path, content in tree(Path(source)).items()})
        machine.apply()
        monkeypatch.setenv("UPLOADER_MANIFESTS", os.fspath(machine.folder))
        yield "r/source"
        filesystem.disconnect()

    return fixture


class TestGet(abstract.AbstractGetTests, abstract.AbstractFixtures):
    fs_bulk_operations_scenario_0 = uploaded("local_bulk_operations_scenario_0")
    fs_glob_edge_cases_files = uploaded("local_glob_edge_cases_files")
    fs_dir_and_file_with_same_name_prefix = uploaded("local_dir_and_file_with_same_name_prefix")
    fs_10_files_with_hashed_names = uploaded("local_10_files_with_hashed_names")

    @pytest.fixture
    def fs(self):
        return fsspec.filesystem("uploader")

    @pytest.fixture
    def fs_join(self):
        return lambda *names: "/".join(names)

    @pytest.fixture
    def fs_path(self):
        return "r"

    @pytest.fixture
    def supports_empty_directories(self):
        return False

    def test_get_directory_recursive(self, fs, pod, monkeypatch, tmp_path):
        """fsspec's version writes its file itself."""
        machine = pod({"src/file": b""})
        machine.apply()
        monkeypatch.setenv("UPLOADER_MANIFESTS", os.fspath(machine.folder))
        for expected in (["file"], ["file", "src/file"]):
            fs.get("r/src", os.fspath(tmp_path / "target"), recursive=True)
            assert sorted(tree(tmp_path / "target")) == expected
        filesystem.disconnect()
