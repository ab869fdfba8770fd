"""The rounds that 0.2.0 stored still open, and mean what they meant."""

import pytest

from tests.released.stored import STORED_ROUNDS, replay_round
from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import requests

pytestmark = pytest.mark.hub
ROUNDS = sorted(path.stem for path in STORED_ROUNDS.glob("*.json"))


def assert_reads_as_stored(reader, stored):
    assert reader.verify(expect=stored["verify"]).state == stored["state"]
    assert reader.fetched(expect=None) == stored["files"]
    located = reader.run("locate", expect=None).files
    assert [[each.file.path, each.file.status] for each in located] == stored["located"]


@pytest.mark.parametrize("has_resolved", [False, True])
@pytest.mark.parametrize("name", ROUNDS)
def test_a_reader_gets_what_that_release_gave(hub, pod, name, has_resolved):
    stored = replay_round(hub, name)
    reader = pod(**stored["manifest"])
    if has_resolved:
        for file, content in stored["resolved"].items():
            (reader.folder / file).write_bytes(content)
    assert_reads_as_stored(reader, stored)
    assert requests(hub, "commit") == []
