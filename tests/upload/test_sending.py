"""Plans are made and carried out on destinations in memory."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from tests.disk.helpers import Pass
from tests.memory import MemoryHub
from tests.support import everything, tensor, texts
from tests.values import HOME, OTHER
from uploader.formats.attempts import Attempt, Origin
from uploader.formats.record import Record
from uploader.hub.failures import HubFailure, Kind
from uploader.index.cache import Cache
from uploader.progress import Progress
from uploader.reading.reader import Reader
from uploader.remote.round import RemoteRound
from uploader.round.rows import PassLog
from uploader.upload.plan import Need, Wave, make_plan
from uploader.upload.receipts import Problems, Verified
from uploader.upload.sending import Sending
from uploader.upload.writer import Writer

NOTE = Attempt("A", 1)


class Upload:
    """One machine's plan for a Hub, and the receipts of sending it."""

    def __init__(self, hub, machine, *, overwrite=False):
        self.hub, self.machine, self.disk = hub, machine, Pass(machine)
        self.remote = RemoteRound(hub, self.disk.outputs.rules.manifest, Cache.forgetful())
        self.remote.refresh()
        rules, tree, writer = self.disk.outputs.rules, self.disk.disk, Writer(NOTE, Origin("A", 1), overwrite)
        self.plan = make_plan(
            self.remote, rules, tree, Wave(tree.declared, tree.declared), self.disk.hasher, writer
        )
        self.verified, self.failed = {}, {}

    def send(self):
        lock = SimpleNamespace(working=nullcontext, yielded=nullcontext)
        sending = Sending(
            self.remote, self, PassLog(), lock, self.disk.watchdog, Progress(), self.machine.folder
        )
        sending.send(self.plan, Record(attempts=[NOTE]))
        return self

    def take(self, receipt):
        if isinstance(receipt, Verified):
            self.verified |= {entry.path: entry for entry in receipt.entries}
        elif isinstance(receipt, Problems):
            self.failed |= {problem.path: problem.kind for problem in receipt.problems}

    def is_held_back(self, path):
        return False


@pytest.fixture(params=[True, False], ids=["history", "no history"])
def memory(request, monkeypatch):
    monkeypatch.setattr("uploader.hub.retry.FIRST_WAIT_SECONDS", 0.002)
    hub = MemoryHub(has_history=request.param)
    hub.destination(HOME).create(private=True)
    return hub


def capped(limit):
    def refusal(request, files):
        text = f"would contain {len(files)} files, over the limit of {limit}"
        return HubFailure(Kind.FILE_CAP, text) if len(files) > limit else None

    return refusal


def at_most(operations):
    return lambda request, files: (
        HubFailure(Kind.TOO_LARGE, "413") if len(request.uploads) > operations else None
    )


def without(path):
    return lambda request, files: (
        HubFailure(Kind.BAD_FILE, f"Offending files: {path}") if path in files else None
    )


FOLDERS = texts(4, "a") | texts(4, "b")
SENDING = {
    # name: files, artifact, refusal, files in each commit to the first repo and to the second, failures
    "one commit": (FOLDERS | {"w.bin": tensor(1)}, {}, None, [9], [], {}),
    "a shard": (FOLDERS, {"pack": True}, None, [1], [], {}),
    "as many as a commit takes": (texts(1200), {}, None, [999, 201], [], {}),
    "a folder overflows whole": (FOLDERS, {}, capped(7), [4], [4], {}),
    "a full repo": (FOLDERS, {}, capped(0), [], [8], {}),
    "a gateway's limit": (FOLDERS, {}, at_most(5), [4, 4], [], {}),
    "one bad file": (FOLDERS, {}, without("r/b/0001.json"), [7], [], {"b/0001.json": "refused"}),
}


@pytest.mark.parametrize(
    ("files", "keys", "refusal", "first", "second", "failed"), SENDING.values(), ids=SENDING
)
def test_batches_routes_and_refusals(memory, pod, files, keys, refusal, first, second, failed):
    memory.destination(HOME).refusal = refusal or memory.destination(HOME).refusal
    upload = Upload(memory, pod(files, artifacts=everything(**keys))).send()
    commits = [
        [len(each.uploads) - 1 for each in memory.destination(repo).requests] for repo in (HOME, OTHER)
    ]
    assert (commits, upload.failed) == ([first, second], failed)
    assert upload.verified.keys() == files.keys() - failed.keys()
    for path in list(upload.verified)[:9]:
        assert Reader(memory, Progress()).read(upload.verified[path]) == files[path]


PLANNING = {
    # name: what the Hub has, artifact, --overwrite, what the file needs
    "new": (None, {}, False, Need.SEND),
    "there already": (b"ours", {}, False, Need.RECORD),
    "other bytes": (b"theirs", {}, False, "conflict"),
    "other bytes, mutable": (b"theirs", {"mutable": True}, False, Need.SEND),
    "other bytes, overwritten": (b"theirs", {}, True, Need.SEND),
    "other bytes in a shard": (b"theirs", {"pack": True}, False, "conflict"),
}


@pytest.mark.parametrize(("earlier", "keys", "overwrite", "need"), PLANNING.values(), ids=PLANNING)
def test_a_plan_says_what_each_file_needs_and_changes_nothing(memory, pod, earlier, keys, overwrite, need):
    if earlier:
        Upload(memory, pod({"x": earlier}, artifacts=everything(**keys))).send()
    before = memory.look(HOME)
    plan = Upload(memory, pod({"x": b"ours"}, artifacts=everything(**keys)), overwrite=overwrite).plan
    assert [*plan.needs.values(), *(problem.kind for problem in plan.problems)] == [need]
    assert memory.look(HOME) == before


def test_a_file_that_changes_after_the_plan_fails_alone(memory, pod):
    upload = Upload(memory, pod(FOLDERS))
    upload.machine.write({"a/0002.json": b"changed"})
    upload.send()
    assert (upload.failed, len(upload.verified)) == ({"a/0002.json": "changed"}, 7)
