import pytest

from uploader.round.mixture import left_behind

IN_TURN = {"model.pt": 0, "optimizer.pt": 1}
RANKS = {"rank0.pt": 0, "rank1.pt": 1}


@pytest.mark.parametrize(
    ("recorded", "now", "behind"),
    [
        (IN_TURN, {"model.pt": 100, "optimizer.pt": 130}, None),
        (IN_TURN, {"model.pt": 100, "optimizer.pt": 1}, "optimizer.pt"),
        (IN_TURN, {"model.pt": 200, "optimizer.pt": 101}, "optimizer.pt"),
        (IN_TURN, {"model.pt": 100}, "optimizer.pt"),
        (IN_TURN, {"model.pt": 0, "optimizer.pt": 100}, "model.pt"),
        ({"optimizer.pt": 0, "model.pt": 1}, {"optimizer.pt": 100, "model.pt": 130}, None),
        ({"optimizer.pt": 0, "model.pt": 1}, {"optimizer.pt": 200, "model.pt": 101}, "model.pt"),
        (IN_TURN | {"best.pt": 2}, {"model.pt": 100, "optimizer.pt": 101, "best.pt": 2}, None),
        (IN_TURN, {"model.pt": 100, "optimizer.pt": 101, "model_best.pt": 150}, None),
        (IN_TURN | {"scaler.pt": -5000}, {"model.pt": 100, "optimizer.pt": 101, "scaler.pt": -5000}, None),
        ({"a.ckpt": 0, "last.ckpt": 1}, {"a.ckpt": 0, "last.ckpt": 100}, None),
        (RANKS, {"rank0.pt": 103, "rank1.pt": 100}, None),
        (RANKS, {"rank0.pt": 100, "rank1.pt": 1}, "rank1.pt"),
        (RANKS, {"rank0.pt": 200, "rank1.pt": 101}, "rank1.pt"),
        ({"__0_0.distcp": 0, ".metadata": 1}, {"__0_0.distcp": 100, ".metadata": 1}, ".metadata"),
        ({"a.npy": 0, "needed.bin": 1}, {"a.npy": 100, "needed.bin": 1}, None),
        ({"needed.npz": 0, "needed.bin": 1}, {"needed.npz": 100, "needed.bin": 1}, "needed.bin"),
    ],
)
def test_the_recorded_save_shows_what_is_written_together(recorded, now, behind):
    recorded, now = (
        {name: (10**6 + time) * 10**9 for name, time in each.items()} for each in (recorded, now)
    )
    assert left_behind(now, recorded, lambda name: "needed" in name) == behind
