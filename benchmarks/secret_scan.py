"""How fast the secret scan runs on one core: `python benchmarks/secret_scan.py`."""

import base64
import json
import random
import time
from pydoc_data.topics import topics

from uploader.credentials.scanner import SecretScanner

CHUNK = 1 << 20
STREAMED_CHUNKS = 16
SMALL_FILE = 4096


def samples() -> dict[str, bytes]:
    rng = random.Random(0)
    prose = " ".join(" ".join(topics.values()).split())
    passages = [prose[at : at + 800] for at in range(0, len(prose), 800)]
    generations = [
        {"prompt_id": n, "model_name": "base-7b", "completion": text, "log_prob": -rng.random()}
        for n, text in enumerate(passages)
    ]
    return {
        "prose": "\n".join(passages).encode(),
        "generations (JSON)": json.dumps(generations, indent=1).encode(),
        "numbers (JSON)": json.dumps([rng.gauss(0, 1) for _ in range(50_000)]).encode(),
        "base64": base64.urlsafe_b64encode(rng.randbytes(CHUNK)),
        "placeholders only": b"hf_" + b"x" * 34 + b"\n",
        "dashes only": b"-",
    }


def seconds_to_scan(files: list[list[bytes]]) -> float:
    """The best of three runs, in processor time, so that a busy machine matters less."""
    runs = []
    for _ in range(3):
        started = time.process_time()
        for chunks in files:
            scanner = SecretScanner()
            for chunk in chunks:
                scanner.feed(chunk)
            if scanner.finish():
                raise SystemExit("the scan raised a false alarm")
        runs.append(time.process_time() - started)
    return min(runs)


def main() -> None:
    print(f"{'content':<20}{'one large file':>16}{'each 4 kB file':>16}")
    for name, sample in samples().items():
        chunk = (sample * (CHUNK // len(sample) + 1))[:CHUNK]
        rate = STREAMED_CHUNKS * CHUNK / seconds_to_scan([[chunk] * STREAMED_CHUNKS])
        small = [[chunk[at : at + SMALL_FILE]] for at in range(0, CHUNK, SMALL_FILE)]
        print(f"{name:<20}{rate / 1e6:>11.0f} MB/s{seconds_to_scan(small) / len(small) * 1e6:>13.1f} µs")


if __name__ == "__main__":
    main()
