from textwrap import dedent

import pytest

from uploader.errors import UploaderError
from uploader.manifest.load import load_manifest

KEYS = {
    "version": "1",
    "round": "r1",
    "repos": '{data: {id: lab/data, overflow: ["lab/data-{n}"]}}',
    "artifacts": '[{name: all, files: "**"}]',
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a text, or a valid manifest with some top-level keys set, or left out with None."""
    monkeypatch.chdir(tmp_path)

    def write(text=None, /, file="artifacts.yaml", **keys):
        if text is None:
            text = "".join(f"{key}: {value}\n" for key, value in (KEYS | keys).items() if value is not None)
        path = tmp_path / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return file

    return write


@pytest.fixture
def load(write):
    def load(*text, values=None, allow_unset=False, **keys):
        return load_manifest(write(*text, **keys), values, allow_unset=allow_unset)

    return load


@pytest.fixture
def errors(load):
    def errors(*text, **keys):
        with pytest.raises(UploaderError) as raised:
            load(*text, **keys)
        assert raised.value.exit_code == 3
        return raised.value.problems

    return errors
