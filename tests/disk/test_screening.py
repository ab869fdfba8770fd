import os
from pathlib import Path

import pytest

from tests.disk.helpers import Pass
from tests.support import everything, fake_token
from uploader.disk.screening import secret_problems
from uploader.index.files import Files

TOKEN = fake_token().encode()
# With letters on both sides, as in a protobuf, it has no shape any more.
BURIED = b"\0\x08" + b"Z" + TOKEN + b"Judgement\0"
FOUND = b'{"token": "%s"}' % TOKEN


def held_back(done, items=None, **options):
    return sorted(p.path for p in secret_problems(Files(items or done.disk.declared), done.hasher, **options))


def test_a_credential_that_was_found_leaves_in_no_file_but_weights_and_archives(pod):
    copies = ["run.wandb", "state.pkl", "training_args.bin"]
    exempt = ["model.safetensors", "pytorch_model-00001.bin", "code.tar.gz"]
    machine = pod(dict.fromkeys(copies + exempt, BURIED) | {"clean.pkl": bytes(9), "glued": BURIED[2:-1]})
    machine.write({"across chunks.npy": bytes(2**21 - 20) + BURIED})
    assert held_back(Pass(machine)) == []
    machine.write({"metadata.json": FOUND})
    expected = sorted([*copies, "glued", "across chunks.npy", "metadata.json"])
    assert held_back(Pass(machine)) == held_back(Pass(machine)) == expected
    machine.write({"metadata.json": b"{}"})
    expected.remove("metadata.json")
    assert held_back(Pass(machine)) == expected
    machine.declare(artifacts=everything(allow_secrets=expected))
    assert held_back(Pass(machine)) == []
    assert not any(TOKEN[3:] in file.read_bytes() for file in machine.cache.iterdir())


def test_a_binary_log_is_scanned_by_shape_too(pod):
    assert held_back(Pass(pod({"events.out.tfevents.1": b"\0" + FOUND}))) == ["events.out.tfevents.1"]


def test_a_credential_counts_whichever_wave_it_is_found_in(pod):
    machine = pod({"log.pkl": BURIED, "metadata.json": FOUND})
    done = Pass(machine)
    log, metadata = done.disk.declared
    assert (held_back(done, [metadata]), held_back(done, [log])) == (["metadata.json"], ["log.pkl"])
    machine.forget()
    done = Pass(machine)
    del done.hasher.digests["metadata.json"]
    assert held_back(done, [log], later=[metadata]) == ["log.pkl"]


@pytest.mark.parametrize("place", ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "token", "stored_tokens"])
def test_the_machines_own_token_is_known_whatever_its_shape(pod, monkeypatch, place):
    own = "a token of no known shape"
    machine = pod({"a.pkl": b"\0" + own.encode(), "b.txt": own.encode(), "clean": b"1"})
    assert held_back(Pass(machine)) == []
    if place.isupper():
        monkeypatch.setenv(place, own)
    else:
        Path(os.environ["HF_HOME"]).mkdir()
        text = own if place == "token" else f"[work]\nhf_token = {own}"
        Path(os.environ["HF_HOME"], place).write_text(text + "\n")
    done = Pass(machine)
    problems = list(secret_problems(done.disk.declared, done.hasher))
    assert [problem.path for problem in problems] == ["a.pkl", "b.txt"]
    assert own not in str(problems)


def test_a_file_that_cannot_be_searched_is_held_back(pod):
    machine = pod({"log.pkl": BURIED, "metadata.json": FOUND})
    done = Pass(machine)
    (machine.root / "log.pkl").unlink()
    assert held_back(done) == ["log.pkl", "metadata.json"]
