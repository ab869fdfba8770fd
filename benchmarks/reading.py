"""Measures reading a large packed round through uploader://, on a model of a pod's link.

Usage: python benchmarks/reading.py [--files 255000] [--runs 3] [--keep DIR] [--first-byte-only]

The round is written straight into the sandbox, in the shards and records that `apply` would make.
Each time is that of a whole new Python process.
"""

import argparse
import hashlib
import json
import os
import shutil
import statistics
import tempfile
from pathlib import Path

from harness import POD_LINK, VOCABULARY, run_python, write_manifest

from uploader import limits
from uploader.formats.attempts import Attempt, Origin, Stage
from uploader.formats.blobs import Repo
from uploader.formats.pack import pack_line, shard_blob
from uploader.formats.record import Entry, Record, Span, encode_record
from uploader.lists import chunks
from uploader.sandbox import Sandbox

REPO = Repo("bench/data", "dataset")
FILE_BYTES = 4355
FILES_PER_SHARD = limits.SHARD_BYTES // (FILE_BYTES + 200)
SHARDS_PER_COMMIT = limits.BATCH_REGULAR_BYTES // limits.SHARD_BYTES
TEXT = (" ".join(VOCABULARY.split()) * 20)[: FILE_BYTES - 27]

# Its arguments are a folder of manifests, how many bytes to read of each file, and the files.
READER = """
import os, sys
os.environ["UPLOADER_MANIFESTS"] = sys.argv[1]
import fsspec
for path in sys.argv[3:]:
    with fsspec.open(f"uploader://bench/{path}") as file:
        assert file.read(int(sys.argv[2])).startswith(b"{")
"""


def path_of(number: int) -> str:
    return f"raw_completions/cell_{number // 500:04d}/sample_{number:07d}.json"


def shard_of(shard_number: int, numbers: range) -> tuple[bytes, list[Entry]]:
    contents = [json.dumps({"id": f"{number:07d}", "t": TEXT}).encode() for number in numbers]
    hashes = [hashlib.sha256(content).hexdigest() for content in contents]
    paths = list(map(path_of, numbers))
    lines = list(map(pack_line, paths, contents, hashes))
    shard = b"".join(lines)
    blobs, entries, offset = (shard_blob("bench", shard_number, shard),), [], 0
    for path, content, sha256, line in zip(paths, contents, hashes, lines, strict=True):
        span = Span(offset, len(line))
        entries.append(
            Entry(
                path, f"bench/{path}", "all", 1, len(content), sha256, REPO, "", blobs, span, Origin("pod", 1)
            )
        )
        offset += len(line)
    return shard, entries


def write_round(hub: Sandbox, count: int) -> None:
    hub.create_repo(REPO.id, private=True)
    everything: list[Entry] = []
    for batch in chunks(list(enumerate(chunks(range(count), FILES_PER_SHARD))), SHARDS_PER_COMMIT):
        files, record = {}, Record()
        for shard_number, numbers in batch:
            shard, entries = shard_of(shard_number, numbers)
            files[entries[0].path_in_repo] = shard
            record.entries += entries
        everything += record.entries
        if len(everything) == count:
            record.attempts = [Attempt("pod", 1, stage=Stage.FINISHED, files=count)]
        name, content = encode_record("bench", record, REPO)
        hub.put(REPO.id, files | {name: content})


def processor_seconds() -> float:
    """Of the readers that have ended, with their workers."""
    times = os.times()
    return times.children_user + times.children_system


def measure(hub: Sandbox, folder: Path, count: int, runs: int, first_byte_only: bool) -> None:
    laptop = folder / "laptop"
    write_manifest(folder / "manifests", folder / "absent", REPO.id, pack=True)

    def show(what: str, size: int, numbers_of_runs: list[range], *, is_cold: bool) -> None:
        measures, used = [], []
        for numbers in numbers_of_runs:
            if is_cold:
                shutil.rmtree(laptop, ignore_errors=True)
            arguments = (str(folder / "manifests"), str(size), *map(path_of, numbers))
            before = processor_seconds()
            measures.append(run_python(hub, laptop, "-c", READER, *arguments))
            used.append(processor_seconds() - before)
        seconds = sorted(each.seconds for each in measures)
        cells = (
            what,
            f"{statistics.median(seconds):.2f} ({seconds[0]:.2f} to {seconds[-1]:.2f})",
            f"{statistics.median(used):.2f}",
            measures[-1].requests,
            len({number // FILES_PER_SHARD for number in numbers_of_runs[-1]}),
            f"{measures[-1].peak_bytes / 1e6:,.0f}",
            f"{os.getloadavg()[0]:.1f}",
        )
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

    print("| Work | Seconds: median (range) | CPU seconds | Requests | Shards | Peak MB | Load |")
    print("|---" * 7 + "|")
    middle, thousand = count // 2, range(min(count, 1000))
    one, others = [range(middle, middle + 1)] * runs, [range(n, n + 1) for n in range(runs)]
    show(f"First byte of one of {count:,} files, cold", 1, one, is_cold=True)
    show("The same file, in a new process", 1, one, is_cold=False)
    show("Another file, in a new process", 1, others, is_cold=False)
    if first_byte_only:
        return
    show("1,000 neighbouring members, cold", -1, [thousand], is_cold=True)
    scattered = range(0, count, max(1, count // 1000))[:1000]
    show("1,000 members from all over the round, cold", -1, [scattered], is_cold=True)
    show("The same again, in a new process", -1, [scattered], is_cold=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=255_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="Keep the round here, for the next run.")
    parser.add_argument("--first-byte-only", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="uploader-bench-") as scratch:
        store = (arguments.keep or Path(scratch)) / f"hub-{arguments.files}"
        with Sandbox(store) as hub:
            if not hub.repos():
                write_round(hub, arguments.files)
        with Sandbox(store, link=POD_LINK) as hub:
            measure(hub, Path(scratch), arguments.files, arguments.runs, arguments.first_byte_only)


if __name__ == "__main__":
    main()
