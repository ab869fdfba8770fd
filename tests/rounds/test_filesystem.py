"""uploader:// and the functions that share its cache, on a round that is in two repos, packed and split."""

import io
import json
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pandas
import pyarrow
import pyarrow.parquet
import pytest

import uploader
from tests.support import data_files, everything, leave_room, refuse, requests, tensor, texts, tree
from uploader import filesystem, limits
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, Record, encode_record
from uploader.reading import cached, store
from uploader.sandbox import Access, Reply

pytestmark = pytest.mark.hub


def parquet():
    rng, buffer = random.Random(1), io.BytesIO()
    columns = {name: [rng.random() for _ in range(40_000)] for name in "abcdef"}
    pyarrow.parquet.write_table(pyarrow.table(columns), buffer, use_dictionary=False, row_group_size=20_000)
    return buffer.getvalue()


def lines(count, tag):
    return "".join(json.dumps({"n": n, "tag": tag, "text": "é" * 40}) + "\n" for n in range(count)).encode()


MODEL = {
    "model/config.json": b"{}",
    "model/model.safetensors": tensor(1, 300_000),
    "model/sub/é [1].txt": b"",
}
FILES = MODEL | texts(40, "raw/x") | {f"judge/c{n}.jsonl": lines(2, n) for n in range(6)}
FILES |= {"draws/long.jsonl": lines(2000, "long"), "wide.parquet": parquet()}
ARTIFACTS = [
    {"name": "raw", "files": "raw/**", "pack": True},
    {"name": "draws", "files": "draws/**", "split": True},
    {"name": "judge", "files": "judge/**"},
    {"name": "model", "files": "model/**"},
    {"name": "wide", "files": "*.parquet"},
]


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    monkeypatch.setattr(cached, "_warned", {})
    yield
    filesystem.disconnect()


@pytest.fixture
def analyst(hub, pod, monkeypatch):
    """Makes a machine that has only the manifest, and finds it by the round's name."""

    def make(**manifest):
        machine = pod(**manifest)
        monkeypatch.setenv("UPLOADER_MANIFESTS", str(machine.folder))
        monkeypatch.setenv("XDG_CACHE_HOME", str(machine.cache))
        hub.requests.clear()
        return machine

    return make


@pytest.fixture
def spread(hub, pod, analyst, monkeypatch):
    monkeypatch.setattr(limits, "SPLIT_ABOVE_BYTES", 100_000)
    monkeypatch.setattr(limits, "PART_BYTES", 100_000)
    monkeypatch.setattr(limits, "SHARD_BYTES", 4000)
    early = {path: content for path, content in FILES.items() if path < "judge/c3"}
    machine = pod(early, artifacts=ARTIFACTS)
    machine.apply(partial=True)
    leave_room(hub, 0)
    machine.write(FILES)
    machine.apply()
    rows = machine.rows()
    assert {row["repo"] for path, row in rows.items() if path.startswith("judge/")} == {
        "lab/data",
        "lab/data-2",
    }
    assert len(rows["draws/long.jsonl"]["parts"]) > 2
    assert "pack" in rows["raw/x/0000.json"]
    return analyst(artifacts=ARTIFACTS)


@pytest.fixture
def small(hub, pod, analyst):
    machine = pod(MODEL)
    machine.apply()
    analyst()
    return machine


@pytest.fixture
def fs():
    return fsspec.filesystem("uploader", retry_budget=5)


def downloads(hub):
    return [r for r in requests(hub, "resolve") if "_uploader" not in r.path]


def downloaded(hub):
    return sum(request.reply_size for request in downloads(hub))


def test_it_answers_as_the_original_folder_does(hub, spread, fs, tmp_path):
    spread.write(FILES)
    local, root = fsspec.filesystem("file"), str(spread.root)

    def ours(paths):
        return sorted(path.replace(root, "r") for path in paths)

    for folder in ("", "/raw", "/model/", "/wide.parquet"):
        assert sorted(fs.ls("uploader://r" + folder, detail=False)) == ours(
            local.ls(root + folder) if local.isdir(root + folder) else [root + folder]
        )
        assert fs.find("r" + folder, withdirs=True) == ours(local.find(root + folder, withdirs=True))
        assert fs.du("r" + folder) == local.du(root + folder)
    for glob in ("/*", "/**/*.jsonl", "/judge/c[1-4].*", "/*/x/000?.json", "/model/**", "/no/*", "/no"):
        assert fs.glob("r" + glob) == ours(local.glob(root + glob))
    for path in ("", "/ra", "/raw", "/raw/x/0001.json", "/wide.parquet/x"):
        for question in ("exists", "isfile", "isdir"):
            assert getattr(fs, question)("r" + path) == getattr(local, question)(root + path)
    assert downloads(hub) == []

    for path in ("draws/long.jsonl", "raw/x/0007.json", "model/model.safetensors"):
        for start, end in ((5, 9), (99_000, 201_000), (-7, None), (None, -3), (10**7, 10**8), (4, 4)):
            assert fs.cat_file(f"r/{path}", start, end) == FILES[path][start:end]
    with fs.open("r/draws/long.jsonl") as file:
        assert list(file) == FILES["draws/long.jsonl"].splitlines(keepends=True)
        assert (file.seek(-3, 2), file.read(), file.read()) == (file.size - 3, b'"}\n', b"")
    assert fs.read_text("r/judge/c5.jsonl", encoding="utf-8") == FILES["judge/c5.jsonl"].decode()
    for path, content in FILES.items():
        assert fs.cat_file(f"r/{path}") == content
    fs.get("r/judge", str(tmp_path / "copy"), recursive=True)
    assert tree(tmp_path / "copy") == tree(spread.root / "judge")

    for error, call in [
        (FileNotFoundError, lambda: fs.ls("r/no")),
        (FileNotFoundError, lambda: fs.info("r/no")),
        (FileNotFoundError, lambda: fs.open("r/../r/wide.parquet")),
        (IsADirectoryError, lambda: fs.open("r/raw")),
        (PermissionError, lambda: fs.open("r/new", "wb")),
        (PermissionError, lambda: fs.rm("r/wide.parquet")),
        (PermissionError, lambda: fs.mkdir("r/new")),
        (PermissionError, lambda: fs.pipe("r/new", b"1")),
    ]:
        with pytest.raises(error):
            call()
    with pytest.raises(FileNotFoundError, match=r"no manifest in .* names this round"):
        fs.open("rr/wide.parquet")
    with pytest.raises(OSError, match="name one round"):
        fs.glob("uploader://r*/wide.parquet")


def test_pandas_and_pyarrow_fetch_only_what_they_ask_for_and_read_it_again_offline(hub, spread, monkeypatch):
    wide = pyarrow.parquet.read_table(io.BytesIO(FILES["wide.parquet"]))

    def read():
        column = pyarrow.parquet.read_table(
            "r/wide.parquet", columns=["c"], filesystem=fsspec.filesystem("uploader")
        )
        assert column == wide.select(["c"])
        assert downloaded(hub) < len(FILES["wide.parquet"]) / 4
        for path in (
            "judge/c0.jsonl",
            "judge/c5.jsonl",
            "draws/long.jsonl",
            "raw/x/0001.json",
            "raw/x/0002.json",
        ):
            original = pandas.read_json(io.BytesIO(FILES[path]), lines=True)
            assert pandas.read_json(f"uploader://r/{path}", lines=True).equals(original)

    read()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    hub.requests.clear()
    read()
    assert tree(uploader.fetch_file("r", "draws/long.jsonl").parent) == {
        "long.jsonl": FILES["draws/long.jsonl"]
    }
    with pytest.raises(ConnectionError, match=r"not in the cache.*HF_HUB_OFFLINE"):
        pandas.read_parquet("uploader://r/wide.parquet", columns=["e"])
    with pytest.raises(uploader.UploaderError, match="not in the cache"):
        uploader.fetch_dir("r", "model")
    assert hub.requests == []
    monkeypatch.delenv("HF_HUB_OFFLINE")
    assert pandas.read_parquet("uploader://r/wide.parquet").equals(wide.to_pandas())

    script = (
        "import fsspec, sys; print(fsspec.open('uploader://r/judge/c0.jsonl', 'rt').open().read(), end='')"
    )
    hub.requests.clear()
    assert subprocess.check_output([sys.executable, "-X", "utf8", "-c", script]) == FILES["judge/c0.jsonl"]
    assert requests(hub, "resolve") == requests(hub, "paths-info") == []


def test_packed_members_cost_requests_by_the_shard_also_in_threads_and_after_a_squash(hub, spread):
    members = [path for path in FILES if path.startswith("raw/")]
    shards = [path for path in data_files(hub, "lab/data-2") if "/packed/" in path]
    assert 1 < len(shards) < len(members) / 8

    def read(path, **options):
        with fsspec.open(f"uploader://r/{path}", **options) as file:
            return file.read()

    assert [read(path, keep=False) for path in members] == [FILES[path] for path in members]
    assert len(downloads(hub)) == 2 * len(shards)
    assert not (store.cache_folder() / "objects").exists()

    hub.requests.clear()
    assert read(members[0]) == FILES[members[0]]
    assert downloaded(hub) < 300
    hub.squash("lab/data-2")
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(read, members)) == [FILES[path] for path in members]
    assert len([request for request in downloads(hub) if request.status < 300]) <= 2 * len(shards)
    with fsspec.open("uploader://r/wide.parquet") as file:
        assert (file.seek(70_000), file.read(9)) == (70_000, FILES["wide.parquet"][70_000:70_009])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_beside_their_parent(small, fs, method):
    path, content = "r/model/model.safetensors", MODEL["model/model.safetensors"]
    with fs.open(path) as file:
        assert file.read(10) == content[:10]
        with multiprocessing.get_context(method).Pool(2) as pool:
            spans = [(path, start, start + 5) for start in range(100_000, 300_000, 50_000)]
            assert pool.starmap_async(fs.cat_file, spans).get(60) == [content[a:b] for _, a, b in spans]
            assert pool.apply_async(type(file).read, (file, 5)).get(60) == content[10:15]
            pool.close()
            pool.join()
        assert file.read() == content[10:]


def test_a_child_goes_on_with_an_open_file_and_its_exit_spares_the_parents_connection(small):
    script = """if True:
        import fsspec, logging, os, sys
        logging.basicConfig(level="DEBUG")
        file = fsspec.filesystem("uploader", keep=False).open("r/model/model.safetensors")
        file.read(1)
        if not (child := os.fork()):
            sys.exit(len(file.read()) != file.size - 1)
        assert os.waitpid(child, 0) == (child, 0)
        assert len(file.read()) == file.size - 1
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count(" started\n") == 2


def test_a_whole_read_is_checked_in_any_order_and_wrong_bytes_are_not_kept(hub, small, fs):
    path, content = "r/model/model.safetensors", MODEL["model/model.safetensors"]

    def flip(request, proceed):
        reply = proceed()
        is_content = request.at_cdn and reply.status < 300
        return (
            Reply(reply.status, bytes(reply.body[:-1]) + bytes([reply.body[-1] ^ 1]), reply.headers)
            if is_content
            else reply
        )

    def at_once(file):
        return file.read()

    def in_pieces(file):
        return b"".join(iter(lambda: file.read(50_000), b""))

    def end_first(file):
        file.seek(200_000)
        end = file.read()
        file.seek(0)
        return file.read(200_000) + end

    for system in (fs, fsspec.filesystem("uploader", keep=False)):
        for read in (at_once, in_pieces, end_first):
            hub.intercept = flip
            with system.open(path) as file, pytest.raises(OSError, match="does not match its hash"):
                read(file)
            hub.intercept = None
            with system.open(path) as file:
                assert read(file) == content
            hub.requests.clear()
            assert system.cat_file(path) == content
            assert bool(downloads(hub)) == (system is not fs)
            uploader.cache(clear=True)


def test_a_long_process_sees_the_round_change_and_is_warned_once(hub, pod, analyst, fs):
    keys = {"artifacts": everything(mutable=True), "discard": [{"files": "*.pt", "reason": "too large"}]}
    machine = pod({"a": b"1", "b": b"2", "state.pt": tensor(1)}, **keys)
    machine.apply(only="a")
    home = analyst(**keys)

    def apply(files, **options):
        machine.write(files)
        machine.apply(**options)
        os.environ["XDG_CACHE_HOME"] = str(home.cache)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error", uploader.RoundWarning)
        for _ in range(2):
            with pytest.raises(uploader.RoundWarning):
                fs.open("r/a")
        warnings.simplefilter("always")
        earlier = fs.open("r/a")
        assert uploader.read_file("r", "a") == b"1"
        apply({"a": b"new"}, only=["a", "b"])
        hub.requests.clear()
        assert (fs.size("r/a"), hub.requests) == (1, [])
        assert fs.cat_file("r/b") == b"2"
        assert (fs.size("r/a"), earlier.read()) == (3, b"1")
        with pytest.raises(OSError, match="has changed since it was opened"):
            pickle.loads(pickle.dumps(earlier))
        apply({"a": b"newer", ".env": b"1"}, keep_going=True, expect=4)
        assert fsspec.filesystem("uploader", retry_budget=5, max_age=0).cat_file("r/a") == b"newer"
        with pytest.raises(OSError, match="has failed"):
            fs.ls("r", refresh=True)
        assert fs.cat_file("r/b") == b"2"
    told = [str(each.message) for each in caught if each.category is uploader.RoundWarning]
    assert [message.split(":")[1] for message in told] == [" the round is open", " the round has failed"]
    with pytest.raises(FileNotFoundError, match=r"was discarded.*too large"):
        fs.open("r/state.pt")


def test_a_refused_token_or_a_failing_hub_never_looks_like_an_empty_round(hub, small, fs, analyst):
    for access in ({}, {"a-test-token": Access("stranger", {})}):
        hub.tokens = access
        for call in (fs.exists, fs.isdir, fs.find, fs.open, lambda path: fs.glob(path + "/*")):
            with pytest.raises(PermissionError, match="HF_TOKEN"):
                call("r/model")
    hub.tokens = None
    refuse(hub, "tree", Reply.error(503, "down"))
    with pytest.raises(ConnectionError, match="503"):
        fsspec.filesystem("uploader", retry_budget=0).glob("r/**")
    analyst(round="other")
    with pytest.raises(FileNotFoundError, match="no records"):
        fs.ls("other")


def test_a_folder_is_fetched_once_by_many_processes_and_mended_when_altered(hub, spread, fs, monkeypatch):
    command = [sys.executable, "-c", "import uploader; print(uploader.fetch_dir('r', '.'))"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    [whole] = {process.communicate(timeout=100)[0] for process in processes}
    assert tree(store.cache_folder() / whole.strip()) == FILES
    size = sum(map(len, FILES.values()))
    assert downloaded(hub) < 1.05 * size

    hub.requests.clear()
    folder, weights = uploader.fetch_dir("r", "model/"), "model/model.safetensors"
    assert uploader.fetch_file("r", weights).samefile(folder / "model.safetensors")
    assert uploader.fetch_file("r", weights, to=spread.folder / "to").read_bytes() == MODEL[weights]
    assert (downloads(hub), size <= uploader.cache().size < 1.05 * size) == ([], True)

    (folder / "model.safetensors").chmod(0o644)
    (folder / "model.safetensors").write_bytes(tensor(2, 300_000))
    (folder / "config.json").unlink()
    (folder / "mine.txt").write_text("my notes")
    (folder / "sub").rename(spread.folder / "outside")
    (folder / "sub").symlink_to(spread.folder / "outside")
    said = []
    assert uploader.fetch_dir("r", "model", say=said.append) == folder
    assert tree(folder.parent) == MODEL
    assert not (folder / "sub").is_symlink()
    assert [path.read_text() for path in store.cache_folder().glob("set-aside/*/mine.txt")] == ["my notes"]
    assert any("was altered" in line for line in said)

    cleared = subprocess.check_output([sys.executable, "-m", "uploader", "cache", "--clear", "--json"])
    assert json.loads(cleared)["size"] >= size
    assert (uploader.cache().size, folder.exists()) == (0, False)


def test_each_function_points_to_the_right_one_and_does_without_a_cache_if_it_can(
    small, fs, monkeypatch, tmp_path
):
    for function, path, advice in [
        (uploader.read_file, "model", "fetch_dir"),
        (uploader.fetch_file, "model/sub/", "fetch_dir"),
        (uploader.fetch_dir, "model/config.json", "fetch_file"),
        (uploader.fetch_dir, "mod", "matches no recorded file"),
    ]:
        with pytest.raises(uploader.UploaderError, match=advice):
            function("r", path)
    (tmp_path / "a-file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a-file"))
    with fs.open("r/model/model.safetensors") as file:
        assert file.read(5) + file.read() == MODEL["model/model.safetensors"]
    assert uploader.fetch_file("r", "model/config.json", to=tmp_path / "to").read_bytes() == b"{}"
    with pytest.raises(uploader.UploaderError, match="XDG_CACHE_HOME"):
        uploader.fetch_dir("r", "model")


def test_no_record_leads_a_reader_out_of_its_folder_or_past_a_conflict(hub, analyst, fs, tmp_path):
    repo, blob, other = Repo("lab/data", "dataset"), Blob.of("r/x", b"x"), Blob.of("r/y", b"y")

    def entry(path, blob=blob, sha256=None):
        return Entry(path, blob.path, "all", 1, 1, sha256 or blob.sha256, repo, "", (blob,))

    paths = ["up/../../x", f"{tmp_path}/x", "git/.git/x", "fine/x", "both/x", "both/x/x"]
    entries = [entry(path, Blob.of(f"r/{n}/x", b"x")) for n, path in enumerate(paths)]
    entries += [
        entry("hash/x", Blob.of("r/h/x", b"x"), "../" * 21 + "x"),
        entry("tie/x"),
        entry("tie/x", other._replace(path="r/x")),
    ]
    name, content = encode_record("r", Record(entries), repo)
    hub.put("lab/data", {each.target: b"x" for each in entries} | {name: content})
    machine = analyst()
    for folder, kind in {
        "up": "unsafe-name",
        "hash": "unsafe-name",
        "both": "collision",
        "tie": "conflict",
    }.items():
        with pytest.raises(uploader.UploaderError) as raised:
            uploader.fetch_dir("r", folder, unfinished=True)
        assert raised.value.problems[0].kind == kind
    with pytest.raises(OSError, match="not safe"):
        fsspec.filesystem("uploader", unfinished=True).ls("r")
    with pytest.raises(OSError, match="not safe"):
        fs.open("r/hash/x")
    assert tree(uploader.fetch_dir("r", "fine", unfinished=True)) == {"x": b"x"}
    assert [path.parent.name for path in machine.folder.rglob("x")] == ["fine"]
    assert not (tmp_path / "x").exists()

    hub.put("lab/data", {name: b"{}"})
    with pytest.raises(OSError, match="record"):
        fs.ls("r", refresh=True)
