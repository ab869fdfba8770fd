import hashlib
import os

import pytest

from tests.support import tensor, tree
from uploader.reading import store
from uploader.reading.store import BLOCK_BYTES, Store

CONTENT = tensor(1, 3 * BLOCK_BYTES)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def cache():
    return Store(lambda line: None)


def test_content_with_another_hash_is_not_kept(cache):
    cache.put(SHA256, [CONTENT[:-1]])
    assert (cache.has(SHA256), store.usage()) == (False, (0, 0))


@pytest.mark.parametrize("keeps_its_time", [False, True])
def test_a_large_file_is_hashed_again_only_once_it_was_touched(cache, monkeypatch, keeps_its_time):
    hashed, hash_it = [], store._hash
    monkeypatch.setattr(store, "_ALWAYS_HASHED_BYTES", 100)
    monkeypatch.setattr(store, "_hash", lambda file: hashed.append(file) or hash_it(file))
    cache.put(SHA256, [CONTENT])
    file = cache.lay_out("key", {"a/w": SHA256}) / "a/w"
    assert (cache.has(SHA256), hashed) == (True, [])

    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.chmod(0o644)
        file.write_bytes(tensor(2, 3 * BLOCK_BYTES))
        if keeps_its_time:
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not cache.has(SHA256)


def test_a_disk_with_no_hard_links_gets_one_copy(cache, monkeypatch):
    def refuse(source, link):
        raise PermissionError("not supported")

    monkeypatch.setattr(os, "link", refuse)
    cache.put(SHA256, [CONTENT])
    folder = cache.lay_out("key", {"w": SHA256})
    inode = (folder / "w").stat().st_ino
    assert tree(cache.lay_out("key", {"w": SHA256})) == {"w": CONTENT}
    assert (folder / "w").stat().st_ino == inode


def test_a_gap_or_an_altered_byte_in_blocks_reads_as_absent(cache):
    cache.put_blocks(SHA256, 2 * BLOCK_BYTES, CONTENT[2 * BLOCK_BYTES :])
    assert cache.blocks(SHA256, 2 * BLOCK_BYTES, len(CONTENT)) == CONTENT[2 * BLOCK_BYTES :]
    assert cache.blocks(SHA256, BLOCK_BYTES, len(CONTENT)) is None
    path = cache.folder / "blocks" / SHA256
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert cache.blocks(SHA256, 2 * BLOCK_BYTES, len(CONTENT)) is None
