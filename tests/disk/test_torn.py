import io
import json
import zipfile
from pathlib import Path

import pytest

from uploader.disk.references import words_of
from uploader.disk.torn import Ending, ending_of

SAVED = Path(__file__).parent / "saved_by_torch"
WHOLE = sorted(path.name for path in SAVED.glob("whole*"))


def safetensors(data):
    header = {"__metadata__": {}, "w": {"dtype": "U8", "shape": [len(data)], "data_offsets": [0, len(data)]}}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return content.getvalue()


def saved_by_torch(without=None, protocol=2):
    with zipfile.ZipFile(SAVED / f"whole_protocol_{protocol}.pt") as archive:
        names = (name for name in archive.namelist() if not (without and name.endswith(without)))
        return zipped({name: archive.read(name) for name in names})


@pytest.fixture
def is_cut(tmp_path):
    def is_cut(name, content):
        (tmp_path / name).write_bytes(content)
        return ending_of(str(tmp_path / name)) is Ending.CUT_SHORT

    return is_cut


@pytest.mark.parametrize("name", [*WHOLE, "dcp/__0_0.distcp"])
def test_a_whole_file_is_never_cut_short_and_any_start_of_it_is(is_cut, name):
    content, name = (SAVED / name).read_bytes(), Path(name).name
    assert not is_cut(name, content)
    lengths = range(15, 300 if "legacy" in name else len(content), 7)
    if name.endswith(".distcp"):
        lengths = [length for length in lengths if content[length - 22 : length - 18] != b"PK\x05\x06"]
    assert [length for length in lengths if not is_cut(name, content[:length])] == []


@pytest.mark.parametrize("name", ["raised.pt", "raised_legacy.pt"])
def test_a_save_that_raised_is_cut_short(name):
    assert ending_of(str(SAVED / name)) is Ending.CUT_SHORT


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("without", [None, "data/0", "data/1", "data/2"])
def test_a_valid_archive_that_lacks_a_storage_is_cut_short(is_cut, protocol, without):
    for name in ("last.ckpt", "random_states_0.pkl", "model_best.pth.tar", "pytorch_model.bin"):
        assert is_cut(name, saved_by_torch(without, protocol)) == bool(without)


@pytest.mark.parametrize("size", [0, 1, 7, 8, 9, 4096, 3_000_000])
def test_whole_safetensors_of_any_size(is_cut, size):
    content = safetensors(bytes(size))
    assert (is_cut("w.safetensors", content), is_cut("w.safetensors", content[:-1])) == (False, True)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("w.safetensors", b"", True),
        ("optimizer.pt", b"", True),
        ("pytorch_model.bin", b"", True),
        ("trainer_state.json", b"", True),
        ("trainer_state.json", b'{"global_step": ', True),
        ("trainer_state.json", b'\xef\xbb\xbf{"global_step": 1}', False),
        ("params.npz", b"", True),
        ("tokens.bin", b"", False),
        ("__1_0.distcp", b"", False),
        ("train.pt", "Isto é português.".encode(), False),
        ("w.safetensors", b"version https://git-lfs", False),
        ("w.safetensors", b"a header{ it is not", False),
        ("w.safetensors", b"\x08" + bytes(7) + b'{"a": 1}', False),
        ("optimizer.pt", b"\x80\x02 a pickle", False),
        ("arrays.npz", zipped({"version.npy": b"1"}), False),
        ("other.zip", zipped({"a/data.pkl": b"storage, but no pickle"}), False),
        ("other.zip", zipped({}), False),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else value,
)
def test_empty_files_and_names_that_only_look_like_a_format(is_cut, name, content, expected):
    assert is_cut(name, content) is expected


def test_nothing_is_unpickled(is_cut, tmp_path):
    pickled = b"cos\nmkdir\n(V%s/storage\ntR." % bytes(tmp_path)
    assert not is_cut("w.pt", zipped({"w/data.pkl": pickled}))
    (tmp_path / ".metadata").write_bytes(pickled)
    assert (words_of(str(tmp_path / ".metadata"), 1000), (tmp_path / "storage").exists()) == ([], False)


def test_a_distributed_checkpoint_names_its_parts():
    assert words_of(str(SAVED / "dcp/.metadata"), 10**6) == ["__0_0.distcp"]
