"""The files and manifests of the search, and what a manifest means. It imports no product code."""

from dataclasses import dataclass, field, replace

ROOTS = ("evals", "logs", "models")
FIGURE = "evals/figures/loss.svg"
CHECKPOINT_FILES = ("config.json", "model.safetensors")
CHECKPOINTS = [
    "models/a/checkpoint-1",
    "models/a/checkpoint-2",
    "models/a/checkpoint-10",
    "models/b/checkpoint-1",
]
# Few, so that they meet: x.json is a file or a folder, and a `strip` maps several of them to one path.
PATHS = [
    "evals/a/x.json",
    "evals/a/y.json",
    "evals/a/x.json/z.json",
    "evals/a/w.bin",
    "evals/b/x.json",
    "logs/a/x.json",
    "logs/a/y.json",
    "logs/b/x.json",
    FIGURE,
    *(f"{folder}/{name}" for folder in CHECKPOINTS[:2] for name in CHECKPOINT_FILES),
]
# The product's thresholds, shrunk so that text of three lines is split and text of one line is packed.
LIMITS = {"PACK_MEMBER_BYTES": 60, "SHARD_BYTES": 400, "SPLIT_ABOVE_BYTES": 80, "PART_BYTES": 70}


def content(path, version):
    """Files of one version are equal, and versions 0 and 1 have one size."""
    if path.endswith(".safetensors"):
        header = b'{"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}'
        return len(header).to_bytes(8, "little") + header + bytes([version])
    if path.endswith(".bin"):
        return bytes(8) + b"%d" % version * (10 if version < 2 else 100)
    lines = {2: 3, 3: 5}.get(version, 1)
    return b"".join(b'{"version": %d, "line": %d}      \n' % (version, line) for line in range(lines))


def folder_of(path):
    return path.rpartition("/")[0]


def is_under(path, place):
    """`place` is a file, a folder with its slash, or `**/NAME`."""
    if place.startswith("**/"):
        return path.endswith(place[2:])
    return path.startswith(place) if place.endswith("/") else path == place


def exclude_each_other(one, other):
    return one.startswith(other + "/") or other.startswith(one + "/")


@dataclass(frozen=True)
class Artifact:
    name: str
    repo: str = "data"
    prefix: str = ""
    strip: str = ""
    pack: bool = False
    split: bool = False
    mutable: bool = False
    mirror: bool = False
    keep_last: int = 0


@dataclass(frozen=True)
class Scope:
    only: str = ""
    root: str = ""
    partial: bool = False
    settled: bool = False

    @property
    def is_whole(self):
        return not (self.only or self.root or self.settled)

    def has(self, path):
        return is_under(path, self.only or path) and path.startswith(self.root)


@dataclass(frozen=True)
class Layout:
    """A manifest. It has an artifact for each of ROOTS, and `logs/b/` is undeclared at first."""

    owner: str
    has_params: bool = False
    artifacts: dict = field(
        default_factory=lambda: {
            "evals": Artifact("evals"),
            "logs": Artifact("logs"),
            "models": Artifact("models", repo="models"),
        }
    )
    generations: dict = field(default_factory=lambda: {"data": 0, "models": 0})
    overflows: frozenset = frozenset({"data", "models"})
    ignored: frozenset = frozenset()
    declares_all_logs: bool = False
    has_several_roots: bool = False
    in_git: bool = False

    def with_artifact(self, root, **changes):
        return replace(self, artifacts=self.artifacts | {root: replace(self.artifacts[root], **changes)})

    def fate(self, path):
        if any(is_under(path, place) for place in self.ignored):
            return "ignored"
        if self.in_git and path == FIGURE:
            return "in git"
        return "undeclared" if path.startswith("logs/b/") and not self.declares_all_logs else "declared"

    def artifact_of(self, path):
        return self.artifacts[path.partition("/")[0]]

    def repo_id(self, key):
        return f"{self.owner}/{key}{self.generations[key]}"

    def place_of(self, path):
        """Equal for two manifests that send the file to the same path of the same chain."""
        artifact = self.artifact_of(path)
        return self.repo_id(artifact.repo), artifact.prefix, artifact.strip

    def is_mutable(self, path):
        return self.artifact_of(path).mutable or self.artifact_of(path).mirror

    def is_retired(self, path, files):
        """Whether `keep_last` has no use for this file, in a round that holds `files`."""
        count, folder = self.artifact_of(path).keep_last, folder_of(path)
        if not count:
            return False

        def is_whole(checkpoint):
            needed = (f"{checkpoint}/{name}" for name in CHECKPOINT_FILES)
            return all(each in files and self.fate(each) == "declared" for each in needed)

        later = CHECKPOINTS[CHECKPOINTS.index(folder) + 1 :]
        newer = sum(is_whole(other) for other in later if folder_of(other) == folder_of(folder))
        return newer >= (count if is_whole(folder) else 1)

    @property
    def params(self):
        return {"seed": 7} if self.has_params else None

    def document(self):
        document = {
            "version": 1,
            "round": "r{seed}" if self.has_params else "r7",
            "root": {root: f"out/{root}" for root in ROOTS} if self.has_several_roots else "out",
            "repos": {"data": self._repo("data", "dataset"), "models": self._repo("models", "model")},
            "artifacts": [self._artifact(root) for root in ROOTS],
        }
        if self.has_params:
            document["params"] = {"seed": None}
        if self.ignored:
            document["ignore"] = [{"files": sorted(self.ignored), "reason": "not results"}]
        if self.in_git:
            document["in_git"] = [{"files": "evals/figures/"}]
        return document

    def _repo(self, key, kind):
        overflow = {"overflow": [self.repo_id(key) + "-{n}"]} if key in self.overflows else {}
        return {"id": self.repo_id(key), "type": kind, **overflow}

    def _artifact(self, root):
        artifact = self.artifacts[root]
        files = "logs/a/" if root == "logs" and not self.declares_all_logs else f"{root}/"
        keys = {"name": artifact.name, "files": files, "repo": artifact.repo, "count": {"min": 0}}
        if artifact.prefix:
            keys["prefix"] = artifact.prefix if self.has_params else artifact.prefix.replace("{seed}", "7")
        if "{cell}" in artifact.prefix:
            keys["strip"] = root + "/{cell}"
        elif artifact.strip:
            keys["strip"] = root + artifact.strip.rstrip("/")
        switches = ("mutable", "mirror", *(("pack", "split") if artifact.repo == "data" else ()))
        keys |= {switch: True for switch in switches if getattr(artifact, switch)}
        if root == "models":
            keys["each"] = {"dir": "models/*/checkpoint-*", "has": list(CHECKPOINT_FILES)}
        if artifact.keep_last:
            keys["keep_last"] = {"dir": "models/*/checkpoint-*", "count": artifact.keep_last}
        return keys
