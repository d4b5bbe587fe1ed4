import socket
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
import uvicorn

from fedsim.analytics.tally import rounds
from fedsim.analytics.tally.client import http_client
from fedsim.analytics.tally.service import create_app
from fedsim.analytics.tally.store import Store
from tests.analytics.tally_support import Server


@pytest.fixture
def clock(monkeypatch):
    """The time that a tally in this process goes by. Only the test moves it."""
    fake = SimpleNamespace(now=0.0)
    monkeypatch.setattr(rounds, "time", SimpleNamespace(time=lambda: fake.now))
    return fake


@pytest.fixture
def served(tmp_path, clock):
    """A tally on loopback, in a thread of this process."""
    with closing(Store(tmp_path)) as store, socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(create_app(rounds.Rounds(store), "operator"), log_level="warning")
        running = uvicorn.Server(config)
        (thread := threading.Thread(target=running.run, args=([listener],))).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield SimpleNamespace(url=url, token="operator", store=store)
        running.should_exit = True
        thread.join()


@pytest.fixture
def server(tmp_path):
    yield (running := Server(tmp_path / "state"))
    running.kill()


@pytest.fixture
def http():
    with http_client() as client:
        yield client
