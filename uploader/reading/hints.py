"""The Python that `report` prints to load each artifact of a round. It is meant to run as it stands."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from uploader.errors import UploaderError
from uploader.manifest.load import ManifestSource, load_round
from uploader.manifest.model import MANIFEST_NAME, Manifest
from uploader.manifest.readable import address_of
from uploader.manifest.search import SEARCH_PATH_VARIABLE
from uploader.paths import StrPath, common_path, folder_of, join, name_of
from uploader.round.tree import RoundTree
from uploader.text import counted, one_line, python_string


class _Table(NamedTuple):
    """How pandas reads a file, given as {}, and the name of the format in `datasets`."""

    call: str
    builder: str | None


_TABLES = {
    ".jsonl": _Table("pandas.read_json({}, lines=True)", "json"),
    ".parquet": _Table("pandas.read_parquet({})", "parquet"),
    ".csv": _Table("pandas.read_csv({})", "csv"),
    ".tsv": _Table('pandas.read_csv({}, sep="\\t")', None),
}
_WEIGHTS = (".safetensors", ".bin")
_MODEL_CONFIGS = ("config.json", "adapter_config.json")
# Each library gives some other characters a meaning in a URL.
_PLAIN_IN_A_URL = re.compile(r"[\w./=+,@ -]+")
_MOST_GLOBS = 4
_LIBRARIES = ("os", "datasets", "fsspec", "pandas", "uploader")


@dataclass(frozen=True)
class _Naming:
    """How the code names the round: as a function's `argument`, with `options`, and maybe in a URL."""

    argument: str
    options: str = ""
    round: str = ""
    preparation: str = ""

    def call(self, function: str, path: str) -> str:
        return f"uploader.{function}({self.argument}, {python_string(path)}{self.options})"

    def url(self, path: str) -> str | None:
        is_plain = self.round and _PLAIN_IN_A_URL.fullmatch(f"{self.round}/{path}")
        return f"uploader://{self.round}/{path}".rstrip("/") if is_plain else None


def loading_code(tree: RoundTree, source: ManifestSource, sandbox: StrPath | None) -> str:
    """Empty for a round that has no files."""
    naming = _naming(tree.rules.manifest, source, sandbox)
    paths: dict[str, list[str]] = defaultdict(list)
    for path, entry in sorted(tree.recorded.items()):
        if path not in tree.undeclared:
            paths[entry.artifact].append(path)
    names = dict.fromkeys([*(artifact.name for artifact in tree.rules.manifest.artifacts), *paths])
    blocks = [
        "\n".join([f"# {one_line(name)}", *_lines(naming, paths[name], tree)])
        for name in names
        if paths[name]
    ]
    if not blocks:
        return ""
    body = "\n\n".join(filter(None, [naming.preparation, *blocks]))
    used = [name for name in _LIBRARIES if re.search(rf"(^|= |\(){name}\.", body, re.MULTILINE)]
    return f"import {', '.join(used)}\n\n{body}"


def _naming(manifest: Manifest, source: ManifestSource, sandbox: StrPath | None) -> _Naming:
    rehearsal = f", sandbox={python_string(os.fspath(sandbox))}" if sandbox else ""
    if manifest.frozen_by:
        return _Naming(python_string(str(manifest.frozen_by)), rehearsal)
    if not manifest.is_written:
        address = str(address_of(manifest))
        return _Naming(python_string(address), rehearsal, "" if sandbox else address.removeprefix("hf://"))
    by_name = _Naming(python_string(manifest.round), rehearsal, "" if sandbox else manifest.round)
    try:
        found = load_round(manifest.round)
        is_same_file = manifest.path and found.path and found.path.samefile(manifest.path)
        if is_same_file and found.params == manifest.params:
            return by_name
    except UploaderError as error:
        is_findable = manifest.path and manifest.path.name == MANIFEST_NAME and not manifest.parameters
        if is_findable and error.problems[0].kind == "no-manifest":
            setting = (
                f"os.environ[{python_string(SEARCH_PATH_VARIABLE)}] = {python_string(str(manifest.folder))}"
            )
            return _Naming(by_name.argument, rehearsal, by_name.round, setting)
    values = ", ".join(
        f"{python_string(name)}: {python_string(value)}" for name, value in manifest.params.items()
    )
    params = f", params={{{values}}}" if values else ""
    if isinstance(source, Mapping):
        return _Naming("manifest", params + rehearsal, preparation="# `manifest` is the round's mapping.")
    return _Naming(python_string(str(manifest.path)), params + rehearsal)


def _lines(naming: _Naming, paths: list[str], tree: RoundTree) -> Iterator[str]:
    with_weights = {folder_of(path) for path in paths if path.endswith(_WEIGHTS)}
    models = sorted(with_weights.intersection(folder_of(p) for p in paths if name_of(p) in _MODEL_CONFIGS))
    suffixes = Counter(suffix for path in paths if (suffix := os.path.splitext(path)[1]) in _TABLES)
    if models:
        folder = naming.call("fetch_dir", models[0] or ".")
        yield f"folder = {folder}  # for from_pretrained{_one_of(len(models), 'such folder', '; ')}"
    for suffix, number in suffixes.most_common(1):
        table, files = _TABLES[suffix], [path for path in paths if path.endswith(suffix)]
        url = naming.url(files[0])
        one = python_string(url) if url else naming.call("fetch_file", files[0])
        yield f"table = {table.call.format(one)}{_one_of(number, f'{suffix} file')}"
        if table.builder and number > 1 and (globs := _globs(naming, files, suffix, tree)):
            call = f'datasets.load_dataset("{table.builder}", data_files={globs})'
            yield f"rows = {call}  # all, if they share their columns"
    if not models and not suffixes:
        yield f"file = {naming.call('fetch_file', paths[0])}{_one_of(len(paths), 'file')}"
        suffix = os.path.splitext(paths[0])[1]
        suffix = suffix if all(path.endswith(suffix) for path in paths) else ""
        if len(paths) > 1 and (glob := _globs(naming, paths, suffix, tree, at_most=1)):
            yield f"files = fsspec.open_files({glob})"
        elif len(paths) > 1:
            yield f"folder = {naming.call('fetch_dir', _common_folder(paths) or '.')}"


def _globs(
    naming: _Naming, files: list[str], suffix: str, tree: RoundTree, at_most: int = _MOST_GLOBS
) -> str | None:
    """A URL for just these files, or a list of a few. `datasets` leaves out what it takes for hidden."""
    if any(name.startswith((".", "__")) for path in files for name in path.split("/")):
        return None
    wanted = set(files)
    others = [path for path in tree.recorded if path.endswith(suffix) and path not in wanted]
    for folders in ({_common_folder(files)}, set(map(folder_of, files))):
        starts = tuple(sorted(join(folder, "") for folder in folders))
        is_nested = any(
            one != other and one.startswith(other) for one in starts[:at_most] for other in starts
        )
        if len(starts) <= at_most and not is_nested and not any(path.startswith(starts) for path in others):
            if not all(naming.url(start + suffix) for start in starts):
                return None
            urls = ", ".join(python_string(f"{naming.url(start)}/**/*{suffix}") for start in starts)
            return urls if len(starts) == 1 else f"[{urls}]"
    return None


def _common_folder(paths: list[str]) -> str:
    return common_path(set(map(folder_of, paths)))


def _one_of(number: int, noun: str, lead: str = "  # ") -> str:
    return f"{lead}one of {counted(number, noun)}" if number > 1 else ""
