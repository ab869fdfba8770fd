"""Searches sequences of jobs, kills, resumes, reruns, copies and pods for one that breaks the four rules.

For a long run: SEARCH_JOBS=1000 SEARCH_SEED=5 pytest -s tests/search/test_jobs.py
Sequence N of a seed is the first of the seed `SEARCH_SEED + N`, so a failure names the seed that repeats it.
"""

import os
import random
from collections import Counter

import pytest

from tests.search.jobs_world import PODS

pytestmark = [pytest.mark.hub, pytest.mark.sweep]

SEQUENCES = int(os.environ.get("SEARCH_JOBS", "15"))
SEED = int(os.environ.get("SEARCH_SEED", "0"))
STEPS = 14
STORAGES = ("scratch", "repo", "scratch", "bucket")
NAMES = ("a", "b", "a.part", "a/x", "tmp/x", "log", "state", "db/x", "db/y")


class Player:
    """Chooses steps that fit the moment, so that few sequences are spent on refusals alone."""

    def __init__(self, world, seed, counts):
        self.world, self.random, self.counts = world, random.Random(seed), counts
        # Most teams do one thing at a time, and the deep cases lie there.
        self.has_shares, self.has_faults = self.random.random() < 0.4, self.random.random() < 0.4

    def play(self):
        for step in range(STEPS):
            busy = [number for number, pod in enumerate(self.world.pods) if pod.runs]
            pod = self.random.choice(busy) if busy and self.chance(0.65) else self.random.randrange(PODS)
            if self.world.pods[pod].runs:
                self.beside_a_job(pod)
            else:
                self.on_an_idle_pod(pod)
            if step % 4 == 3:
                self.take("gc")
        self.take("finish", pod=self.random.randrange(PODS))

    def beside_a_job(self, pod):
        which = self.random.randrange(len(self.world.pods[pod].runs))
        self.work(pod)
        act = self.pick(
            passes=9, ends=4, fails=2, preempted=2, killed=2, hands_over=2, wiped=1, joined=1, amended=1
        )
        if act == "passes":
            self.take("make_a_pass", pod=pod, which=which, **self.trouble(pod))
        elif act in ("ends", "fails"):
            self.take("end", pod=pod, which=which, status=int(act == "fails"), **self.trouble(pod))
        elif act == "preempted":
            self.take("preempt", pod=pod, which=which, fault=self.fault())
        elif act == "killed":
            self.take("kill", pod=pod, which=which)
        elif act == "hands_over" and (files := sorted(self.world.pods[pod].files())):
            self.take("apply", pod=pod, only=self.place(files), delete=self.chance(0.7))
        elif act == "wiped":
            self.take("wipe", pod=pod, keeps_identity=self.chance(0.5))
        elif act == "joined":
            self.take("start", **self.line(pod))
        elif act == "amended":
            self.amend()

    def on_an_idle_pod(self, pod):
        act = self.pick(starts=12, applies=4, wiped=2, copied=3, damaged=0.5, amended=1)
        sources = [n for n, other in enumerate(self.world.pods) if n != pod and other.files()]
        if act == "wiped":
            self.take("wipe", pod=pod, keeps_identity=self.chance(0.5))
        elif act == "copied" and sources:
            source = self.random.choice(sources)
            leaving_out = self.random.choice(
                [None, None, ".uploader", self.random.choice(sorted(self.world.pods[source].files()))]
            )
            self.take("copy", pod=pod, source=source, leaving_out=leaving_out)
            if self.chance(0.5):
                return
        elif act == "damaged":
            self.take("damage", pod=pod)
        elif act == "amended":
            self.amend()
            return
        if act == "starts" or self.chance(0.4) or not self.world.pods[pod].root.exists():
            self.take("start", **self.line(pod))
        else:
            if self.chance(0.5):
                self.work(pod)
            self.take("apply", pod=pod, **self.flags_of_apply(pod), **self.trouble(pod))

    def work(self, pod):
        for _ in range(self.random.randint(0, 3)):
            share = f"pod{pod}" if self.has_shares and self.chance(0.85) else "all"
            files, act = (
                sorted(self.world.pods[pod].files()),
                self.pick(writes=5, saves=3, deletes=3, same=0.5),
            )
            if act == "saves":
                self.take("save", pod=pod, folder=f"{share}/ck-{self.random.choice([1, 2, 3, 9, 10])}")
            elif act == "deletes" and files:
                self.take("delete", pod=pod, path=self.random.choice(files))
            elif act == "same":
                self.take(
                    "write", pod=pod, path=self.random.choice(["all/config", "all/state"]), content=b"same\n"
                )
            else:
                self.take("write", pod=pod, path=f"{share}/{self.random.choice(NAMES)}")

    def line(self, pod):
        way = self.pick(plain=3, resume=6, resume_only=1, take_over=2, fresh=2)
        flags = {"plain": {}, "resume_only": {"resume_only": "all/ck-"}}.get(way, {way: True})
        if way == "resume_only":
            flags = {"resume_only": f"all/ck-{self.random.choice([1, 2, 3, 9, 10])}/"}
        word, code = self.pick(train=6, other=1), self.pick(first=6, mended=1)
        return {"pod": pod, "word": word, "code": code, **flags, **self.share(pod, is_named=bool(flags))}

    def flags_of_apply(self, pod):
        way = self.pick(plain=6, settled=2, only=2, take_over=2, fresh=1, delete=1, keep_going=1, overwrite=1)
        files = sorted(self.world.pods[pod].files())
        if way == "only" and files:
            return {"only": self.place(files), "delete": self.chance(0.5)}
        flags = {} if way in ("plain", "only") else {way: True}
        return flags | self.share(pod, is_named=way in ("take_over", "fresh"))

    def share(self, pod, is_named):
        if not self.has_shares or self.chance(0.15):
            return {}
        if is_named or self.chance(0.6):
            return {"job": f"job{pod if self.chance(0.7) else self.random.randrange(PODS)}"}
        return {"partial": True}

    def place(self, files):
        path = self.random.choice(files)
        return path.rpartition("/")[0] + "/" if "/ck-" in path else path

    def amend(self):
        act, files = self.pick(one=3, all=1, close=2), sorted(self.world.model.restored)
        if act == "close":
            self.take("close")
        elif files:
            self.take("remove", only=self.place(files) if act == "one" else None)

    def fault(self):
        if not self.has_faults or self.chance(0.7):
            return None
        kind = self.random.choice(["lost reply", "cut off", "killed"])
        return (
            (kind, self.random.randint(0, 1), "commit")
            if self.chance(0.6)
            else (kind, self.random.randint(0, 15), "request")
        )

    def trouble(self, pod):
        """A fault, or another pod that starts between this one's reading of the records and its commit."""
        idle = [number for number, other in enumerate(self.world.pods) if number != pod and not other.runs]
        if self.has_faults and idle and self.chance(0.2):
            return {"rival": ("start", self.line(self.random.choice(idle)))}
        return {"fault": self.fault()}

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, **weights):
        [choice] = self.random.choices(list(weights), list(weights.values()))
        return choice

    def take(self, name, **arguments):
        self.world.log.append(
            f"{name} { {key: value for key, value in arguments.items() if value is not None} }"
        )
        self.counts[name] += 1
        getattr(self.world, name)(**arguments)


def test_no_sequence_of_jobs_breaks_the_four_rules(new_jobs_world):
    counts, broken = Counter(), []
    for seed in range(SEED, SEED + SEQUENCES):
        world = new_jobs_world(pack=seed % 3 == 0, storage=STORAGES[seed % len(STORAGES)])
        try:
            Player(world, seed, counts).play()
        except AssertionError as error:
            broken.append(seed)
            print(
                f"\nSEED {seed}", *world.log, f"SEED {seed} BREAKS: {str(error).splitlines()[:1]}", sep="\n"
            )
        finally:
            counts.update(sequences=1, commands=world.commands)
            world.clear_away()
    print(dict(counts))
    assert broken == []
