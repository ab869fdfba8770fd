import io
import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from uploader.formats.attempts import Origin
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, Span
from uploader.formats.resolved import FAILED, PENDING, FileRow, Summary, parse, render
from uploader.index.rows import rows_of
from uploader.paths import is_utf8

UNTIMED = settings(
    deadline=None, derandomize=True, database=None, suppress_health_check=[HealthCheck.too_slow]
)
NAMES = st.text(st.sampled_from('ab/é"\\\n\u2028\udcff'), min_size=1, max_size=3)
HASHES = st.sampled_from(["a" * 64, "b" * 64])
BLOBS = st.builds(Blob, NAMES.filter(is_utf8), st.integers(0, 9), HASHES, st.just(""))
ENTRIES = st.builds(
    Entry,
    path=NAMES.filter(is_utf8),
    target=NAMES,
    artifact=st.sampled_from(["all", 'the "rest"']),
    version=st.just(1),
    size=st.integers(0, 9),
    sha256=HASHES,
    repo=st.sampled_from([Repo("lab/data", "dataset"), Repo("lab/data", "model")]),
    revision=st.sampled_from(["1" * 40, "2" * 40]),
    blobs=st.lists(BLOBS, min_size=1, max_size=2).map(tuple),
    span=st.none() | st.builds(Span, st.integers(0, 9), st.integers(1, 9)),
    origin=st.just(Origin()),
    modified_at_ns=st.just(0),
    unknown=st.none(),
)
UPLOADED_ROWS = ENTRIES.map(FileRow.uploaded)
ROWS = (
    UPLOADED_ROWS
    | UPLOADED_ROWS.map(lambda row: row._replace(status=FAILED, error="lost"))
    | st.tuples(NAMES, st.just(PENDING), st.sampled_from(["all", None]), st.integers(0, 9)).map(
        lambda fields: FileRow(*fields)
    )
    | st.tuples(NAMES, HASHES).map(lambda pair: FileRow(pair[0], PENDING, "all", 1, pair[1]))
    # As a person may have left them.
    | NAMES.map(lambda path: FileRow(path, PENDING, "all"))
    | NAMES.map(lambda path: FileRow(path, PENDING, "all", 1, reason="later"))
    | st.tuples(NAMES, st.sampled_from([PENDING, "discarded"])).map(
        lambda pair: FileRow(*pair, "all", 1, "5")
    )
)


@UNTIMED
@given(st.lists(ROWS, max_size=12))
def test_every_row_is_written_as_its_json_and_read_back(some):
    rows = rows_of(some)
    content = b"".join(render(Summary("r", "hub", "0" * 64), rows.table.texts()))
    assert json.loads(content)["files"] == [rows[path].to_json() for path in sorted(rows)]
    for spelling in (
        content,
        content.replace(b"\n", b"\r\n"),
        json.dumps(json.loads(content), indent=1).encode(),
    ):
        assert parse(io.BytesIO(spelling), rows_of)[1] == {row.path: row for row in some}


@UNTIMED
@given(ENTRIES, ENTRIES)
def test_a_row_places_an_entry_only_if_nothing_but_the_commit_differs(one, other):
    row = FileRow.uploaded(one)
    for name in set(Entry._fields) - {"path"}:
        changed = one._replace(**{name: getattr(other, name)})
        assert row.places(changed) == (FileRow.uploaded(changed)._replace(revision=row.revision) == row)
