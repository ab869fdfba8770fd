"""What is said of a file that cannot be brought back."""

import pytest

from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import named, refuse, tensor, texts
from uploader.sandbox import Access, Reply, refusals

pytestmark = [pytest.mark.hub, pytest.mark.client]

FILES = texts(1) | {"w.bin": tensor(1)}


@pytest.fixture
def uploaded(hub, pod):
    machine = pod(FILES)
    machine.apply()
    return machine


def at_cdn(request):
    return request.at_cdn


def test_content_that_storage_refuses_for_good_is_named(hub, pod, uploaded):
    refuse(hub, "resolve", Reply.gateway(403), 3, at_cdn)
    uploaded.verify(deep=True)
    hub.delete_object("lab/data", "r/w.bin")
    assert named(uploaded.verify(expect=7, deep=True), "not-on-hub") == ["w.bin"]
    assert pod().fetched(expect=7) == texts(1)


def test_no_file_is_called_lost_that_could_not_be_looked_at(hub, pod, uploaded):
    hub.tokens = {"a-test-token": Access("me", {"lab": "write"})}

    def kinds_after(reply, expect):
        hub.intercept = None
        refuse(hub, "resolve", reply, None, lambda request: request.path.endswith("w.bin"))
        return [problem.kind for problem in uploaded.verify(expect=expect, deep=True).problems]

    assert kinds_after(refusals.expired_token(), 6) == ["token"]
    assert kinds_after(Reply.error(451, "Not in your region"), 6) == ["refused"]
    assert kinds_after(refusals.repo_not_found(), 7) == ["not-on-hub"]
    hub.set_private("lab/data", False)
    hub.tokens = {"a-test-token": Access("a-stranger")}
    assert kinds_after(refusals.repo_not_found(), 6) == ["token", "visibility"]


def test_an_expired_token_gives_up_no_file(hub, uploaded):
    (uploaded.root / "w.bin").unlink()
    hub.tokens = {"a-test-token": Access("me", {"lab": "write"}, expired=True)}
    for result in (uploaded.verify(expect=6), uploaded.apply(expect=6)):
        assert {problem.kind for problem in result.problems} == {"token"}


def test_files_come_from_the_head_where_the_hub_does_not_tell_their_commits(hub, pod, uploaded):
    refused = refuse(hub, "paths-info", Reply.gateway(504), None, lambda r: b"expand=true" in r.body.lower())
    assert pod().fetched() == FILES
    assert len(refused) == 1
