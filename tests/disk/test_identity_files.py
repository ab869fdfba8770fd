"""The identity in a root that several machines share."""

import threading
from dataclasses import replace

import pytest

from uploader.disk import identity_files
from uploader.disk.identity_files import IdentityFiles
from uploader.disk.roots import Roots
from uploader.formats.attempts import Attempt
from uploader.formats.identity import Holder, Identity

ELSEWHERE = Holder("another machine", 1, "1", "/mnt/volume")


@pytest.fixture
def root(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a").write_text("a")
    return tmp_path / "out"


def files_of(root, hub="hub", round_name="r"):
    return IdentityFiles(Roots.of(root), hub, round_name, 60, print)


def test_a_run_on_another_machine_is_alive_for_as_long_as_it_has_a_pulse(root, monkeypatch):
    monkeypatch.setattr(identity_files, "PULSE_SECONDS", 0.01)
    files, is_over = files_of(root), threading.Event()
    identity = Identity(Attempt("a"), holders={"run": ELSEWHERE})
    files.update(lambda _: identity)

    def beat():
        while not is_over.wait(0.01):
            files_of(root).beat("run")

    beating = threading.Thread(target=beat)
    beating.start()
    try:
        assert files.living(identity) == {"run"}
    finally:
        is_over.set()
        beating.join()
    monkeypatch.setattr(identity_files, "_SILENCE_SECONDS", 0.1)
    assert files.living(identity) == set()


def test_a_run_that_lives_on_this_machine_does_not_live_in_a_copy_of_its_root(root, monkeypatch):
    monkeypatch.setattr(identity_files, "_SILENCE_SECONDS", 0)
    files = files_of(root)
    identity = Identity(Attempt("a"), holders={"run": files.holder()})
    assert (files.living(identity), files_of(root.parent / "copy").living(identity)) == ({"run"}, set())
    assert files.living(replace(identity, holders={"run": files.holder()._replace(started="0")})) == set()


def test_each_hub_and_round_has_an_identity_of_its_own(root):
    files_of(root).update(lambda _: Identity(Attempt("a")))
    assert files_of(root).read().attempt.id == "a"
    assert (files_of(root, hub="rehearsal").read(), files_of(root, round_name="other").read()) == (None, None)
