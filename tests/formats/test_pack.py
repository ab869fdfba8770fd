import json

from hypothesis import example, given, settings
from hypothesis import strategies as st

from uploader.formats.pack import pack_line


@settings(deadline=None, derandomize=True, database=None)
@given(src=st.text(min_size=1), text=st.text())
@example(src='a"\\', text="".join(map(chr, range(256))) + '\\"\\n\u2028')
def test_a_line_is_just_what_json_would_write(src, text):
    """A shard is named by its hash, so other bytes for the same files would be another shard."""
    fields = {"bytes": len(text.encode()), "data": text, "enc": "text", "sha256": "f" * 64, "src": src}
    assert pack_line(src, text.encode(), "f" * 64) == json.dumps(fields, ensure_ascii=False).encode() + b"\n"
