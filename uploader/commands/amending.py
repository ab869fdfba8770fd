"""What `close` and `remove` share: they change a round's records, and need no outputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from uploader.disk.classify import ClassifiedTree
from uploader.disk.state import state_folder
from uploader.errors import UploaderError, usage_error
from uploader.index.rows import Resolved
from uploader.manifest.model import Manifest
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.paths import StrPath, is_utf8
from uploader.progress import Progress
from uploader.remote.round import RemoteRound
from uploader.remote.session import HubOptions, open_session
from uploader.round.arguments import resolved_file_of
from uploader.round.judge import judge
from uploader.round.model import round_of, unread_scratch
from uploader.round.results import RoundResult
from uploader.round.tree import RoundTree
from uploader.text import without_secrets

_LONGEST_REASON = 1000


def checked_reason(reason: str) -> str:
    if not reason.strip() or len(reason) > _LONGEST_REASON or not is_utf8(reason):
        raise usage_error(f"--reason has to say why, in at most {_LONGEST_REASON:,} characters of UTF-8.")
    return without_secrets(reason.strip())


@contextmanager
def amending(
    result: RoundResult,
    manifest: Manifest,
    resolved: StrPath | None,
    options: HubOptions,
    progress: Progress,
    *,
    is_dry_run: bool = False,
) -> Iterator[tuple[RemoteRound, RoundTree]]:
    """Gives the round and its tree. Then it updates the resolved manifest."""
    rules, file = Rules(manifest), resolved_file_of(manifest, resolved, options, options.endpoint)
    with (
        open_session(options, progress, result, manifest, state_folder()) as session,
        session.lock(manifest.round).held(),
    ):
        progress.stage("reading the round's records")
        remote = session.round(manifest)
        remote.read_also(file.load())
        remote.refresh()
        # What a damaged record holds is unknown, so nothing can be accepted or deleted on its word.
        if damage := [*remote.damage(), *unread_scratch(remote)]:
            raise UploaderError.of(*damage)
        if other_values := round_of(remote, rules).other_values():
            raise UploaderError.of(other_values)
        tree = RoundTree(rules, Scope(), ClassifiedTree(), remote.ledger, file.load())
        yield remote, tree
        remote.refresh()
    judgement = judge(round_of(remote, rules))
    result.state = judgement.state.value

    def change(previous: Resolved | None) -> Resolved:
        assert previous
        files = previous.files.copy()
        for path in filter(remote.ledger.has_removed, previous.files):
            files.remove(path)
        return replace(
            previous, files=files, state=result.state, complete=previous.complete and judgement.passes
        )

    if file.load() and not is_dry_run:
        result.add(*file.update(change))
