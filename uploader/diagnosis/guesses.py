"""What uploader assumes of the Hub without proof, each with a small experiment in a scratch repo."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from uploader.diagnosis.bucket_guesses import BUCKET_EXPERIMENTS
from uploader.diagnosis.experiments import Experiment, Guess, NotHeld, outcomes, require
from uploader.diagnosis.trial_repo import TrialRepo
from uploader.disk.sources import Upload
from uploader.formats.blobs import Blob, Repo
from uploader.hub import tree_ids
from uploader.hub.client import Hub
from uploader.hub.destination import View
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.freeing import free
from uploader.hub.messages import CommitRequest, Folder
from uploader.hub.publishing import commit_as_it_is
from uploader.hub.repo import PATHS_PER_REQUEST
from uploader.problems import ExitCode, Problem

_FOLDER = "guesses"
_HOUR_SECONDS = 3600


class _Bench:
    """The scratch repo with two commits of sample files, which the experiments share."""

    def __init__(self, hub: Hub, scratch: TrialRepo) -> None:
        self.hub, self.repo, self.created = hub, scratch.repo, scratch.head
        self.destination = hub.repo(scratch.repo)
        # Random, so that the Hub cannot have them already. The zeros make them go by LFS.
        self.files = {
            f"{_FOLDER}/text.txt": b"text\n",
            f"{_FOLDER}/sub/text.txt": b"more text\n",
            f"{_FOLDER}/covered.safetensors": bytes(16) + os.urandom(3000),
            f"{_FOLDER}/uncovered.odd": bytes(16) + os.urandom(3000),
        }
        self.first = commit_as_it_is(self.destination, self.request(self.files))
        self.second = commit_as_it_is(self.destination, self.request({f"{_FOLDER}/later.txt": b"later\n"}))

    def request(self, files: Mapping[str, bytes], deletes: Sequence[str] = ()) -> CommitRequest:
        uploads = [Upload(Blob.of(path, content), content) for path, content in files.items()]
        return CommitRequest(self.repo, "uploader doctor", uploads, list(deletes))

    def require_refusal(self, kind: Kind, request: CommitRequest) -> None:
        """A refusal for another passing reason is waited out."""
        budget = self.hub.new_budget()

        def send() -> None:
            while True:
                try:
                    self.destination.publish(self.destination.stage(request))
                    return
                except HubFailure as failure:
                    if failure.kind is kind:
                        raise
                    budget.wait_out(failure)

        _require_failure(kind, send)


def _require_failure(kind: Kind, call: Callable[[], object]) -> None:
    try:
        call()
    except HubFailure as failure:
        if failure.kind is not kind:
            raise
    else:
        raise NotHeld("the Hub accepted it")


def _first_files(bench: _Bench) -> None:
    paths = [entry.path for entry in bench.created.list("")]
    require(paths == [".gitattributes"], f"it had {', '.join(paths) or 'no file'}")


def _whoami(bench: _Bench) -> None:
    identity = bench.hub.identity()
    require(identity.may_create(bench.repo.id), "by its answer, the token could not create this repo")
    require(identity.could_see(bench.repo.id), "by its answer, the token could not see this repo")


def _auth_check(bench: _Bench) -> None:
    require(bench.hub.check_write_access(bench.repo), "the Hub has no such call")


def _error_codes(bench: _Bench) -> None:
    hub, repo = bench.hub, bench.repo
    never_made = View(bench.destination, repo, "1" * len(bench.first.revision))
    require(hub.look(Repo(f"{repo.id}-absent", repo.type)) is None, "it shows a repo that was never made")
    _require_failure(Kind.NO_REVISION, lambda: never_made.stat([_FOLDER]))
    _require_failure(Kind.NO_ENTRY, lambda: bench.destination.page(bench.second, "absent", recursive=False))
    _require_failure(Kind.NO_ENTRY, lambda: bench.second.read("absent.txt"))


def _many_paths(bench: _Bench) -> None:
    paths = [f"{_FOLDER}/absent/{number}.json" for number in range(PATHS_PER_REQUEST - 1)]
    wanted = [*paths, f"{_FOLDER}/text.txt"]
    found = bench.hub.connection.call(
        "asking for many paths", "paths_info", bench.repo, bench.second.revision, wanted
    )
    require(len(found) == 1, f"it gave {len(found)} entries where one of the paths exists")


def _folder_ids(bench: _Bench) -> None:
    folder = bench.second.stat([_FOLDER]).get(_FOLDER)
    if not isinstance(folder, Folder):
        raise NotHeld("it gave no entry for a folder")
    require(tree_ids.are_real(bench.second, [folder]), f"the id was {folder.tree_id!r}")


def _last_commits(bench: _Bench) -> None:
    path = f"{_FOLDER}/text.txt"
    named = bench.destination.added_by(bench.second, [path]).get(path)
    require(named == bench.first.revision, f"it named {named or 'no commit'}, not {bench.first.revision}")


def _ranges(bench: _Bench) -> None:
    for path, content in bench.files.items():
        require(bench.second.read(path, (1, 3)) == content[1:4], "other bytes came")


def _stored_objects(bench: _Bench) -> None:
    blobs = [Blob.of(path, content) for path, content in bench.files.items() if b"\0" in content]
    offered = bench.destination.storage.offers(blobs)
    require(offered, "it gave no answer, or offered an object that cannot exist")
    require(all(offered.get(blob.sha256) for blob in blobs), "it did not offer an object that it has")


def _gitattributes(bench: _Bench) -> None:
    lines = bench.second.read(".gitattributes")
    require(b"uncovered.odd" in lines, "it has no line for an LFS file that no pattern covers")
    require(b"covered.safetensors" not in lines, "it has a line for a file that a pattern covers")


def _stale_parent(bench: _Bench) -> None:
    bench.require_refusal(
        Kind.CONTENDED, bench.request({"stale.txt": b"1"})._replace(parent=bench.first.revision)
    )


def _absent_delete(bench: _Bench) -> None:
    bench.require_refusal(Kind.NO_ENTRY, bench.request({"beside.txt": b"1"}, deletes=["absent.txt"]))


def _file_against_folder(bench: _Bench) -> None:
    bench.require_refusal(Kind.BAD_FILE, bench.request({f"{_FOLDER}/later.txt/below.txt": b"1"}))


def _lfs_pointer(bench: _Bench) -> None:
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{os.urandom(32).hex()}\nsize 12345\n"
    bench.require_refusal(Kind.BAD_FILE, bench.request({"pointer.txt": pointer.encode()}))


def _history(bench: _Bench) -> None:
    commit_as_it_is(bench.destination, bench.request({}, deletes=list(bench.files)))
    for path, content in bench.files.items():
        require(bench.first.read(path) == content, "other bytes came")


def _room(bench: _Bench) -> None:
    owner = bench.repo.id.partition("/")[0]
    require(not bench.destination.storage.refusal(), "it refused, although it has just taken LFS files")
    require(bench.hub.some_repo_of(owner, private=True), f"it listed no private repo of {owner}")


def _dates(bench: _Bench) -> None:
    commit = bench.destination.last_commits(bench.second, [_FOLDER]).get(_FOLDER)
    if not commit or commit.id != bench.second.revision:
        raise NotHeld("it did not name the last commit of a folder")
    require(abs(time.time() - (commit.made_at or 0)) < _HOUR_SECONDS, "its date is not within an hour of now")
    require(bench.destination.before(commit) == bench.first, "it named another commit as the one before")


def _freeing(bench: _Bench) -> None:
    """It runs last, and deletes the content of one of the LFS files."""
    freed, kept = (Blob.of(path, content) for path, content in bench.files.items() if b"\0" in content)
    storage = bench.destination.storage
    require(not bench.destination.other_heads(), "it named a ref that was never made")
    listed = {stored.sha256: stored.size for stored in storage.objects()}
    require(all(listed.get(blob.sha256) == blob.size for blob in (freed, kept)), "it did not list them")
    free(bench.hub, bench.repo, {freed.sha256}, lambda head: set())
    left = {stored.sha256 for stored in storage.objects()}
    require(left == listed.keys() - {freed.sha256}, "it lists other objects afterwards")
    require(bench.first.read(kept.path) == bench.files[kept.path], "another file changed at its old commit")
    require(bench.first.lost([freed], anew=True), "the content could still be read")


_PRIVATE = "A repo that is created private comes back private"
_EXPERIMENTS: tuple[Experiment[_Bench], ...] = (
    Experiment(
        "first-files", "A new repo holds just .gitattributes", "Counts of room may be off", _first_files
    ),
    Experiment(
        "whoami", "whoami tells where the token may act", "`preflight` may refuse a good token", _whoami
    ),
    Experiment(
        "auth-check", "Write access can be asked for", "Only `preflight --probe` proves access", _auth_check
    ),
    Experiment(
        "error-codes",
        "A missing repo, revision or path has its error code",
        "Commands fail where something is merely absent",
        _error_codes,
        is_needed=True,
    ),
    Experiment(
        "many-paths",
        f"One request looks up {PATHS_PER_REQUEST} paths",
        "Runs need more requests",
        _many_paths,
    ),
    Experiment("folder-ids", "Folder ids are git's tree ids", "Repeated runs are slower", _folder_ids),
    Experiment(
        "last-commit", "A file's last commit can be asked for", "Files are read from the head", _last_commits
    ),
    Experiment(
        "ranges", "A range of a file can be read", "Packed files cannot be restored", _ranges, is_needed=True
    ),
    Experiment(
        "stored-objects",
        "The LFS server offers the objects that it has, and no others",
        "Proving LFS files takes one request for each",
        _stored_objects,
    ),
    Experiment(
        "gitattributes",
        ".gitattributes gains a line only for an LFS file that no pattern covers",
        "uploader misjudges how that file grows",
        _gitattributes,
    ),
    Experiment(
        "stale-parent",
        "A commit on an outdated parent is refused",
        "A removal may delete what another writer has just put there",
        _stale_parent,
        is_needed=True,
    ),
    Experiment(
        "absent-delete",
        "A commit that deletes an absent path is refused",
        "Two writers may both merge the same records",
        _absent_delete,
    ),
    Experiment(
        "file-as-folder",
        "A path below a file is refused, in known words",
        "One such path may hold back other files",
        _file_against_folder,
    ),
    Experiment(
        "lfs-pointer",
        "An LFS pointer without content is refused, in known words",
        "Keep such pointers out of the outputs",
        _lfs_pointer,
    ),
    Experiment(
        "history",
        "A deleted file can still be read at its old commit",
        "`fetch` cannot restore what another writer has replaced",
        _history,
    ),
    Experiment(
        "room",
        "Room for an LFS file, and an owner's repos, can be asked for",
        "A full quota shows only after the job",
        _room,
    ),
    Experiment(
        "dates",
        "A folder's last commit has a date, and the commit before it can be asked for",
        "`gc` frees less than it could",
        _dates,
    ),
    Experiment(
        "freeing",
        "An LFS object can be listed and deleted, which shows at once and leaves history as it was",
        "Do not use `gc --yes` on this Hub",
        _freeing,
    ),
)


def try_guesses(hub: Hub, scratch: TrialRepo) -> Iterator[tuple[Guess, Problem | None]]:
    """Each guess, with the finding if it did not hold. Nothing is written to a repo that is public."""
    if not scratch.head.private:
        message = (
            f"{scratch.repo.id} was to be created private, but the Hub made it public. "
            "Create your repos there by hand, and make them private."
        )
        yield (
            Guess("private", _PRIVATE, False, "it is public"),
            Problem("visibility", message, ExitCode.HUB_REFUSES),
        )
        return
    yield Guess("private", _PRIVATE, True), None
    yield from outcomes(_EXPERIMENTS, _Bench(hub, scratch))


def untried(tried: Sequence[Guess]) -> list[Guess]:
    claims = {"private": _PRIVATE} | {experiment.name: experiment.claim for experiment in _EXPERIMENTS}
    claims |= {experiment.name: experiment.claim for experiment in BUCKET_EXPERIMENTS}
    done = {guess.name for guess in tried}
    return [Guess(name, claim, None) for name, claim in claims.items() if name not in done]
