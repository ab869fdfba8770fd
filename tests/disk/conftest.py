import pytest

from uploader.manifest.load import load_manifest
from uploader.manifest.rules import Rules

HEAD = "version: 1\nround: r\nrepos: {data: {id: lab/data}}\n"


@pytest.fixture(scope="module")
def rules_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("round") / "artifacts.yaml"

    def rules_of(text, **options):
        path.write_text(HEAD + text)
        return Rules(load_manifest(path), **options)

    return rules_of
