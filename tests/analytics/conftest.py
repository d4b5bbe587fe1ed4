import pytest

from fedsim.analytics.tally.client import http_client
from tests.analytics.tally_support import Server


@pytest.fixture
def server(tmp_path):
    yield (running := Server(tmp_path / "state"))
    running.kill()


@pytest.fixture
def http():
    with http_client() as client:
        yield client
