import shutil

import pytest

from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import before, everything, named, tensor, tree

pytestmark = [pytest.mark.hub, pytest.mark.rules]


def test_two_roots_share_a_shard_are_deleted_and_come_back_under_their_names(hub, pod):
    keys = {"root": {"models": "out/m/1", "evals": "out/e"}, "artifacts": everything(pack=True)}
    weights = tensor(1, 1_100_000)
    machine = pod({"m/1/a.json": b"1", "m/1/w.bin": weights, "e/b.json": b"2", "e/late.json": b"3"}, **keys)
    before(hub, "paths-info", lambda: machine.write({"e/late.json": b"4"}))
    assert named(machine.apply(expect=4), "changed") == ["evals/late.json"]
    assert (len(machine.apply(delete=True).deleted), tree(machine.root)) == (4, {})
    shutil.rmtree(machine.root / "e")
    assert named(machine.apply(expect=4), "root") == [str(machine.root / "e")]
    machine.apply(partial=True)
    other = pod(**keys)
    expected = {"models/a.json": b"1", "models/w.bin": weights, "evals/b.json": b"2", "evals/late.json": b"4"}
    assert other.fetched() == expected
    assert other.verify(root=other.folder / "fetched").matched == 4
