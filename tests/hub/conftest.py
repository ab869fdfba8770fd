import os
import textwrap

import pytest

from uploader.hub.client import Hub
from uploader.hub.connection import Connection
from uploader.progress import Progress


@pytest.fixture
def said():
    return []


@pytest.fixture
def connect(said, tmp_path):
    """Makes clients: connect(**environment). `startup` is Python that the worker runs before all else."""
    connections = []

    def make(retry_budget=20, stall_timeout=30, startup=None, **settings):
        if startup:
            site = tmp_path / f"site{len(connections)}"
            site.mkdir()
            (site / "sitecustomize.py").write_text(textwrap.dedent(startup))
            settings["PYTHONPATH"] = str(site)
        environment = {name: value for name, value in (os.environ | settings).items() if value is not None}
        connections.append(Connection(environment, retry_budget, stall_timeout, Progress(said.append)))
        return Hub(connections[-1], environment["HF_ENDPOINT"])

    yield make
    for connection in connections:
        connection.close()
