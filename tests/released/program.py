"""The fixture `released`: release 0.2.0 itself, as a program that a test can run."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import PROJECT

COMMIT = "09c0a39"


def extracted(session_folder):
    """The release's source, taken from git on first use."""
    source = session_folder / "uploader-0.2.0"
    if not source.exists():
        git = ["git", "-C", PROJECT]
        if not shutil.which("git") or subprocess.run([*git, "cat-file", "-e", COMMIT]).returncode:
            pytest.skip(f"0.2.0 is commit {COMMIT}, and this copy has no git history that holds it")
        archive = session_folder / "uploader-0.2.0.zip"
        subprocess.run([*git, "archive", "-o", archive, COMMIT, "uploader", "schema"], check=True)
        with zipfile.ZipFile(archive) as files:
            files.extractall(source)
    return source


@pytest.fixture
def released(hub, tmp_path, tmp_path_factory):
    """released("verify", manifest, expect=0) runs 0.2.0 against the test's sandbox, with a cache of its own.

    It returns the finished process. `expect=None` takes any exit code, and `cache=` names another cache.
    """
    source = extracted(tmp_path_factory.getbasetemp())

    def run(*arguments, expect=0, cache=tmp_path / "cache-0.2.0"):
        # The working folder comes first on the module path, so it must not be this project.
        process = subprocess.run(
            [sys.executable, "-m", "uploader", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(source), "XDG_CACHE_HOME": str(cache)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert expect in (None, process.returncode), process.stdout + process.stderr
        return process

    return run
