import io
import json
import zipfile

import pytest

from uploader.disk.torn import is_cut_short

HEADER = json.dumps(
    {"__metadata__": {}, "w": {"dtype": "U8", "shape": [100], "data_offsets": [0, 100]}}
).encode()
SAFETENSORS = len(HEADER).to_bytes(8, "little") + HEADER + bytes(100)


def zipped():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("data.pkl", bytes(100))
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("w.safetensors", SAFETENSORS, False),
        ("w.safetensors", SAFETENSORS[:-1], True),
        ("w.safetensors", SAFETENSORS[:20], True),
        ("w.safetensors", b"", True),
        ("w.safetensors", b"of no known format", False),
        ("optimizer.pt", zipped(), False),
        ("optimizer.pt", zipped()[:-30], True),
        ("optimizer.pt", b"\x80\x02 a pickle", False),
        ("notes.txt", SAFETENSORS[:-1], False),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else value,
)
def test_only_a_format_that_tells_its_length_is_found_cut_short(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert is_cut_short(str(tmp_path / name)) is expected
