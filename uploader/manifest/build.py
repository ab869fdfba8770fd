"""Turns the trees of a manifest's files into its parts, checking what the schema cannot."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path

from uploader.formats.blobs import REPO_TYPES, Repo, RepoType
from uploader.manifest.globs import (
    MAX_EXPANDED_LENGTH,
    GlobError,
    GlobLimitError,
    GlobSet,
    expand_braces,
    literal,
)
from uploader.manifest.hub_paths import Captures, HubPathError, parse_prefix, parse_strip
from uploader.manifest.model import (
    DEFAULT_MAX_FILES,
    Artifact,
    Chain,
    Count,
    Discard,
    Each,
    Expected,
    Ignore,
    InGit,
    KeepLast,
    RepoSpec,
    Root,
)
from uploader.manifest.params import NAME, Parameter, fill, fill_glob, names_in, stand_ins, value_fault
from uploader.manifest.repo_ids import RepoIdError, parse_repo_id
from uploader.manifest.spelling import choose_from, quoted, quoted_list
from uploader.manifest.variables import VariableError, parse_variables
from uploader.manifest.yaml_tree import Node
from uploader.problems import ExitCode, Problem

DEFAULT_SCRATCH_NAME = "uploader-scratch"
MAX_GLOBS = 200_000
MAX_WILDCARD_CHARACTERS = 300_000


def build_parameter(name: str, node: Node, problems: list[Problem]) -> Parameter:
    place = node.key or node
    if not NAME.fullmatch(name):
        message = f"{quoted(name)} cannot name a parameter; use letters, `_` and, after the first, digits"
        problems.append(place.problem("invalid-parameter", message))
    values = node.value if isinstance(node.value, list) else [node]
    for value in values:
        if isinstance(value.value, str) and value.valid and (fault := value_fault(value.value)):
            problems.append(value.problem("invalid-parameter", f"this value of {quoted(name)} {fault}"))
    if isinstance(node.value, list):
        return Parameter(name, None, tuple(dict.fromkeys(map(str, values))), place.position)
    return Parameter(name, str(node) or None, (), place.position)


def build_roots(node: Node, folder: Path, problems: list[Problem]) -> tuple[Root, ...]:
    """`folder` is that of the file which names them."""
    for name, entry in node.fields.items():
        if value_fault(name) or "=" in name or "\\" in name or name in (".git", ".cache"):
            message = f"a root appears as a folder, which cannot be named {quoted(name)}; use a plain name"
            problems.append((entry.key or entry).problem("invalid-root", message))
    entries = node.fields or {"": node}
    for entry in entries.values():
        try:
            parse_variables(str(entry), {})
        except VariableError as error:
            problems.append(entry.problem("variable", f"in `root`, {error}"))
    return tuple(Root(name, str(entry), entry.position, folder) for name, entry in entries.items())


def build_chain(key: str, node: Node, problems: list[Problem]) -> Chain:
    """The chain, less the repos for which it adds a problem."""
    repo_type: RepoType | None = None
    if stated := node.text("type"):
        repo_type = next((kind for kind in REPO_TYPES if kind == stated), "dataset")
    repos: list[RepoSpec] = []
    for entry in [node, *node.each("overflow")]:
        if (id_node := entry if isinstance(entry.value, str) else entry.get("id")) is None or not node.valid:
            continue
        try:
            repo_id, implied = parse_repo_id(str(id_node), may_be_numbered=entry is not node)
        except RepoIdError as error:
            problems.append(id_node.problem("invalid-repo-id", str(error)))
            continue
        repo_type = repo_type or implied or "dataset"
        if implied not in (None, repo_type):
            message = f"this names a {implied} repo, but `type` is {repo_type}; make the two agree"
            problems.append(id_node.problem("invalid-repo-id", message))
        max_files = entry.number("max_files") or DEFAULT_MAX_FILES[repo_type]
        repo = RepoSpec(repo_id, entry.flag("private"), max_files, id_node.position)
        if earlier := next((other for other in repos if _may_be_same(other.id, repo.id)), None):
            message = f"{repo.id} repeats {earlier.id}, which is earlier in this chain; name another repo"
            problems.append(id_node.problem("duplicate-repo", message))
        if node.flag("private") and repo.private is False:
            message = f"{repo.id} would publish what overflows a private repo; make it `private: true`"
            problems.append(entry.fields["private"].problem("visibility", message))
        repos.append(repo)
    for cap in ("overflow", "max_files"):
        if repo_type == "bucket" and cap in node.fields and node.fields[cap].value:
            message = f"a bucket has no cap on its files, so it takes no `{cap}`; remove that"
            problems.append(node.fields[cap].problem("invalid-value", message))
    return Chain(key, repo_type or "dataset", tuple(repos))


def with_scratch(chains: dict[str, Chain], owner: Node | None, problems: list[Problem]) -> dict[str, Chain]:
    """`owner` is the first file that sets `scratch`. A bucket needs none: it keeps no replaced file."""
    if owner and owner.flag("scratch") is False:
        return chains
    named = _named_scratch(owner.fields["scratch"], problems) if owner else None
    buckets = {
        chain.first.id.lower(): chain for chain in chains.values() if chain.repos and chain.first.is_bucket
    }
    result = dict(chains)
    for key, chain in chains.items():
        if not (scratch := scratch_of(chain, named)):
            continue
        if taken := buckets.pop(scratch.id.lower(), None):
            message = (
                f"{scratch.id} is the scratch bucket, which gets emptied; name another here, or as `scratch`"
            )
            problems.append(
                Problem("duplicate-repo", message, ExitCode.INVALID, position=taken.repos[0].position)
            )
        result[key] = replace(chain, scratch=scratch)
    return result


def scratch_of(chain: Chain, named: str | None) -> Repo | None:
    if not chain.repos or chain.first.is_bucket:
        return None
    return Repo(named or f"{chain.first.id.partition('/')[0]}/{DEFAULT_SCRATCH_NAME}", "bucket")


def _named_scratch(node: Node, problems: list[Problem]) -> str | None:
    if not node.valid or not isinstance(node.value, str):
        return None
    try:
        bucket_id, implied = parse_repo_id(node.value)
    except RepoIdError as error:
        problems.append(node.problem("invalid-repo-id", str(error)))
        return None
    if implied not in (None, "bucket"):
        problems.append(node.problem("invalid-repo-id", f"this names a {implied} repo; name a bucket"))
    return bucket_id


def _may_be_same(first: str, second: str) -> bool:
    """The Hub ignores case in ids, and `{n}` stands for every number from 2."""
    first, second = first.lower(), second.lower()
    return first == second or _counts_to(first, second) or _counts_to(second, first)


def _counts_to(numbered: str, repo_id: str) -> bool:
    if "{n}" not in numbered:
        return False
    return any(numbered.replace("{n}", n) == repo_id for n in re.findall(r"[1-9]\d+|[2-9]", repo_id))


_NO_CHAIN = Chain("", "dataset", ())


class RuleBuilder:
    """Builds the rules of one manifest. `chains` is None where an error leaves open which repos there are."""

    def __init__(
        self,
        round_template: str,
        values: Mapping[str, str],
        chains: dict[str, Chain] | None,
        problems: list[Problem],
    ) -> None:
        self._round_template = round_template
        self._round = fill(round_template, values)
        self._values = values
        self._chains = chains
        self._problems = problems
        self._globs = GlobReader(values, problems)

    def discard(self, node: Node) -> Discard:
        return Discard(
            name=node.text("name"),
            files=self._globs.glob_set(node, "files"),
            excepted=self._globs.glob_set(node, "except"),
            position=node.position,
            reason=(node.text("reason") or "").strip(),
            regen_recipe=(node.text("regen_recipe") or "").strip() or None,
        )

    def ignore(self, node: Node) -> Ignore:
        return Ignore(
            name=node.text("name"),
            files=self._globs.glob_set(node, "files"),
            excepted=self._globs.glob_set(node, "except"),
            position=node.position,
            reason=(node.text("reason") or "").strip(),
        )

    def in_git(self, node: Node) -> InGit:
        return InGit(
            name=node.text("name"),
            files=self._globs.glob_set(node, "files"),
            excepted=self._globs.glob_set(node, "except"),
            position=node.position,
        )

    def artifact(self, node: Node) -> Artifact:
        chain = self._chain(node)
        for key in ("pack", "split"):
            if chain.type == "model" and node.flag(key):
                message = f"a model could not be loaded after `{key}`; remove it, or use a dataset repo"
                self._problems.append(node.fields[key].problem("invalid-value", message))
        if chain.type == "bucket" and node.flag("split"):
            message = (
                "a bucket takes text of any size, and could not replace all parts at once; remove `split`"
            )
            self._problems.append(node.fields["split"].problem("invalid-value", message))
        prefix, strip, captures = self._destination(node)
        return Artifact(
            name=node.text("name") or "",
            files=self._globs.glob_set(node, "files"),
            excepted=self._globs.glob_set(node, "except"),
            position=node.position,
            chain=chain,
            prefix=prefix,
            strip=strip,
            captures=captures,
            expect=tuple(
                Expected(str(glob), glob.position) for glob in self._globs.valid(node.each("expect"))
            ),
            each=tuple(map(self._each, node.each("each"))),
            count=self._count(node) or Count(),
            overrides=frozenset(map(str, node.each("overrides"))),
            allow_secrets=self._globs.glob_set(node, "allow_secrets"),
            mutable=self._mutable(node),
            mirror=bool(node.flag("mirror")),
            live=bool(node.flag("live")),
            keep_last=self._keep_last(node),
            keep_local=bool(node.flag("keep_local")),
            follow_symlinks=bool(node.flag("follow_symlinks")),
            pack=bool(node.flag("pack")),
            split=bool(node.flag("split")),
        )

    def always_upload(self, entries: list[Node]) -> tuple[GlobSet, GlobSet]:
        """The globs that add, and those that exempt."""
        adding = [node for node in entries if not str(node).startswith("!")]
        exempting = [replace(node, value=str(node)[1:]) for node in entries if node not in adding]
        return GlobSet(map(str, self._globs.valid(adding))), GlobSet(map(str, self._globs.valid(exempting)))

    def _destination(self, node: Node) -> tuple[str, str, Captures | None]:
        """An artifact's prefix, its strip, and their captures."""
        written_strip, written_prefix = node.text("strip") or "", node.text("prefix")
        if "strip" in node.fields and not node.fields["strip"].valid:
            written_strip = written_prefix or ""  # It has its error, and may be meant to capture these.
        captured = stand_ins(name for name in names_in(written_strip) if name not in self._values)
        values = {**self._values, **captured}
        prefix = read_hub_path(node, "prefix", lambda t: parse_prefix(t, values, self._round), self._problems)
        strip = read_hub_path(node, "strip", lambda text: parse_strip(text, values), self._problems)
        if prefix is None or written_prefix is None:
            prefix, written_prefix = self._round, self._round_template
        # Where no other braces have a meaning, those of `strip` are part of a folder's name.
        is_capturing = self._values or not captured.keys().isdisjoint(names_in(written_prefix))
        if not (strip and captured and is_capturing):
            return prefix, strip or "", None
        if any(f"{first}{second}" in written_strip for first, second in product(captured.values(), repeat=2)):
            message = "two captures touch, so neither has an end; put what parts them in between"
            self._problems.append(node.fields["strip"].problem("invalid-strip", message))
        return prefix, strip, Captures(written_strip, written_prefix, self._values)

    def _chain(self, artifact: Node) -> Chain:
        chains, named = self._chains, artifact.get("repo")
        if not chains:
            return _NO_CHAIN
        if named and str(named) not in chains:
            by_id = [key for key, chain in chains.items() if any(r.id == str(named) for r in chain.repos)]
            fix = f"write its key, {quoted(by_id[0])}" if by_id else choose_from(str(named), chains)
            self._problems.append(
                named.problem("unknown-repo", f"`repos` has no {quoted(str(named))}; {fix}")
            )
        if "repo" not in artifact.fields and len(chains) > 1:
            message = f"`repo` is needed where there are several; add it, with one of {quoted_list(chains)}"
            self._problems.append(artifact.problem("missing-key", message))
        return chains.get(str(named), _NO_CHAIN) if named or len(chains) > 1 else next(iter(chains.values()))

    def _each(self, node: Node) -> Each:
        if "has" not in node.fields and "count" not in node.fields:
            self._problems.append(
                node.problem("missing-key", "this `each` checks nothing; add `has` or `count`")
            )
        folder = self._folder_glob(node, "for the root's own files use `expect`")
        has = tuple(map(str, self._globs.valid(node.each("has"))))
        return Each(folder, has, self._count(node), node.position)

    def _keep_last(self, artifact: Node) -> KeepLast | None:
        if (node := artifact.get("keep_last")) is None:
            return None
        folder = self._folder_glob(node, 'write one such as "**/checkpoint-*"')
        return KeepLast(folder, node.number("count") or 1, node.position)

    def _folder_glob(self, owner: Node, fix_for_the_root: str) -> str:
        folder = next((str(glob).rstrip("/") for glob in self._globs.valid(owner.each("dir"))), "")
        if folder == ".":
            message = f"`dir` names folders below the root; {fix_for_the_root}"
            self._problems.append(owner.fields["dir"].problem("invalid-glob", message))
        return folder

    def _mutable(self, artifact: Node) -> bool:
        implying = [key for key in ("mirror", "live") if artifact.flag(key)]
        if implying and artifact.flag("mutable") is False:
            message = f"`{implying[0]}` replaces files on the Hub, which this forbids; remove one of the two"
            self._problems.append(artifact.fields["mutable"].problem("invalid-value", message))
        return bool(implying or artifact.flag("mutable"))

    def _count(self, owner: Node) -> Count | None:
        if (node := owner.get("count")) is None:
            return None
        if isinstance(node.value, int):
            return Count(node.value, node.value)
        least, most = node.number("min"), node.number("max")
        count = Count(1 if least is None else least, most)
        if not count.holds(count.min):
            message = f"no number is at least {count.min} and at most {most}; lower `min`, or raise `max`"
            self._problems.append(node.problem("invalid-value", message))
        return count


def read_hub_path(owner: Node, key: str, parse: Callable[[str], str], problems: list[Problem]) -> str | None:
    if (node := owner.get(key)) is None:
        return None
    try:
        return parse(str(node))
    except HubPathError as error:
        problems.append(node.problem(f"invalid-{key}", f"`{key}` {error}"))
        return None


def duplicate_names(artifacts: list[Node]) -> list[Problem]:
    first: dict[str, Node] = {}
    return [
        name.problem("duplicate-name", f"the artifact at {earlier.position} has this name too; rename one")
        for artifact in artifacts
        if (name := artifact.get("name")) and (earlier := first.setdefault(str(name), name)) is not name
    ]


def unknown_overrides(artifacts: list[Node], rules: list[Node]) -> list[Problem]:
    problems = []
    for artifact in artifacts:
        for entry in artifact.each("overrides"):
            names = [name for rule in rules if rule is not artifact and (name := rule.text("name"))]
            if str(entry) not in names:
                fix = (
                    choose_from(str(entry), names) if names else "give the rule that it should beat a `name`"
                )
                problems.append(
                    entry.problem("unknown-rule", f"no other rule is named {quoted(str(entry))}; {fix}")
                )
    return problems


class GlobReader:
    """Checks a manifest's globs one by one, so that each error has its own position.

    There is one for each manifest, because the limits hold for all its globs together.
    """

    def __init__(self, values: Mapping[str, str], problems: list[Problem]) -> None:
        self._values = values
        self._problems = problems
        self._globs = 0
        self._characters = 0
        self._wildcard_characters = 0
        self._over_a_limit = False

    def glob_set(self, rule: Node, key: str) -> GlobSet:
        return GlobSet(str(node) for node in self.valid(rule.each(key)))

    def valid(self, nodes: list[Node]) -> list[Node]:
        """Those that are globs, with the parameters filled in."""
        return [filled for node in nodes if (filled := self._read(node))]

    def _read(self, node: Node) -> Node | None:
        if self._over_a_limit:
            return None
        glob = fill_glob(str(node), self._values)
        try:
            _refuse_habits_from_elsewhere(str(node))
            self._expand(glob)
        except GlobError as error:
            self._over_a_limit = isinstance(error, GlobLimitError)
            kind = "limit" if self._over_a_limit else "invalid-glob"
            self._problems.append(node.problem(kind, f"{quoted(str(node))}: {error}"))
            return None
        return node if glob == node.value else replace(node, value=glob)

    def _expand(self, glob: str) -> None:
        expansions = expand_braces(glob)
        self._globs += len(expansions)
        self._characters += sum(map(len, expansions))
        if self._globs > MAX_GLOBS or self._characters > MAX_EXPANDED_LENGTH:
            raise GlobLimitError(
                f"the manifest's braces spell over {MAX_GLOBS:,} globs or {MAX_EXPANDED_LENGTH:,} "
                "characters; use * and `count`"
            )
        for expansion in expansions:
            if literal(expansion) != expansion:
                self._wildcard_characters += len(expansion)
            if self._wildcard_characters > MAX_WILDCARD_CHARACTERS:
                raise GlobLimitError(
                    f"the globs with wildcards spell over {MAX_WILDCARD_CHARACTERS:,} characters; "
                    "use * in place of long ranges"
                )


def _refuse_habits_from_elsewhere(glob: str) -> None:
    if glob.startswith("!"):
        raise GlobError(r"! negates only in `always_upload`; use `except`, or \! for a name that starts so")
    if "${" in glob or glob.startswith("~/"):
        raise GlobError("variables and ~ expand in `root` and `extends` only; write it relative to the root")
    if glob != glob.strip().strip("\u200b\u2060\ufeff"):
        raise GlobError(
            "it starts or ends with an invisible character; remove that, or write ? where a name has it"
        )
