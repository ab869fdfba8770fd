"""Searches for a sequence in which a round that once had a whole checkpoint has none, or resumes from half.

Passes fall between any two writes of a trainer, with no time to settle and no open file to go by.
For a long run: SEARCH_TRAINERS=1000 SEARCH_SEED=5 pytest -s tests/search/test_trainers.py
"""

import itertools
import json
import os
import random
import shutil
from collections import Counter

import pytest

import uploader
from tests.search.stand_ins import STAND_INS
from tests.search.world import Fault
from tests.support import outcome, tree

pytestmark = [pytest.mark.hub, pytest.mark.sweep]

SEQUENCES = int(os.environ.get("SEARCH_TRAINERS", "12"))
SEED = int(os.environ.get("SEARCH_SEED", "0"))
EVENTS, LAST_STEP = 12, 60


class Training:
    def __init__(self, hub, stage, folder, monkeypatch, seed):
        self._hub, self._stage, self._folder, self._monkeypatch = hub, stage, folder, monkeypatch
        self._random, self._kind = random.Random(seed), STAND_INS[seed % len(STAND_INS)]
        self.repo, self.log, self._machines = f"trainers{seed}/data", [self._kind.__name__], itertools.count()
        artifact = {"name": "all", "files": "**"}
        if self._kind.KEEP_LAST and self._random.random() < 0.7:
            artifact["keep_last"] = self._kind.KEEP_LAST
        repos = {"data": {"id": self.repo}}
        self._manifest = {"version": 1, "round": "r", "root": "out", "repos": repos, "artifacts": [artifact]}
        # The latest step that the round has had whole, and the latest that a new pod would have picked.
        self._safe_step = self._resumable_step = 0
        hub.create_repo(self.repo, private=True)

    def play(self, counts):
        self._start()
        # Nothing shows that a very first save is unfinished, so passes begin after it.
        self._finish_a_save()
        self.run.make_a_pass(20)
        self._check_the_round()
        for _ in range(EVENTS):
            for _ in range(self._random.randint(0, 20)):
                next(self._writes)
            [event] = self._random.choices(
                ["passes", "killed", "preempted", "fails", "crashes"], [8, 1, 1, 1, 1]
            )
            self._take(event)
            counts[event] += 1
            self._check_the_round()
            if event != "passes":
                self._start()
        self._finish_a_save()
        self._become(self._pod)
        assert not (result := self.run.end(0, 20)).exit_code, result.problems
        assert max(self._fetched().whole_steps()) == max(self._trainer.whole_steps())

    def _take(self, event):
        fault = None
        if self._random.random() < 0.2:
            fault = Fault(self._random.choice(["cut off", "killed"]), self._random.randint(0, 2), "commit")
        sizes = {path: len(data) for path, data in tree(self._trainer.root).items()}
        self.log.append(f"{event}, with a fault: {bool(fault)}, on {sizes}")
        self._become(self._pod)
        self._hub.intercept, budget = fault, 0 if fault else 20
        if event == "passes":
            self.run.make_a_pass(budget)
        elif event == "killed":
            self.run.kill()
        elif event == "preempted":
            self.run.preempt(budget)
        else:
            self.run.end(1 if event == "fails" else -9, budget)
        self._hub.intercept = None

    def _start(self):
        self._pod = self._machine()
        self.run = self._stage.start(self._pod, "train", "code", resume=True)
        assert self.run.has_started, self.run.result.problems
        self._trainer = self._kind(self._pod / "out", LAST_STEP)
        picked = self._trainer.picked()
        step = self._trainer.step_of(picked) if picked else 0
        self.log.append(f"resumes from {step}: {sorted(tree(self._trainer.root))}")
        assert step is not None, "the job is given half a save, or a pointer to nothing"
        assert step >= self._resumable_step, "the job goes back before a checkpoint that the round had"
        self._safe_step = self._resumable_step = step
        self._writes = self._train(step + 1)

    def _train(self, first):
        for step in itertools.count(first):
            yield from self._trainer.save(step)
            yield "saved"

    def _finish_a_save(self):
        assert "saved" in self._writes

    def _check_the_round(self):
        fetched = self._fetched()
        step = max(fetched.whole_steps(), default=0)
        self.log.append(f"    the round has step {step}: {sorted(tree(fetched.root))}")
        assert step >= max(self._safe_step, 1), "the round has lost its last whole checkpoint"
        self._safe_step = step
        if picked := fetched.picked():
            self._resumable_step = max(self._resumable_step, fetched.step_of(picked) or 0)

    def _fetched(self):
        reader = self._machine()
        result = outcome(uploader.fetch, reader, reader / "out", unfinished=True, say=lambda line: None)
        assert not result.exit_code, result.problems
        return self._kind(reader / "out", LAST_STEP)

    def _machine(self):
        machine = self._folder / f"machine{next(self._machines)}"
        machine.mkdir(parents=True)
        (machine / "artifacts.yaml").write_text(json.dumps(self._manifest))
        self._become(machine)
        return machine

    def _become(self, machine):
        self._monkeypatch.setenv("XDG_CACHE_HOME", str(machine / "cache"))


def test_a_round_that_once_had_a_whole_checkpoint_always_has_one(hub, staging, tmp_path, monkeypatch):
    counts, broken, (_, stage) = Counter(), [], staging
    for seed in range(SEED, SEED + SEQUENCES):
        # With 0, a save has paused for longer than a pass waits for it.
        monkeypatch.setattr("uploader.upload.torn_saves._LONGEST_PAUSE_IN_A_SAVE_NS", seed % 5 * 10**11)
        monkeypatch.setenv("HF_HUB_DISABLE_XET", "0" if seed // len(STAND_INS) % 2 == 0 else "1")
        training = Training(hub, stage, tmp_path / str(seed), monkeypatch, seed)
        try:
            training.play(counts)
        except AssertionError as error:
            broken.append(seed)
            print(f"\nSEED {seed}", *training.log, f"SEED {seed} BREAKS: {str(error)[:300]!r}", sep="\n")
        finally:
            if training.run.has_started and not training.run.result:
                training.run.kill()
            counts.update(sequences=1)
            hub.delete_repo(training.repo)
            hub.requests.clear()
            shutil.rmtree(tmp_path / str(seed))
    print(dict(counts))
    assert broken == []
