"""The code that `report` prints is run here, with `datasets` standing in only as far as its globs."""

import sys
from types import SimpleNamespace

import fsspec
import pytest
import yaml

import uploader
from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import tensor, tree
from uploader import filesystem

pytestmark = pytest.mark.hub

MODEL = {"config.json": b"{}", "model.safetensors": tensor(1)}
FILES = {f"merged/{name}": content for name, content in MODEL.items()} | {
    "judge/c0/a.jsonl": b'{"n": 0}\n',
    "judge/c1/a.jsonl": b'{"n": 1}\n',
    "judge/other.jsonl": b'{"m": 2}\n',
    'odd/``` "[1]".csv': b"a,b\n1,2\n",
    "log.txt": b"done",
    "raw/a/0.json": b"0",
    "raw/b/1.json": b"1",
}
ARTIFACTS = [
    {"name": "merged", "files": "merged/"},
    {"name": "judge", "files": "judge/c*/*", "pack": True},
    {"name": "odd", "files": "odd/"},
    {"name": "other", "files": "judge/other.jsonl"},
    {"name": "raw", "files": "raw/"},
    {"name": "log", "files": "log.txt"},
]


@pytest.mark.parametrize("naming", ["not found by name", "a mapping with a parameter"])
def test_the_code_in_the_report_loads_each_artifact(hub, pod, monkeypatch, tmp_path, request, naming):
    request.addfinalizer(filesystem.disconnect)
    monkeypatch.setenv("UPLOADER_MANIFESTS", str(tmp_path / "nowhere"))
    monkeypatch.setitem(
        sys.modules,
        "datasets",
        SimpleNamespace(
            load_dataset=lambda kind, data_files: [f.path for f in fsspec.open_files(data_files)]
        ),
    )
    machine, params = pod(FILES, artifacts=ARTIFACTS), None
    source = machine.manifest
    if "mapping" in naming:
        source = yaml.safe_load(source.read_text()) | {"root": str(machine.root), "params": {"seed": None}}
        params = {"seed": 7}
    uploader.apply(source, params=params)
    code = uploader.report(source, params=params).markdown.split("\n```python\n")[1].split("\n```\n")[0]
    names, after = {"manifest": source}, {}
    for block in code.split("\n\n"):
        exec(block, names)
        after[block.splitlines()[0]] = dict(names)
    assert tree(after["# merged"]["folder"]) == MODEL
    assert after["# judge"]["table"].to_dict("list") == {"n": [0]}
    assert after["# odd"]["table"].to_dict("list") == {"a": [1], "b": [2]}
    assert after["# other"]["table"].to_dict("list") == {"m": [2]}
    assert after["# log"]["file"].read_bytes() == b"done"
    if params:
        assert tree(after["# raw"]["folder"]) == {"a/0.json": b"0", "b/1.json": b"1"}
    else:
        assert [file.open().read() for file in names["files"]] == [b"0", b"1"]
    assert names.get("rows") == (None if params else ["r/judge/c0/a.jsonl", "r/judge/c1/a.jsonl"])
