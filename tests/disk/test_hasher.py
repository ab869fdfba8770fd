import threading
import time

from uploader.disk.cache import Cache
from uploader.disk.digest import digest_file
from uploader.disk.hasher import Hasher
from uploader.disk.walk import walk
from uploader.disk.watchdog import Watchdog


def test_on_a_slow_disk_small_files_are_read_side_by_side(tmp_path, monkeypatch):
    readers = set()

    def slowly(path, **options):
        readers.add(threading.get_ident())
        time.sleep(0.001)
        return digest_file(path, **options)

    monkeypatch.setattr("uploader.disk.hasher.digest_file", slowly)
    for number in range(450):
        (tmp_path / str(number)).write_text(str(number))
    hasher = Hasher(tmp_path, Cache(None, print), Watchdog(60), scan=True)
    assert hasher.read(walk(tmp_path).files, lambda size: None) == []
    assert (len({digest.sha256 for digest in hasher.digests.values()}), len(readers) > 1) == (450, True)
