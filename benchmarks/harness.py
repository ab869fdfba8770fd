"""What the benchmarks share: modelled links, seeded outputs, and the measuring of a whole process."""

import argparse
import json
import os
import platform
import random
import re
import resource
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

from uploader.sandbox import Link, Sandbox

POD_LINK = Link(latency=0.04, bytes_per_second=100e6, commit_seconds=1.0, commit_seconds_per_operation=0.002)
FAST_LINK = replace(POD_LINK, bytes_per_second=1250e6)
# OpenSSL's second word is what CPUID leaf 7 says, where bit 29 stands for the SHA instructions.
WITHOUT_SHA = {"OPENSSL_ia32cap": ":~0x20000000"}
# A checkout of an earlier release, to be measured in the same run.
RELEASE = os.environ.get("BENCH_RELEASE")
HASHING_RATE = (
    "import hashlib, time; block = bytes(2**26); began = time.process_time(); hashlib.sha256(block); "
    "print(len(block) / (time.process_time() - began))"
)
VOCABULARY = """the of and to in is that it was for on are as with his they at be this from have or by one had
not but what all were when we there can an your which their said if do will each about how up out them then
she many some so these would other into has more her two like him see time could no make than first been its
who now people my made over did down only way find use may water long little very after words called just"""


@dataclass
class Measure:
    """One process and its children. The sandbox's processor time is that of the same seconds."""

    seconds: float
    cpu_seconds: float
    sandbox_cpu_seconds: float
    requests: int
    commits: int
    sent_bytes: int
    peak_bytes: int
    largest_process_bytes: int
    disk_bytes: int

    @property
    def sandbox_share(self) -> float:
        return self.sandbox_cpu_seconds / (self.sandbox_cpu_seconds + self.cpu_seconds)


@dataclass
class Comparison:
    """The runs of one row of a table. `release` has those of an earlier release, if one is given."""

    baseline: list[Measure] = field(default_factory=list)
    ours: list[Measure] = field(default_factory=list)
    release: list[Measure] = field(default_factory=list)


def compare(
    description: str, workloads: list[str], measure: Callable[[str, int], Mapping[str, Comparison]]
) -> None:
    """Be a benchmark's command line. `measure` takes a workload and a number of runs, and gives its rows."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", help=f"any of: {', '.join(workloads)}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-sha", action="store_true", help="hide the SHA instructions from hashlib")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(workloads):
        parser.error(f"no workload is called {min(unknown)}; there are {', '.join(workloads)}")
    print(f"{_processor()}, {len(os.sched_getaffinity(0))} cores; {_hashing(arguments.no_sha)}.")
    print(
        f"Python {platform.python_version()}, huggingface_hub {version('huggingface_hub')}, "
        f"hf_xet {version('hf_xet')}; medians of {arguments.runs}. Each pair is the baseline / uploader."
    )
    print("The sandbox's share is of the processor time that it and the command took together.\n")
    columns = ["Workload", "Seconds", "Ratio", "CPU seconds", "Sandbox's share", "Requests", "Commits"]
    columns += ["Peak MB", "The release's ratio", "Load"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    for workload in arguments.workloads or workloads:
        for label, comparison in measure(workload, arguments.runs).items():
            print(f"| {label} | {' | '.join(_cells(comparison))} |", flush=True)


def _cells(comparison: Comparison) -> list[str]:
    def median(measures: list[Measure], name: str) -> float:
        return statistics.median(getattr(measure, name) for measure in measures)

    def pair(name: str, style: str, unit: float = 1) -> str:
        sides = (comparison.baseline, comparison.ours)
        return " / ".join(format(median(side, name) / unit, style) for side in sides)

    def ratio(side: list[Measure]) -> str:
        return f"{median(side, 'seconds') / median(comparison.baseline, 'seconds'):.2f}" if side else ""

    last_minutes_load, _, _ = os.getloadavg()
    return [
        pair("seconds", ".2f"),
        ratio(comparison.ours),
        pair("cpu_seconds", ".1f"),
        pair("sandbox_share", ".0%"),
        pair("requests", ",.0f"),
        pair("commits", ",.0f"),
        pair("peak_bytes", ",.0f", unit=1e6),
        ratio(comparison.release),
        f"{last_minutes_load:.1f}",
    ]


def _processor() -> str:
    named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()


def _hashing(hide_sha: bool) -> str:
    """Say how fast the commands will hash. With `hide_sha`, all that start from now on are slowed."""
    rate = _hashing_rate()
    if not hide_sha:
        return f"hashlib's SHA-256 does {rate / 1e6:,.0f} MB/s"
    os.environ.update(WITHOUT_SHA)
    hidden = _hashing_rate()
    rates = f"hashlib's SHA-256 does {hidden / 1e6:,.0f} MB/s, down from {rate / 1e6:,.0f}"
    if hidden > 0.8 * rate:
        sys.exit(f"--no-sha changes nothing here: {rates}. Run without it.")
    return f"SHA instructions hidden from OpenSSL (not from Xet): {rates}"


def _hashing_rate() -> float:
    return max(float(subprocess.check_output([sys.executable, "-c", HASHING_RATE])) for _ in range(3))


@contextmanager
def workbench(link: Link = POD_LINK) -> Iterator[tuple[Path, Sandbox]]:
    with tempfile.TemporaryDirectory(prefix="uploader-bench-") as name:
        folder = Path(name)
        with Sandbox(folder / "hub", xet=True, link=link) as hub:
            yield folder, hub


def write_json(root: Path, count: int, total_bytes: int, per_folder: int, stem: str = "cell") -> None:
    """Distinct files of generated prose."""
    rng, size = random.Random(f"{stem}{count}"), total_bytes // count
    words = VOCABULARY.split()
    sentences = [" ".join(rng.choices(words, k=18)).capitalize() + "." for _ in range(20_000)]
    for n in range(count):
        path = root / f"raw_completions/{stem}_{n // per_folder:04d}/sample_{n:07d}.json"
        if n % per_folder == 0:
            path.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps({"id": n, "completions": rng.choices(sentences, k=size // 70 + 1)})
        path.write_text(text[: size - 3].rstrip('", ').ljust(size - 3, ".") + '"]}')


def write_tensor(path: Path, size: int) -> None:
    rng = random.Random(path.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        file.write(bytes(8))
        for start in range(8, size, 2**24):
            file.write(rng.randbytes(min(2**24, size - start)))


def write_tensors(root: Path) -> None:
    """A training run's outputs: 16 tensors of 64 MB, and 400 small files."""
    write_json(root, 400, 1_600_000, per_folder=25)
    for n in range(16):
        write_tensor(root / f"weights/shard_{n:02d}.safetensors", 64_000_000)


def write_small_files(root: Path) -> None:
    write_json(root, 31_000, 135_000_000, per_folder=500)


def write_manifest(machine: Path, root: Path, repo: str, *, pack: bool = False, **more_keys: object) -> str:
    machine.mkdir(parents=True, exist_ok=True)
    artifacts = [{"name": "all", "files": ["**"], "pack": pack}]
    keys = {
        "version": 1,
        "round": "bench",
        "root": str(root),
        "repos": {"data": {"id": repo}},
        "artifacts": artifacts,
    }
    (machine / "artifacts.yaml").write_text(json.dumps(keys | more_keys))
    return str(machine / "artifacts.yaml")


def run_uploader(hub: Sandbox, machine: Path, *arguments: str, **settings: str) -> Measure:
    return run_python(hub, machine, "-m", "uploader", *arguments, **settings)


def run_release(hub: Sandbox, machine: Path, *arguments: str) -> Measure:
    """-P keeps the working folder, which may be this checkout, off the path."""
    assert RELEASE
    return run_python(hub, machine, "-P", "-m", "uploader", *arguments, PYTHONPATH=os.path.abspath(RELEASE))


def seconds_to_stop(hub: Sandbox, machine: Path, is_time: Callable[[], bool], *arguments: str) -> float:
    """From a SIGTERM, which is sent once `is_time`, to the command's exit."""
    hub.requests.clear()
    command, environment = [sys.executable, "-m", "uploader", *arguments], _environment(hub, machine)
    with open(machine / "log", "wb") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        while process.poll() is None and not is_time():
            time.sleep(0.05)
        signalled = time.perf_counter()
        process.terminate()
        if process.wait() != 128 + signal.SIGTERM:
            sys.exit(f"{arguments} exited {process.returncode}:\n{(machine / 'log').read_text()[-3000:]}")
    return time.perf_counter() - signalled


def commits_to(hub: Sandbox) -> int:
    return sum(request.kind == "commit" and request.status == 200 for request in list(hub.requests))


def run_python(hub: Sandbox, machine: Path, *arguments: str, **settings: str) -> Measure:
    """Run with Xet on, and no setting but `settings`. `machine` holds all that the process may remember."""
    environment = _environment(hub, machine) | settings
    hub.requests.clear()
    os.sync()
    before, sandbox_before = resource.getrusage(resource.RUSAGE_CHILDREN), _sandbox_cpu_seconds()
    with open(machine / "log", "wb") as log:
        peak, largest, started = 0, 0, time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], env=environment, stdout=log, stderr=log)
        ended = os.pidfd_open(process.pid)
        while process.poll() is None:
            together, highest = _memory(process.pid)
            peak, largest = max(peak, together, highest), max(largest, highest)
            # The wait ends with the process, so that sampling does not blur the time.
            select.select([ended], [], [], 0.05)
        seconds = time.perf_counter() - started
        os.close(ended)
    if process.returncode:
        sys.exit(f"{arguments} exited {process.returncode}:\n{(machine / 'log').read_text()[-3000:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Measure(
        seconds=seconds,
        cpu_seconds=after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
        sandbox_cpu_seconds=_sandbox_cpu_seconds() - sandbox_before,
        requests=len(hub.requests),
        commits=commits_to(hub),
        sent_bytes=sum(request.body_size for request in hub.requests),
        peak_bytes=peak,
        largest_process_bytes=largest,
        disk_bytes=512 * (after.ru_inblock - before.ru_inblock),
    )


def _environment(hub: Sandbox, machine: Path) -> dict[str, str]:
    machine.mkdir(parents=True, exist_ok=True)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "UPLOADER_"))}
    kept |= {"HF_ENDPOINT": hub.endpoint, "HF_HOME": str(machine / "hf"), "HF_TOKEN": "benchmark"}
    return kept | {"HF_HUB_DISABLE_TELEMETRY": "1", "XDG_CACHE_HOME": str(machine / "cache")}


def _sandbox_cpu_seconds() -> float:
    """The sandbox is every thread of this process but the one that measures."""
    return time.process_time() - time.thread_time()


def _memory(pid: int) -> tuple[int, int]:
    """The resident bytes of a process and its children together, and the highest that any one has reached."""
    try:
        fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        tasks = Path(f"/proc/{pid}/task").iterdir()
        children = [
            _memory(int(child)) for task in tasks for child in (task / "children").read_text().split()
        ]
    except (FileNotFoundError, ProcessLookupError):
        return 0, 0  # It has just ended.
    now, highest = (1024 * int(fields.get(name, "0").split()[0]) for name in ("VmRSS", "VmHWM"))
    return now + sum(child[0] for child in children), max([highest, *(child[1] for child in children)])
