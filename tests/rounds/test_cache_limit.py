"""The cache keeps within its limit, but for what is in use."""

import subprocess
import sys

import pytest

import uploader
from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import outcome, tensor, tree

pytestmark = [pytest.mark.hub, pytest.mark.rules]
FILES = {f"{number}/w.bin": tensor(number, 100_000) for number in range(6)}


@pytest.fixture
def manifest(hub, pod, monkeypatch):
    machine = pod(FILES)
    machine.apply()
    monkeypatch.setenv("UPLOADER_CACHE_SIZE", "250 kB")
    return machine.manifest


def test_a_folder_stays_while_its_process_lives_and_goes_afterwards(manifest):
    code = f"import uploader; print(uploader.fetch_dir({str(manifest)!r}, '0'), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as other:
        folder = uploader.cache().folder / other.stdout.readline().strip()
        for number in (1, 2, 3):
            assert uploader.read_file(manifest, f"{number}/w.bin") == FILES[f"{number}/w.bin"]
        assert tree(folder) == {"w.bin": FILES["0/w.bin"]}
        assert uploader.cache().size < 260_000
        other.communicate("\n")
    for number in (4, 5):
        uploader.read_file(manifest, f"{number}/w.bin")
    assert (folder.exists(), uploader.cache().size < 260_000) == (False, True)


def test_a_folder_larger_than_the_limit_is_handed_out_whole(manifest):
    assert tree(uploader.fetch_dir(manifest, ".")) == FILES


def test_a_limit_that_is_no_size_is_named(monkeypatch):
    monkeypatch.setenv("UPLOADER_CACHE_SIZE", "plenty")
    assert "UPLOADER_CACHE_SIZE" in outcome(uploader.cache).problems[0].message
