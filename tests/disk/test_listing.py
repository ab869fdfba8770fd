import pytest

from uploader import UploaderError
from uploader.disk.listing import read_listing

HASH = "ab" * 32


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "listing").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_listing(tmp_path / "listing", {"": ["/pod/out", "out"]})

    return read


@pytest.mark.parametrize(
    "content",
    [
        "/pod/out/a b\n/pod/out/d/é\n",
        "/pod/out//a b\r\n\r\n/pod/out/./d/é",
        "./a b\0./d/é\0",
        "out/a b\nout/d/é\n",
        "a b\rd/é\r",
        "a b\r\nd/é\r\n".encode("utf-16"),
        "a b\nd/é\n".encode("utf-8-sig"),
        f"{HASH}  /pod/out/a b\n{HASH.upper()} */pod/out/d/é\n",
        f"SHA256 (a b) = {HASH}\nSHA256 (d/é) = {HASH}\n",
    ],
)
def test_a_listing_reads_the_same_however_it_was_saved(read, content):
    listing = read(content)
    assert [file.path for file in listing.tree.files] == ["a b", "d/é"]
    assert set(listing.hashes.values()) <= {HASH}


def test_the_escapes_of_sha256sum_are_undone(read):
    assert read(f"\\{HASH}  a\\nb\\\\c\n").hashes == {"a\nb\\c": HASH}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n", "names no file"),
        ("/pod/out/a\n/pod/output/b\n", ":2: this line names /pod/output/b, which is not under the root"),
        ("a\t5\nb\t7\n", "more columns"),
        ("../a\n", "not under the root"),
        (f"{'ab' * 16}  a\n", "another tool"),
        ("-rw-r--r-- 1 root root 5 a\n", "another tool"),
        (f"{HASH}  a\nb\n", "having a hash or none"),
        ("d\nd/a\n", "names the folder d"),
    ],
)
def test_what_is_no_listing_of_the_root_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(UploaderError, match=cause) as caught:
        read(content)
    assert caught.value.exit_code == 2
