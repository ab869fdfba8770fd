import logging
import re

import pytest

from tests.hub.support import DATA, in_memory
from tests.support import refuse, requests, tensor
from uploader.hub.commit import commit
from uploader.sandbox import Reply

pytestmark = pytest.mark.hub


def test_the_debug_log_has_each_request_retry_and_worker_but_no_secret(hub, connect, caplog):
    caplog.set_level(logging.DEBUG, "uploader")
    refuse(hub, "repo-info", Reply.error(500, "no luck for a-test-token"))
    refuse(hub, "lfs-put", None)
    client = connect()
    client.head(DATA)
    commit(client, in_memory({"w.bin": tensor(1)}))
    assert client.read(DATA, "main", "w.bin") == tensor(1)
    client.connection.close()

    logged = re.findall(r"(GET|PUT|POST) 127.0.0.1:\d+(\S+): (\d+|no answer) in [\d.]+ s", caplog.text)
    assert logged == [(r.method, r.path, str(r.status or "no answer")) for r in hub.requests]
    assert len(re.findall(r"retry \d+ in [\d.]+ s, after TRANSIENT", caplog.text)) == 2
    assert re.findall(r"worker \d+ (started|is ready|ended)", caplog.text) == ["started", "is ready", "ended"]
    signed = [value for r in requests(hub, "lfs-put") for (value,) in r.query.values()]
    assert signed
    assert not [secret for secret in ("a-test-token", "?", *signed) if secret in caplog.text]
    assert {record.levelno for record in caplog.records} == {logging.DEBUG}
