"""Stand-ins for trainers. Each writes a save in its library's order, and pauses between any two writes.

A file is whole exactly if it has the bytes that `content` gives for some step, so no product code judges it.
"""

import itertools
import json
import os
import shutil

from tests.disk.test_torn import safetensors, saved_by_torch, zipped

_clock = itertools.count(1)


def content(name, step):
    if name.endswith(".safetensors"):
        return safetensors(f"{name} {step}".encode())
    if name.endswith(".json"):
        return json.dumps({"global_step": step, "best_model_checkpoint": "out/checkpoint-1"}).encode()
    if name == ".metadata":
        return b"\x80\x02V__0_0.distcp\nV__1_0.distcp\nI%d\n." % step
    return saved_by_torch() + zipped({f"{name}/{step}": b""})


class StandIn:
    """`FILES` make a checkpoint. Its job goes on from the one that `picked` names, and checks nothing."""

    FILES = ()
    KEEP_LAST = None

    def __init__(self, root, last_step):
        self.root, self._steps = root, range(1, last_step + 1)

    def step_of(self, folder):
        """None unless all its files are whole, and of one save."""
        paths = {name: folder / name for name in self.FILES}
        if not all(path.is_file() for path in paths.values()):
            return None
        held = {name: path.read_bytes() for name, path in paths.items()}
        return next((s for s in self._steps if all(held[n] == content(n, s) for n in held)), None)

    def whole_steps(self):
        folders = [self.root, *(path for path in self.root.glob("*") if path.is_dir())]
        return set(filter(None, map(self.step_of, folders)))

    def _numbered(self, start):
        folders = (path for path in self.root.glob(f"{start}*") if path.name.removeprefix(start).isdigit())
        return sorted(folders, key=lambda path: int(path.name.removeprefix(start)))

    def _write_all(self, folder, step):
        for name in self.FILES:
            whole = content(name, step)
            # Only the metadata of a distributed checkpoint is written under another name.
            for data in [whole] if name == ".metadata" else [b"", whole[:30], whole]:
                self._put(folder / name, data)
                yield

    def _put(self, path, data):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        os.utime(path, ns=(next(_clock) * 10**9,) * 2)

    def _remove(self, folder):
        for path in sorted(folder.iterdir()):
            path.unlink()
            yield
        shutil.rmtree(folder)

    def _wait(self):
        """Training takes far longer than saving."""
        for _ in range(200):
            next(_clock)


class Transformers(StandIn):
    """With a limit of two, of which one is the best: the first."""

    FILES = (
        "model-00001-of-00002.safetensors",
        "model-00002-of-00002.safetensors",
        "optimizer.pt",
        "trainer_state.json",
    )
    KEEP_LAST = {"dir": "checkpoint-*", "count": 1}  # noqa: RUF012

    def save(self, step):
        self._wait()
        yield from self._write_all(self.root / f"checkpoint-{step}", step)
        for folder in self._numbered("checkpoint-")[1:-1]:
            yield from self._remove(folder)

    def picked(self):
        return next(reversed(self._numbered("checkpoint-")), None)


class Renaming(Transformers):
    """As orbax does, and with no `keep_last`."""

    KEEP_LAST = None

    def save(self, step):
        self._wait()
        yield from self._write_all(temporary := self.root / f"checkpoint-{step}.tmp", step)
        temporary.rename(self.root / f"checkpoint-{step}")
        yield
        for folder in self._numbered("checkpoint-")[:-1]:
            yield from self._remove(folder)


class Lightning(StandIn):
    FILES = ("last.ckpt",)

    def save(self, step):
        self._wait()
        yield from self._write_all(self.root, step)

    def picked(self):
        return self.root if (self.root / "last.ckpt").exists() else None


class SavingOver(StandIn):
    FILES = ("model.safetensors", "optimizer.pt", "scheduler.pt")

    def save(self, step):
        self._wait()
        yield from self._write_all(self.root / "last", step)

    def picked(self):
        return self.root / "last" if (self.root / "last").exists() else None


class Distributed(StandIn):
    """It keeps one checkpoint, and names it in a file."""

    FILES = ("__0_0.distcp", "__1_0.distcp", ".metadata")
    KEEP_LAST = {"dir": "step-*", "count": 1}  # noqa: RUF012

    def save(self, step):
        self._wait()
        yield from self._write_all(self.root / f"step-{step}", step)
        yield from self._point_at(f"step-{step}")
        for folder in self._numbered("step-"):
            if folder.name != f"step-{step}":
                yield from self._remove(folder)

    def _point_at(self, name):
        for data in (b"", name.encode()):
            self._put(self.root / "latest.txt", data)
            yield

    def picked(self):
        pointer = self.root / "latest.txt"
        return self.root / pointer.read_text() if pointer.exists() else None


class Linking(Distributed):
    def _point_at(self, name):
        (self.root / "last").unlink(missing_ok=True)
        yield
        (self.root / "last").symlink_to(name)
        yield

    def picked(self):
        return self.root / "last" if os.path.lexists(self.root / "last") else None


STAND_INS = [Transformers, Renaming, Lightning, SavingOver, Distributed, Linking]
