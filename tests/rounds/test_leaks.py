"""No credential leaves the machine: not inside a container, not in a name, and not in a record."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import random
import sys
import tarfile
import zipfile
import zlib

import pytest

from tests.disk.helpers import Pass
from tests.support import everything, fake_token, named, requests, tensor
from uploader import limits
from uploader.disk.containers import Inside
from uploader.disk.screening import secret_problems

TOKEN, KEY = fake_token(), random.Random(3).randbytes(20).hex()
LARGE = limits.REGULAR_FILE_BYTES + 1


def zipped(members, method=zipfile.ZIP_STORED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def tarred(text, name="code/settings.py", mode="w:gz"):
    content, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size = len(text)
    with tarfile.open(fileobj=content, mode=mode) as archive:
        archive.addfile(member, io.BytesIO(text))
    return content.getvalue()


def as_torch_saves(value, size=100):
    return zipped(
        {"archive/data.pkl": pickle.dumps({"hub_token": value}, 2), "archive/data/0": tensor(1, size)}
    )


def containers(value):
    line, header = f"token: {value}\n".encode(), json.dumps({"__metadata__": {"key": value}}).encode()
    return {
        "training_args.bin": as_torch_saves(value),
        "last.ckpt": as_torch_saves(value, LARGE),
        "cut-short.pt": as_torch_saves(value)[:-30],
        "older.pth": b"".join(pickle.dumps(each, 2) for each in (1, {}, {"key": value})) + tensor(1),
        **{f"state-{protocol}.pkl": pickle.dumps([f"Bearer {value}", 1], protocol) for protocol in range(6)},
        "train.log.gz": gzip.compress(bytes(10) + line),
        "cut-short.log.gz": gzip.compress(line + tensor(1))[:-100],
        "rows.jsonl.bz2": bz2.compress(line),
        "rows.jsonl.xz": lzma.compress(line),
        "args.pkl.gz": gzip.compress(pickle.dumps({"key": value}, 2)),
        "code.tar.gz": tarred(line),
        "code.tar": tarred(line, mode="w"),
        "logs.tgz": tarred(gzip.compress(line), "train.log.gz"),
        "model.joblib": zlib.compress(pickle.dumps({"key": value}, 4) + bytes(10)),
        "code.zip": zipped({"settings.py": line}, zipfile.ZIP_DEFLATED),
        "lora.safetensors": len(header).to_bytes(8, "little") + header,
    }


def held_back(machine):
    done = Pass(machine)
    return sorted(problem.path for problem in secret_problems(done.disk.declared, done.hasher))


@pytest.mark.parametrize("name", containers(""))
def test_a_token_is_found_inside(pod, name):
    assert held_back(pod({name: containers(TOKEN)[name]})) == [name]


def test_a_value_of_the_environment_is_found_inside_all_once_it_is_known(pod, monkeypatch):
    machine = pod(containers(KEY) | {"config.json": json.dumps({"k": KEY}).encode()})
    assert held_back(machine) == []
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    assert held_back(machine) == sorted([*containers(""), "config.json"])


def test_a_member_that_is_for_credentials_holds_its_archive_back(pod):
    assert held_back(pod({"code.tar.gz": tarred(b"A=1", "code/.env"), "other.tgz": tarred(b"A=1")})) == [
        "code.tar.gz"
    ]


def test_one_limit_holds_for_all_that_a_file_unpacks_to(monkeypatch):
    monkeypatch.setattr("uploader.disk.containers.MOST_BYTES_INSIDE", 5_000_000)
    content = zipped({f"{n}.log.gz": gzip.compress(bytes(4_000_000)) for n in range(20)})
    assert (
        5_000_000 <= sum(map(len, Inside().texts(io.BytesIO(content), "logs.zip", len(content)))) < 8_000_000
    )


def test_what_only_looks_like_a_container_raises_no_alarm(pod):
    starts = [b"\x80\x04", b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\xff" * 8 + b"{"]
    names = ["a.pkl", "a.zip", "a.gz", "a.safetensors"]
    files = {
        f"{n}{name}": start + b"hf_and more words" + tensor(n)
        for n, start in enumerate(starts)
        for name in names
    }
    assert held_back(pod(files)) == []


@pytest.mark.hub
def test_large_weights_are_scanned_before_any_transfer(hub, pod, monkeypatch):
    assert named(pod({"last.ckpt": as_torch_saves(TOKEN, LARGE)}).apply(4), "secret") == ["last.ckpt"]
    assert not requests(hub, "preupload")


@pytest.mark.hub
def test_a_file_for_credentials_is_held_back_by_its_name(hub, pod):
    names = [".env", ".env.local", ".netrc", "home/.git-credentials"]
    machine = pod(dict.fromkeys([*names, ".env.example", "conda.env"], b"1"))
    assert named(machine.apply(4), "secret") == names


@pytest.mark.hub
def test_no_credential_goes_into_a_record(hub, pod, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", KEY)
    files = {"a": b"1", f"key={KEY}/a": b"2", f"{TOKEN}.pt": tensor(1)}
    keys = {"artifacts": everything(**{"except": "*.pt"}), "discard": [{"files": "*.pt", "reason": "large"}]}
    machine = pod(files, params={"note": "none"}, **keys)
    assert "the parameter note" in machine.apply(2, params={"note": KEY}).problems[0].message
    assert named(machine.apply(4, keep_going=True), "secret") == [f"key={KEY}/a"]
    machine.run("close", f"{KEY} and {TOKEN} have leaked")
    stored = b"".join(path.encode() + hub.read("lab/data", path) for path in hub.files("lab/data"))
    assert b"have leaked" in stored
    assert KEY.encode() not in stored
    assert TOKEN.encode() not in stored


@pytest.mark.hub
def test_a_credential_that_only_the_command_is_given_is_known(hub, pod):
    machine = pod({"a": b"1"})
    script = f"import os; open({str(machine.root / 'config.json')!r}, 'w').write(os.environ['X_API_KEY'])"
    result = machine.run("run", ["env", f"X_API_KEY={KEY}", sys.executable, "-c", script], expect=4)
    assert named(result, "secret") == ["config.json"]
