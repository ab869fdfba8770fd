import hashlib
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.values import HOME, OTHER, entry, ledger_of
from uploader.formats import census, resolved
from uploader.formats.attempts import Origin
from uploader.formats.merge import merged
from uploader.formats.older_records import decode_older_record
from uploader.formats.pack import decode_index
from uploader.formats.record import (
    DamagedRecord,
    Discarded,
    Record,
    Reroute,
    decode_record,
    encode_record,
    entry_bytes,
)
from uploader.index.rows import rows_of

SEEDED = settings(derandomize=True, deadline=None, max_examples=150)
RELEASED = Path(__file__).parent / "version_1"


ENTRIES = st.builds(
    entry,
    st.sampled_from(["x", "d/x", 'd/é "q"', "r/r"]),
    st.integers(1, 3),
    st.sampled_from("ab"),
    st.sampled_from([HOME, OTHER]),
    st.sampled_from(["plain", "packed", "split"]),
    st.sampled_from(["r", "p/d"]),
)
RECORDS = st.lists(st.lists(ENTRIES, max_size=4).map(Record), max_size=4)


def ledger(records):
    return ledger_of(records, lambda repo: "one family")


def outcome(records):
    return ledger(records).current, {
        path: {e.sha256 for e in tied} for path, tied in ledger(records).ties.items()
    }


@SEEDED
@given(RECORDS, st.randoms())
def test_merging_depends_on_no_order_repetition_or_compaction(records, random):
    shuffled = random.sample(records + records, 2 * len(records))
    assert outcome(shuffled) == outcome(records) == outcome([merged(records[:2]), *records[2:]])


@SEEDED
@given(RECORDS)
def test_the_highest_version_wins_and_two_hashes_under_it_are_a_conflict(records):
    current, ties = outcome(records)
    entries = [entry for record in records for entry in record.entries]
    for path in {each.path for each in entries}:
        highest = max(entry.version for entry in entries if entry.path == path)
        hashes = {entry.sha256 for entry in entries if (entry.path, entry.version) == (path, highest)}
        assert current[path].version == highest == ledger(records).version_of(path)
        assert ties.get(path) == (hashes if len(hashes) > 1 else None)


def test_two_local_paths_contend_for_one_path_in_the_repo():
    first, second = entry("a/x", 1, "a", target="r/x"), entry("b/x", 1, "b", target="r/x")
    assert set(ledger([Record([first, second])]).ties) == {"a/x", "b/x"}
    assert outcome([Record([first, second._replace(version=2)])]) == ({"b/x": second._replace(version=2)}, {})


@SEEDED
@given(st.lists(ENTRIES, max_size=8))
def test_a_record_reads_back_whole_and_is_no_larger_than_planned(entries):
    record = Record(
        entries,
        discards=[Discarded("o.pt", 5, "a")],
        reroutes=[Reroute("lab/data", "lab/data-2", "dataset", "file-cap")],
    )
    path, content = encode_record("r", record, HOME)
    decoded = decode_record(path, content, HOME)
    assert (set(decoded.entries), decoded.discards, decoded.reroutes) == (
        set(entries),
        record.discards,
        record.reroutes,
    )
    assert len(content) <= 200 + sum(entry_bytes(entry) + 250 * bool(entry.span) for entry in entries)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"[]",
        b'{"groups": [{"artifact": "a", "files": [[1, 1, 1, "", ""]]}]}',
        b'{"groups": [{"artifact": "a", "repo": "../x", "files": []}]}',
        b'{"attempts": [{"id": "a", "stage": "sleeping"}]}',
        b'{"attempts": [{"id": "a", "stage": "open", "number": 1e999}]}',
        b'{"attempts": [{"id": "a", "stage": "open", "continues": ["b"]}]}',
    ],
)
def test_what_is_not_a_record_is_refused(content):
    with pytest.raises(DamagedRecord):
        decode_record(f"v3-{hashlib.sha256(content).hexdigest()[:20]}.json", content, HOME)


def test_the_resolved_manifest_has_one_sorted_file_a_line_and_reads_back():
    rows = [
        resolved.FileRow.uploaded(entry(path, 1, "a", form=form))
        for path, form in (("z", "plain"), ("é", "packed"), ("b", "split"))
    ]
    rows.append(resolved.FileRow("bad\udcff\n", "failed", error="its name"))
    summary, table = resolved.Summary("r", "https://hub", "0" * 64), rows_of(rows).table
    content = b"".join(resolved.render(summary, table.texts()))
    assert resolved.parse(io.BytesIO(content), list) == (summary, sorted(rows))
    assert all(json.dumps(row.to_json(), ensure_ascii=False).encode() in content for row in rows[:3])
    assert [json.loads(line.rstrip(b","))["path"] for line in content.split(b"\n")[8:-2]] == sorted(table)


def test_what_version_1_stored_still_opens():
    """The files in version_1/ were written by the first release. Never regenerate them."""
    (path,) = RELEASED.glob("v1-*.json")
    record = decode_older_record(path.name, path.read_bytes(), HOME)
    assert sorted(each._replace(origin=Origin()) for each in record.entries) == [
        entry("d/x", 1, "a"),
        entry("d/y", 2, "b", OTHER, "packed"),
        entry("z", 3, "c", form="split"),
    ]
    assert (record.discards, record.reroutes[0].reason) == ([("o.pt", 5, "0.1.0")], "file-cap")
    _, rows = resolved.parse(io.BytesIO((RELEASED / "resolved.json").read_bytes()), list)
    assert rows == [resolved.FileRow.uploaded(entry) for entry in sorted(record.entries)]
    tally = census.decode((RELEASED / "census.json").read_bytes())["datasets/lab/data"]
    assert (tally.total, tally.is_exact, tally.folders["b"].cursor) == (8, False, "/api/next")
    assert decode_index("p", (RELEASED / "index.json").read_bytes())[1] == [("d/y", 1, "ab" * 32, 0, 9)]
