"""What only large rounds need: shards, rows that are kept in step, and a pass that stops at once."""

import errno
import pickle
import signal
import threading

import pytest

from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import assert_true_record, before, everything, named, refuse, requests, texts
from uploader.disk import sources
from uploader.disk.roots import Roots
from uploader.disk.sources import Members, SourceChanged, Upload, changes_behind
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry
from uploader.index.table import Table
from uploader.round import rows
from uploader.sandbox import Reply
from uploader.upload import making, packing

pytestmark = [pytest.mark.hub, pytest.mark.rules]


def test_the_rows_of_a_result_are_those_of_the_resolved_manifest(hub, pod):
    machine = pod(texts(3))
    result = pickle.loads(pickle.dumps(machine.apply()))
    assert result.uploaded_sizes() == {("all", "lab/data"): [19, 19, 19]}
    assert {path: row.to_json() for path, row in result.files.items()} == machine.rows()


def test_a_member_that_changes_once_its_shard_is_named_holds_back_only_itself(hub, pod, monkeypatch):
    files = texts(5)
    machine, name_shard = pod(files, artifacts=everything(pack=True)), packing.shard_blob

    def naming(*arguments):
        machine.write({"a/0002.json": files["a/0003.json"]})
        return name_shard(*arguments)

    monkeypatch.setattr(packing, "shard_blob", naming)
    assert named(machine.apply(expect=4), "changed") == ["a/0002.json"]
    assert_true_record(hub, machine, {path: files[path] for path in files.keys() - {"a/0002.json"}})


@pytest.fixture
def shard(tmp_path):
    blob, entries = Blob.of("", b"1"), []
    for name in "abc":
        (tmp_path / name).write_bytes(b"1")
        entries.append(Entry(name, name, "all", 1, 1, blob.sha256, Repo("lab/data", "dataset"), "", ()))
    return Upload(blob, Members(Roots.of(tmp_path), "", entries))


def test_a_shard_that_came_out_wrong_from_intact_members_names_them_all(shard, tmp_path):
    assert sorted(changes_behind(shard).errors) == [str(tmp_path / name) for name in "abc"]


def test_one_failed_read_is_blamed_on_its_member_alone(shard, tmp_path, monkeypatch):
    failure, read_range = OSError(errno.EIO, "Input/output error"), sources.read_range

    def failing_once(local, *span):
        if local.endswith("/b"):
            monkeypatch.setattr(sources, "read_range", read_range)
            raise failure
        return read_range(local, *span)

    monkeypatch.setattr(sources, "read_range", failing_once)
    with pytest.raises(SourceChanged) as raised:
        sources.content_of(shard)
    assert raised.value.errors == {str(tmp_path / "b"): failure}


def test_the_watchdog_hears_of_each_file_that_is_read_ahead(shard, monkeypatch):
    events = []
    monkeypatch.setattr(sources, "read_ahead", lambda local: events.append("opened"))
    next(sources.packed_lines(shard.source, shard.source.entries, {}, lambda: events.append("step")))
    assert events[:6] == ["opened", "step"] * 3


def test_a_new_small_file_is_in_conflict_with_the_split_file_of_another_round(hub, pod):
    artifacts = everything(pack=True, split=True, prefix="shared")
    pod({"d.jsonl": (b"1" * 999 + b"\n") * 9700}, artifacts=artifacts).apply()
    second = pod({"d.jsonl": b"2\n"}, artifacts=artifacts, round="other")
    assert named(second.apply(expect=6), "conflict") == ["d.jsonl"]


def test_a_packed_file_that_changes_after_it_was_sent_fails_the_pass_and_stays(hub, pod):
    machine = pod(texts(3), artifacts=everything(pack=True))
    before(hub, "commit", lambda: machine.write({"a/0001.json": b"x" * 19}))
    assert named(machine.apply(expect=4, delete=True), "changed") == ["a/0001.json"]
    assert (machine.root / "a/0001.json").read_bytes() == b"x" * 19


def test_what_the_proof_found_spares_the_next_pass_only_while_the_folder_stays_as_it_was(hub, pod):
    machine = pod(texts(300, "a") | texts(300, "b"))
    machine.apply()
    hub.requests.clear()
    machine.apply()
    assert sum(request.body_size for request in requests(hub, "paths-info")) < 1000
    hub.put("lab/data", {"r/b/0007.json": b"a stranger's"})
    assert named(machine.apply(expect=6), "conflict") == ["b/0007.json"]


@pytest.mark.parametrize("ending", ["passes", "fails", "is cut short", "squashed"])
def test_rows_that_were_compared_step_by_step_are_those_of_a_fresh_comparison(hub, pod, monkeypatch, ending):
    machine = pod(texts(6), artifacts=everything(mutable=True))
    machine.apply()
    pod({"a/0000.json": b"by another pod"}, artifacts=everything(mutable=True)).apply(
        partial=True, overwrite=True
    )
    machine.write({"a/0001.json": texts(3)["a/0002.json"], "a/0003.json": b"shorter", "b/new.json": b"1"})
    (machine.root / "a/0004.json").unlink()
    if ending == "squashed":
        hub.squash("lab/data")
    elif ending == "fails":
        before(hub, "commit", lambda: machine.write({"a/0005.json": b"changed"}))
    elif ending == "is cut short":
        refuse(hub, "commit", Reply.gateway(503), None)
    after, both = making.resolved_after, []

    def both_ways(previous, keeper, *arguments, **options):
        both.extend(after(previous, each, *arguments, **options) for each in (keeper, rows.RowKeeper(None)))
        return both[0]

    monkeypatch.setattr(making, "resolved_after", both_ways)
    machine.apply(expect=None, retry_budget=0, take_over=True)
    assert both[0] == both[1]
    assert len(both[0].files) == 7


def test_a_signal_stops_a_large_pass_wherever_it_computes(hub, pod, monkeypatch):
    threads, give_up = [], threading.Event()

    def computing(*arguments):
        threads.append(threading.current_thread())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while not give_up.is_set():
            Table((str(number), None) for number in range(100_000))

    monkeypatch.setattr("uploader.upload.stages.find_races", computing)
    machine = pod(texts(2))
    with pytest.raises(KeyboardInterrupt):
        machine.apply()
    threads[0].join(10)
    was_stopped = not threads[0].is_alive()
    give_up.set()
    assert was_stopped
    assert machine.statuses() == dict.fromkeys(texts(2), "uploaded")
    monkeypatch.setattr("uploader.upload.stages.find_races", lambda *arguments: None)
    assert machine.apply().commits == 0
