"""Whole commands against answers that a Hub gives for other reasons than a lost file."""

import itertools
import re
import shutil

import pytest

from tests.search.shared_worker import shared_worker
from tests.support import OVERFLOWING, everything, leave_room, refuse, tensor, texts
from uploader.sandbox import Reply, refusals

pytestmark = pytest.mark.hub

CALLS_IT_LOST = re.compile(
    r"no longer holds|give (it|them) up|is gone|was removed|uploader remove|as recorded"
)


@pytest.mark.sweep
def test_a_token_that_expires_at_any_request_calls_no_file_lost(hub, pod, monkeypatch):
    """In every other run, the Hub takes the token for none, and denies that a private repo exists."""
    artifacts = [{"name": "packed", "files": "p/**", "pack": True}, *everything(**{"except": "p/**"})]
    turns = itertools.count()

    def expiring_at(number):
        sent, refused = itertools.count(), []

        def intercept(request, proceed):
            if next(sent) < number or not request.token:
                return proceed()
            refused.append(request)
            if number % 2 and request.kind != "whoami":
                return refusals.repo_not_found(401)
            return refusals.expired_token()

        hub.intercept = intercept
        return refused

    def fetch():
        shutil.rmtree(reader.folder / "fetched", ignore_errors=True)
        return reader.run("fetch", reader.folder / "fetched", expect=None)

    def apply():
        reader.write({"b/log.json": b"%d" % next(turns)})
        return reader.apply(None, overwrite=True, partial=True)

    with shared_worker(monkeypatch):
        writer, reader = pod(texts(2) | texts(2, "p"), artifacts=artifacts), pod(artifacts=artifacts)
        writer.apply()
        leave_room(hub, 0)
        writer.write({"w.safetensors": tensor(1)})
        writer.apply()
        for command in (lambda: writer.verify(None), lambda: reader.verify(None, deep=True), fetch, apply):
            for number in itertools.count():
                refused = expiring_at(number)
                result = command()
                if not refused:
                    assert (result.exit_code, number > 5) == (0, True), result.problems
                    break
                findings = [*result.problems, *result.warnings]
                assert not [str(f) for f in findings if CALLS_IT_LOST.search(f.message)], refused[0]
                assert "not-on-hub" not in {finding.kind for finding in findings}
                # Only the record of the round's state may fail without failing the pass.
                if result.exit_code or "state-not-recorded" not in {w.kind for w in result.warnings}:
                    assert (result.exit_code, result.problems[0].kind) == (6, "token"), refused[0]


def test_a_public_round_is_read_with_no_token(hub, pod, monkeypatch):
    hub.set_private("lab/data", False)
    pod(texts(1), repos={"data": OVERFLOWING["data"] | {"private": False}}).apply()
    hub.tokens = {}
    monkeypatch.delenv("HF_TOKEN")
    assert pod().fetched() == texts(1)


def test_a_pass_warns_of_a_rename_and_shows_an_error_under_detail(hub, pod):
    hub.rename("lab/data", "lab/archive")
    hub.errors_under_detail = True
    refuse(hub, "commit", Reply.error(403, "Ask the admin"), None)
    result = pod(texts(1)).apply(6)
    assert "Ask the admin" in result.problems[0].message
    assert ["lab/archive" in warning.message for warning in result.warnings if warning.kind == "renamed"] == [
        True
    ]
