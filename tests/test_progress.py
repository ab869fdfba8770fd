import queue

from uploader.progress import Progress


def test_progress_keeps_talking_while_nothing_happens(monkeypatch):
    monkeypatch.setattr("uploader.progress.LONGEST_SILENCE_SECONDS", 0)
    lines = queue.SimpleQueue()
    with Progress(lines.put) as progress:
        progress.stage("hashing [phase=x]", 1, 2000)
        assert any(
            lines.get(timeout=30).startswith("uploader: hashing [phase\\x3dx]: 0 B of 2.0 kB")
            for _ in range(2)
        )
