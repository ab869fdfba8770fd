"""Proves that git's remote holds the files of `in_git`, or says which commands would bring that about.

A file is safe when its very bytes are at its path in a commit that a branch or tag of a remote leads to.
The remote itself is asked, never a tracking ref. Commits that this clone lacks are fetched into a scratch
folder, so nothing in the user's repository changes. A link stands for the file that it leads to.
"""

import logging
import os
import re
import signal
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from uploader.disk.hasher import Hasher
from uploader.disk.roots import real_path
from uploader.disk.walk import DiskFile
from uploader.lists import chunks
from uploader.paths import ancestors, folder_of, join, to_bytes, to_os
from uploader.problems import ExitCode, Problem
from uploader.text import human_duration, one_line, redact, shell_word

logger = logging.getLogger(__name__)

GIT_TIMEOUT = 120.0

_REFS_PER_FETCH = 1_000
_SETTINGS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    # These two let a clone pretend that a commit has other parents or content.
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_GRAFT_FILE": "",
    "LC_ALL": "C",
}
# As in a hook, where they would point git at another repository.
_DROPPED = re.compile(
    r"GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|NAMESPACE|PREFIX|SHALLOW_FILE|\w+_PATHSPECS)"
)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]*@")
# With a port, it may be a tunnel to another machine.
_SSH_TO_HERE = re.compile(r"([^@/]+@)?(localhost|127\.0\.0\.1):|ssh://([^@/]+@)?(localhost|127\.0\.0\.1)/")
_AS_IT_IS = "-text -filter -ident !working-tree-encoding"


@dataclass
class GitProof:
    """Each file has either a commit of the remote that holds it, in `revisions`, or a problem."""

    revisions: dict[str, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


def prove_in_git(files: Sequence[DiskFile], hasher: Hasher, timeout: float = GIT_TIMEOUT) -> GitProof:
    """`timeout` is for each run of git. `hasher` reads the files, so that the last walk can watch them."""
    proof = GitProof(problems=hasher.read([file for file in files if file.path not in hasher.digests]))
    readable = [file.path for file in files if file.path in hasher.digests]
    places = hasher.watchdog.run("work trees were looked for", lambda: _places(readable, hasher))
    for top, inner_paths in places.items():
        revisions, causes = _judge_work_tree(top, sorted(set(inner_paths.values())), timeout)
        for path, inner in inner_paths.items():
            if inner in revisions:
                proof.revisions[path] = revisions[inner]
            else:
                proof.problems.append(Problem("not-pushed", causes[inner], ExitCode.DISK, path))
    return proof


def _places(paths: list[str], hasher: Hasher) -> dict[str | None, dict[str, str]]:
    """For each work tree, what it calls each of its files. Those in no work tree are under None."""

    @cache
    def top_of(folder: str) -> str | None:
        return next((f for f in (folder, *ancestors(folder)) if os.path.lexists(to_os(f"{f}/.git"))), None)

    places: dict[str | None, dict[str, str]] = defaultdict(dict)
    for path in paths:
        hasher.watchdog.step()
        real = real_path(hasher.local_path(path))
        top = top_of(folder_of(real))
        places[top][path] = real.removeprefix(f"{top}/")
    return places


def _judge_work_tree(
    top: str | None, paths: list[str], timeout: float
) -> tuple[dict[str, str], dict[str, str]]:
    """The revision of each path that is safe, and a message for each other one."""
    revisions: dict[str, str] = {}
    if top is None:
        cause = "lies in no git work tree. Move it into one, or declare it under `artifacts` instead."
        return revisions, dict.fromkeys(paths, cause)
    try:
        with tempfile.TemporaryDirectory(prefix="uploader-git-") as scratch:
            git = Git(top, scratch, timeout)
            return revisions, _judge(git, paths, revisions)
    except (GitFailed, OSError) as error:
        cause = (
            f"is not proved to be pushed, since git failed in {one_line(top)} ({error}). "
            "Mend that, and run the same command again."
        )
        return revisions, dict.fromkeys(paths, cause)


def _judge(git: "Git", paths: list[str], revisions: dict[str, str]) -> dict[str, str]:
    """Fills in `revisions`, and returns the messages for the other paths."""
    wanted = git.blob_ids(paths, "--no-filters")
    remotes = remotes_of(git)
    if not remotes:
        cause = (
            "lies in a repository with no remote on another machine. A path on this one is no proof. "
            f"Add one with `{git.advice('git remote add NAME URL')}`, and run the same command again."
        )
        return dict.fromkeys(paths, cause)
    answers: dict[Remote, dict[str, str] | GitFailed] = {}
    for remote in remotes:
        try:
            answers[remote] = tips = tips_of(git, remote)
            for found in _search(git, remote, tips, wanted):
                revisions.update((path, found[path]) for path in wanted if path in found)
                wanted = {path: blob for path, blob in wanted.items() if path not in revisions}
                if not wanted:
                    return {}
        except GitFailed as error:
            answers[remote] = error
    usual = remotes[0]
    answer = answers[usual]
    if isinstance(answer, GitFailed):
        cause = (
            f"is not proved to be pushed, since git's remote {one_line(usual.name)} cannot be asked "
            f"({answer}). See that `{git.advice(f'git ls-remote -- {shell_word(usual.name)}')}` works "
            "with no prompt, and run the same command again."
        )
        return dict.fromkeys(wanted, cause)
    return _advice(git, wanted, _push_command(git, usual, answer))


class GitFailed(Exception):
    """The text is git's own, with no credential in it."""


class Git:
    """Runs git in one work tree. Whatever objects it fetches go to `scratch`."""

    def __init__(self, top: str, scratch: str, timeout: float) -> None:
        self.top, self._scratch, self._timeout = top, scratch, timeout
        inherited = {name: value for name, value in os.environ.items() if not _DROPPED.fullmatch(name)}
        self._environment = {"SSH_ASKPASS_REQUIRE": "never"} | inherited | _SETTINGS
        objects = os.path.join(top, self.run("rev-parse", "--git-path", "objects").removesuffix("\n"))
        self._environment["GIT_OBJECT_DIRECTORY"] = scratch
        self._environment["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = to_os(_quoted(objects))
        # Both are empty where there is none: before the first commit, and on a detached head.
        self.head = self.run("rev-parse", "--quiet", "--verify", "HEAD^{commit}", may_deny=True).strip()
        self.branch = self.run("symbolic-ref", "--quiet", "HEAD", may_deny=True).strip()

    def run(self, *arguments: str, feed: str = "", may_deny: bool = False) -> str:
        """Its output. With `may_deny`, exit 1 is an answer and no failure."""
        logger.debug("git %s in %s", _LOGIN_IN_URL.sub("", " ".join(arguments[:12])), self.top)
        # Files and not pipes, which a lingering ssh would hold open.
        with (
            tempfile.TemporaryFile(dir=self._scratch) as stdin,
            tempfile.TemporaryFile(dir=self._scratch) as stdout,
            tempfile.TemporaryFile(dir=self._scratch) as stderr,
        ):
            stdin.write(to_bytes(feed))
            stdin.seek(0)
            try:
                process = subprocess.Popen(
                    ["git", "-C", to_os(self.top), *map(to_os, arguments)],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    env=self._environment,
                    start_new_session=True,  # With no terminal, ssh cannot prompt either.
                )
            except OSError as error:
                raise GitFailed(f"the program `git` cannot be started: {error.strerror}") from error
            code = self._wait(process)
            stdout.seek(0)
            stderr.seek(0)
            if code and not (may_deny and code == 1):
                said = " ".join(stderr.read().decode(errors="replace").split())
                raise GitFailed(one_line(redact(_LOGIN_IN_URL.sub("", said)))[:400] or f"exit {code}")
            return stdout.read().decode("utf-8", "surrogateescape")

    def _wait(self, process: "subprocess.Popen[bytes]") -> int:
        try:
            return process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            raise GitFailed(f"no answer within {human_duration(self._timeout)}") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                with suppress(subprocess.TimeoutExpired):  # It is stuck on a dead mount.
                    process.wait(1)

    def advice(self, *commands: str) -> str:
        return " && ".join([f"cd {shell_word(self.top)}", *commands])

    def blob_ids(self, paths: Sequence[str], *options: str) -> dict[str, str]:
        ids = self.run("hash-object", *options, "--stdin-paths", feed=_lines(map(_quoted, paths)))
        return dict(zip(paths, ids.split(), strict=True))

    def commits(self, revisions: Iterable[str], *options: str) -> list[str]:
        """What `rev-list` makes of those revisions that this clone has."""
        skipping = ("--ignore-missing", "--missing=allow-any")
        return self.run("rev-list", *options, *skipping, "--stdin", feed=_lines(revisions)).split()

    def blobs_at_head(self, paths: Iterable[str]) -> dict[str, str]:
        listed = self.run("ls-tree", "-r", "-z", self.head, *_limited_to(paths)) if self.head else ""
        return {path: blob for blob, path in re.findall(r"100\d{3} blob (\w+)\t([^\0]*)\0|[^\0]*\0", listed)}


class Remote(NamedTuple):
    """`address` is its name again, or the other URL that it is pushed to."""

    name: str
    address: str


def remotes_of(git: Git) -> list[Remote]:
    """The one that the branch is pushed to comes first."""
    urls: dict[str, dict[str, None]] = defaultdict(dict)
    for name, url in re.findall(r"^(\S+)\t(.+?) \((?:fetch|push)\)", git.run("remote", "-v"), re.MULTILINE):
        urls[name][url] = None
    usual = git.run("for-each-ref", "--format=%(push:remotename)", git.branch).strip() if git.branch else ""
    remotes = []
    for name in sorted(urls, key=lambda name: (name != usual, name != "origin")):
        fetch_url, *push_urls = urls[name]
        remotes += [Remote(name, url) for url in push_urls if not _is_a_path(url)]
        if not _is_a_path(fetch_url):
            remotes.append(Remote(name, name))
    return remotes


def _is_a_path(url: str) -> bool:
    """As git tells it from HOST:PATH and from a URL. Such a remote may well be lost with the machine."""
    return url.startswith("file://") or ":" not in url.partition("/")[0] or bool(_SSH_TO_HERE.match(url))


def tips_of(git: Git, remote: Remote) -> dict[str, str]:
    """The commit of each branch and tag, as the remote has it now."""
    listed = git.run("ls-remote", "--heads", "--tags", "--", remote.address)
    # An annotated tag is followed by its commit, which takes its place.
    return {
        ref.removesuffix("^{}"): tip for tip, ref in re.findall(r"^(\w+)\t(refs/.+)", listed, re.MULTILINE)
    }


def _search(
    git: Git, remote: Remote, tips: dict[str, str], wanted: Mapping[str, str]
) -> Iterator[dict[str, str]]:
    """Yields revisions by path, from the cheapest look to the dearest, for as long as more are asked for."""
    here = set(git.commits(tips.values(), "--no-walk"))
    lacking = [ref for ref, tip in tips.items() if tip not in here]
    likely = [ref for ref in lacking if ref in (git.branch, "refs/heads/main", "refs/heads/master")]
    yield from _search_history(git, tips.values(), wanted)
    for refs in (likely, [ref for ref in lacking if ref not in likely]):
        for some in chunks(refs, _REFS_PER_FETCH):
            # A dry run gets the objects, and writes no ref.
            quietly = ("--dry-run", "--quiet", "--no-tags", "--recurse-submodules=no", "--refmap=")
            no_upkeep = ("-c", "gc.auto=0", "-c", "maintenance.auto=0", "-c", "fetch.writeCommitGraph=0")
            git.run(*no_upkeep, "fetch", *quietly, "--", remote.address, *some)
        if refs:
            yield from _search_history(git, tips.values(), wanted)


def _search_history(git: Git, tips: Iterable[str], wanted: Mapping[str, str]) -> Iterator[dict[str, str]]:
    held = git.commits(tips)
    if git.head in held:
        at_head = git.blobs_at_head(wanted)
        yield {path: git.head for path, blob in wanted.items() if at_head.get(path) == blob}
    options = ("--stdin", "-r", "-m", "--root", "--raw", "-z", "--no-renames", "--no-abbrev")
    fields = iter(git.run("diff-tree", *options, *_limited_to(wanted), feed=_lines(held)).split("\0"))
    found: dict[str, str] = {}
    commit = ""
    for text in fields:
        if not text.startswith(":"):
            commit = text
            continue
        _old_mode, mode, _old_blob, blob, _status = text.split()
        path = next(fields)
        if mode.startswith("100") and wanted.get(path) == blob:
            found.setdefault(path, commit)
    yield found


def _push_command(git: Git, remote: Remote, tips: dict[str, str]) -> str:
    """To the branch's own name where the remote would take that, and else to a new branch."""
    tip = tips.get(git.branch)
    is_plain = git.branch and (tip is None or tip in git.commits([git.head]))
    target = "HEAD" if is_plain else f"HEAD:refs/heads/results-{git.head[:12] or 'first'}"
    return f"git push -- {shell_word(remote.name)} {target}"


def _advice(git: Git, wanted: Mapping[str, str], push: str) -> dict[str, str]:
    """Why each file is not at the remote, with commands that work for it alone and in any order."""
    at_head, names = git.blobs_at_head(wanted), "".join(f"./{path}\0" for path in wanted)
    ignored = set(
        git.run("check-ignore", "--no-index", "-z", "--stdin", feed=names, may_deny=True).split("\0")
    )
    attributes = git.run("check-attr", "-z", "--stdin", "filter", feed=names)
    filters = dict(re.findall(r"\./([^\0]*)\0filter\0([^\0]*)\0", attributes))
    # No filter is run to see what it would do: LFS's would copy the file.
    as_stored = git.blob_ids([path for path in wanted if filters[path] in ("unspecified", "unset")])
    messages = {}
    for path, blob in wanted.items():
        force = "--force " if f"./{path}" in ignored else ""
        commands = _commit_commands([path], force)
        if at_head.get(path) == blob:
            cause, commands = "is committed, but the remote does not hold that commit", []
        elif path not in as_stored:
            cause = (
                f"goes through git's filter {one_line(filters[path])}, so a commit holds a pointer or other "
                "bytes in its place. Declare it under `artifacts` instead, or have git store it as it is"
            )
            commands = _store_as_it_is(git, path)
        elif as_stored[path] != blob:
            cause = "is stored by git with other line ends, or otherwise converted"
            commands = _store_as_it_is(git, path)
        elif path in at_head:
            cause = "has changed since it was committed"
        else:
            cause = "is ignored by git" if force else "is not committed"
        messages[path] = f"{cause}. Run `{git.advice(*commands, push)}`."
    return messages


def _commit_commands(paths: list[str], options: str) -> list[str]:
    """They commit these paths only, whatever else is staged."""
    git, named = "git --literal-pathspecs", " ".join(map(shell_word, paths))
    return [f"{git} add {options}-- {named}", f"{git} commit -m 'Add results' -- {named}"]


def _store_as_it_is(git: Git, path: str) -> list[str]:
    """The innermost .gitattributes has the last word."""
    folder = next((f for f in ancestors(path) if os.path.exists(to_os(f"{git.top}/{f}/.gitattributes"))), "")
    file = join(folder, ".gitattributes")
    pattern = "/" + re.sub(r"[\\*?\[]", r"\\\g<0>", path.removeprefix(join(folder, "")))
    line = shell_word(f"{_quoted(pattern)} {_AS_IT_IS}")
    # Without a new time on it, git would take the file for one that it has stored already.
    prepare = [f"printf '\\n%s\\n' {line} >> {shell_word(file)}", f"touch -- {shell_word('./' + path)}"]
    return [*prepare, *_commit_commands([file, path], "--force ")]


def _limited_to(paths: Iterable[str]) -> list[str]:
    """Arguments that keep git to the folder which holds all the paths."""
    folder = os.path.commonpath([folder_of(path) for path in paths])
    return ["--", f":(literal){folder}/"] if folder else []


def _quoted(text: str) -> str:
    """As git reads a path that may hold any character."""
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda found: f"\\{ord(found[0]):03o}", text) + '"'


def _lines(texts: Iterable[str]) -> str:
    return "".join(f"{text}\n" for text in texts)
