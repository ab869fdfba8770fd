"""Searches sequences of edits, commands and faults for one that breaks a promise.

After every step, world.py checks that:

- after exit 0, a machine with only the manifest restores every file in scope, byte for byte;
- no file is deleted, from a disk or from the Hub, that the user has not given up and cannot restore;
- `verify` passes no round of which a whole pass has left something behind.

Every sequence ends with advice.py, which follows the messages until all commands pass.

For a long run: SEARCH_SEQUENCES=1000 SEARCH_SEED=5 pytest -s tests/search/test_sequences.py
A failure prints its steps and their messages. SEARCH_SHRINK=1 shortens it first, which takes minutes.
"""

import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.search.advice import User
from tests.search.layout import CHECKPOINTS, PATHS, ROOTS
from tests.search.world import PODS

pytestmark = [pytest.mark.hub, pytest.mark.sweep]

SEQUENCES = int(os.environ.get("SEARCH_SEQUENCES", "7"))
SEED = int(os.environ.get("SEARCH_SEED", "0"))
PHASES = (Phase.generate, Phase.shrink) if os.environ.get("SEARCH_SHRINK") else (Phase.generate,)


def step(method, /, **arguments):
    """A call of one of World's methods."""
    return st.tuples(st.just(method), st.fixed_dictionaries(arguments))


def one(*choices):
    return st.sampled_from(choices)


def on(pod, steps):
    return [(name, arguments | {"pod": pod}) for name, arguments in steps]


pods, versions, seldom = one(0, 0, *range(PODS)), one(0, 1, 2, 3), one(False, False, True)
roots, data_roots, chains = one(*ROOTS), one("evals", "logs"), one("data", "models")
places = one("evals/a/", "evals/b/", "logs/", "**/x.json", "**/y.json", *(f"{c}/" for c in CHECKPOINTS[:3]))
faults = st.tuples(one("lost reply", "cut off", "killed"), st.integers(0, 2), st.just("commit")) | st.tuples(
    one("lost reply", "cut off", "killed"), st.integers(0, 45), st.just("request")
)
flags = {"keep_going": st.booleans(), "delete": seldom, "overwrite": seldom, "take_over": seldom}

writes = st.one_of(
    step("write", pod=pods, path=one(*PATHS[:9]), version=versions),
    step("write", pod=pods, path=one(*PATHS), version=versions),
    step("save_checkpoint", pod=pods, folder=one(*CHECKPOINTS), version=versions),
)
disk_changes = st.one_of(
    writes,
    step("erase", pod=pods, which=st.integers(0, 5)),
    step("rename", pod=pods, which=st.integers(0, 5), to=one(*PATHS)),
)
edits = st.one_of(
    step("rename_artifact", root=roots),
    step("edit", root=roots, prefix=one("", "p", "p{seed}/{cell}"), strip=one("", "/", "/a")),
    step("edit", root=roots, strip=one("", "/", "/a")),
    step("share_a_folder", prefix=one("", "p{seed}/{cell}")),
    step("edit", root=roots, repo=chains),
    step("edit", root=data_roots, pack=st.booleans(), split=st.booleans()),
    step("edit", root=roots, mutable=st.booleans(), mirror=st.booleans()),
    step("edit", root=st.just("models"), keep_last=one(1, 2, 0)),
    step("toggle", switch=one("declares_all_logs", "has_several_roots", "in_git")),
    step("toggle_ignore", place=one("**/y.json", "evals/b/", "logs/b/", "**/x.json")),
    step("toggle_overflow", key=chains),
    step("change_repo", key=chains),
)
caps = step("cap", room=st.integers(0, 4), new_repos=one(1000, 8))
passes_in_mid_run = step(
    "apply", pod=pods, settled=st.just(True), settle=st.just(0), fault=st.none() | faults
)
bold_passes = step("apply", pod=pods, keep_going=seldom, delete=one(True, False), overwrite=one(True, False))
passes = st.one_of(
    step("apply", pod=pods, partial=st.booleans(), **flags),
    step("apply", pod=pods, partial=seldom, fault=faults, **flags),
    step("apply", pod=pods, only=places, fault=st.none() | faults, **flags),
    step("apply", pod=pods, **flags),
    step("apply", pod=pods, root=roots, **flags),
    passes_in_mid_run,
)
amendments = st.one_of(
    step("remove", pod=pods, only=places, fault=st.none() | faults),
    step("remove", pod=pods, root=one("", *ROOTS), fault=st.none() | faults),
    step("close", pod=pods, fault=st.none() | faults),
)
rivals = st.one_of(
    step("apply", partial=st.booleans(), **flags), step("remove", only=places | st.just("")), step("close")
)
races = step(
    "apply",
    partial=st.booleans(),
    rival=st.one_of(step("apply", partial=st.booleans(), **flags), rivals),
    **flags,
)
# An edit, and two files that have one path after it, on disk or in the repo.
MEETINGS = [
    ([("share_a_folder", {"prefix": ""})], "evals/a/x.json", "logs/a/x.json"),
    ([("share_a_folder", {"prefix": "p"})], "logs/a/x.json", "evals/a/x.json/z.json"),
    ([], "evals/a/x.json", "evals/a/x.json/z.json"),
    ([], "evals/a/x.json", "evals/a/x.json"),
]


class Rounds(RuleBasedStateMachine):
    """Most rules end with a command, since a change that no pass sees tests nothing."""

    def __init__(self, new_world, counts):
        super().__init__()
        self.new_world, self.counts = new_world, counts
        self.world, self.story, self.is_sound = None, [], True

    @initialize(
        has_params=st.booleans(),
        taste=st.integers(0, 11),
        manifest=st.lists(edits, max_size=4),
        files=st.lists(writes, min_size=3, max_size=8),
    )
    def begin(self, has_params, taste, manifest, files):
        self.world, self.taste = self.new_world(has_params=has_params), taste
        self.take(*manifest, *files)

    @rule(changes=st.lists(disk_changes, min_size=1, max_size=3), command=passes)
    def work_and_apply(self, changes, command):
        self.take(*changes, command)

    @rule(
        changes=st.lists(edits, min_size=1, max_size=2),
        work=st.lists(disk_changes, max_size=2),
        command=passes,
    )
    def edit_and_apply(self, changes, work, command):
        self.take(*changes, *work, command)

    @rule(cap=caps, work=st.lists(writes, max_size=3), command=passes)
    def fill_up_and_apply(self, cap, work, command):
        self.take(cap, *work, command)

    @rule(command=passes, amendment=amendments)
    def apply_and_amend(self, command, amendment):
        self.take(command, amendment)

    @rule(
        pod=pods,
        ours=st.lists(writes, min_size=1, max_size=2),
        theirs=st.lists(writes, max_size=2),
        race=races,
    )
    def race(self, pod, ours, theirs, race):
        self.take(*on((pod + 1) % PODS, theirs), *on(pod, [*ours, race]))

    @rule(
        pod=pods, saves=st.lists(st.tuples(writes, passes_in_mid_run), min_size=1, max_size=2), last=versions
    )
    def upload_in_mid_run(self, pod, saves, last):
        """A job writes each file once more after a pass has sent it."""
        for (name, arguments), command in saves:
            self.take(*on(pod, [(name, arguments), command, (name, arguments | {"version": last})]))

    @rule(meeting=one(*MEETINGS), first=bold_passes, second=bold_passes, versions=st.permutations(range(4)))
    def let_two_files_meet(self, meeting, first, second, versions):
        """Chance alone seldom brings two files to one place. --only keeps other problems out of the way."""
        edit, *paths = meeting
        self.take(*edit)
        for path, version, (name, arguments) in zip(paths, versions, (first, second), strict=False):
            self.take(("write", {"pod": arguments["pod"], "path": path, "version": version}))
            self.take((name, arguments | {"only": path}))

    @rule(
        pod=pods,
        path=one(*(path for path in PATHS if path.endswith((".bin", ".safetensors")))),
        versions=st.permutations(range(4)),
        fault=st.none() | faults,
        has_rival=st.booleans(),
    )
    def free_what_was_replaced(self, pod, path, versions, fault, has_rival):
        """A rival uploads the very content that is being freed."""
        replace = ("apply", {"only": path, "overwrite": True, "take_over": True})
        old, new = ([("write", {"path": path, "version": version}), replace] for version in versions[:2])
        trouble = {"rival": old} if has_rival else {"fault": fault}
        self.take(*on(pod, [*old, *new, ("gc", trouble)]))

    def teardown(self):
        if self.world:
            try:
                if self.is_sound:
                    self.take(("gc", {"pod": 0}), ("finish", {"taste": self.taste}), ("gc", {"pod": 0}))
            finally:
                self.counts.update(
                    sequences=1, steps=len(self.story), commands=self.world.commands, freed=self.world.freed
                )
                self.world.clear_away()

    def take(self, *steps):
        for name, arguments in steps:
            self.story.append((name, arguments))
            self.is_sound = False
            try:
                take_step(self.world, name, arguments)
            except AssertionError:
                print(*self.world.log, sep="\n")
                raise
            self.is_sound = True


def take_step(world, name, arguments):
    world.log.append(f"STEP: {name} {arguments}")
    if name == "finish":
        User(world, **arguments).finish_the_round()
    else:
        getattr(world, name)(**arguments)


def search(machine, sequences, number, phases=PHASES):
    chosen = settings(
        max_examples=sequences,
        stateful_step_count=6,
        deadline=None,
        database=None,
        phases=phases,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(number)(machine), settings=chosen)


def test_no_sequence_breaks_a_promise(new_world):
    counts = Counter()
    search(lambda: Rounds(new_world, counts), SEQUENCES, SEED)
    print(dict(counts))
    assert counts["sequences"] >= SEQUENCES
    assert counts["freed"] > 0
