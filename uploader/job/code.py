"""Digests of a job's command and code, by which `--resume` tells the same job from a mended one."""

import hashlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from uploader.disk.roots import Roots
from uploader.formats.blobs import git_hash
from uploader.manifest.model import MANIFEST_NAME, Manifest
from uploader.manifest.variables import git_root
from uploader.paths import from_os
from uploader.progress import Say

_GIT_SECONDS = 60
_LARGEST_SCRIPT_BYTES = 2**20
_SCRIPT_OR_CONFIGURATION = re.compile(
    r"\.(py|ipynb|sh|bash|zsh|r|jl|lua|pl|rb|js|ts|ya?ml|jsonc?|json5|jsonnet|toml|ini|cfg|conf|gin)\Z",
    re.IGNORECASE,
)


def digest_of(words: Sequence[str]) -> str:
    return _digest(b"\0".join(map(os.fsencode, words)))


def code_of(argv: Sequence[str], manifest: Manifest, roots: Roots, say: Say) -> dict[str, str]:
    """By its parts: `git` for the working folder's tracked files, and one for each file that a word names."""
    manifests = {os.path.realpath(source) for source in manifest.sources}

    def is_code(path: str) -> bool:
        name = os.path.basename(path)
        is_manifest = path in manifests or name == MANIFEST_NAME or name.endswith(".resolved.json")
        return not is_manifest and roots.path_of(from_os(path)) is None

    code = {}
    for name in dict.fromkeys(_names_in(argv)):
        if (content := _script(name)) is not None and is_code(os.path.realpath(name)):
            code[digest_of([name])] = _digest(content)
    try:
        if top := git_root(Path.cwd()):
            tracked = sorted(_tracked(top).items())
            code["git"] = digest_of([f"{path} {blob}" for path, blob in tracked if is_code(f"{top}/{path}")])
    except (OSError, subprocess.SubprocessError) as error:
        say(
            f"git cannot tell what the working folder holds ({error}), so --resume will not notice changes "
            "to it"
        )
    return code


def _names_in(argv: Sequence[str]) -> Iterator[str]:
    """What may be a file's name: each word, also inside one for a shell, after a `=`, and as a module."""
    words = list(argv)
    for word in argv:
        if " " in word:
            try:
                words += shlex.split(word)
            except ValueError:
                words += word.split()
    for before, word in zip(["", *words], words, strict=False):
        yield word
        yield word.rpartition("=")[2]
        if before == "-m":
            yield word.replace(".", "/") + ".py"


def _script(name: str) -> bytes | None:
    """Data and weights are no code, and neither is a log that the command writes."""
    if (
        not os.path.isfile(name)
        or os.path.getsize(name) > _LARGEST_SCRIPT_BYTES
        or not os.access(name, os.R_OK)
    ):
        return None
    content = Path(name).read_bytes()
    return content if content.startswith(b"#!") or _SCRIPT_OR_CONFIGURATION.search(name) else None


def _tracked(top: Path) -> dict[str, str]:
    """The id of each tracked file as it is on disk. So committing a change makes no difference."""
    blobs = {}
    for line in _git(top, "ls-files", "--stage", "-z"):
        details, _, path = line.partition("\t")
        blobs[path] = details.split()[1]
    for path in _git(top, "diff", "--name-only", "--no-renames", "-z"):
        file = top / path
        if file.is_symlink():
            blobs[path] = git_hash(os.fsencode(os.readlink(file)), len(blobs[path]))
        elif file.is_file():
            [blobs[path]] = _git(top, "hash-object", "--", path, separator="\n")
        elif file.is_dir():
            blobs[path] += "".join(_git(top, "diff", "--submodule=diff", "--", path))
        else:
            blobs.pop(path, None)
    return blobs


def _git(top: Path, *arguments: str, separator: str = "\0") -> list[str]:
    done = subprocess.run(
        ["git", "--no-optional-locks", *arguments],
        cwd=top,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_GIT_SECONDS,
    )
    if done.returncode:
        raise subprocess.SubprocessError(done.stderr.decode(errors="replace").partition("\n")[0])
    return [item for item in os.fsdecode(done.stdout).split(separator) if item]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
