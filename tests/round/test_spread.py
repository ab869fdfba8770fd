import pytest

from tests.values import ledger_of
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, Record
from uploader.manifest.load import load_manifest
from uploader.manifest.rules import Rules
from uploader.round.spread import divided_artifacts

MANIFEST = {
    "version": 1,
    "round": "r",
    "repos": {"data": {"id": "lab/data", "overflow": ["lab/data-{n}"]}},
    "artifacts": [{"name": "judge", "files": "judge/"}, {"name": "logs", "files": "logs/"}],
}


@pytest.mark.parametrize(
    ("places", "sent", "shares"),
    [
        (
            {"judge/a": "", "judge/b": "", "judge/c": "-2"},
            "judge/c",
            ["2 files in lab/data, 1 file in lab/data-2"],
        ),
        ({"judge/a": "", "judge/b": "-2", "logs/a": "-2"}, "logs/a", []),
        ({"judge/a": "", "logs/a": "-2"}, "logs/a", []),
        ({"old/a": "", "old/b": "-2"}, "old/b", []),
    ],
)
def test_a_pass_warns_of_the_divided_artifacts_that_it_added_to(places, sent, shares):
    entries = [
        Entry(
            path, path, "renamed", 1, 0, "", Repo(f"lab/data{suffix}", "dataset"), "", (Blob.of(path, b""),)
        )
        for path, suffix in places.items()
    ]
    warnings = divided_artifacts(Rules(load_manifest(MANIFEST)), ledger_of([Record(entries)], str), [sent])
    assert [warning.message.split(". ")[0] for warning in warnings] == [
        f"artifact `judge` is divided: {each}" for each in shares
    ]
