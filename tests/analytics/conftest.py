from contextlib import closing
from types import SimpleNamespace

import pytest
from fastapi.responses import HTMLResponse
from fastapi.testclient import TestClient

from fedsim.analytics.tally import service
from fedsim.analytics.tally.client import http_client
from fedsim.analytics.tally.rounds import Rounds
from fedsim.analytics.tally.store import Store
from tests.analytics import browsers
from tests.analytics.serving import https_proxy, serving
from tests.analytics.tally_support import OPERATOR, PICKS, SPEC, Server, participants


@pytest.fixture
def clock(monkeypatch):
    """The time that a tally in this process goes by. Only the test moves it."""
    fake = SimpleNamespace(now=0.0)
    monkeypatch.setattr(
        "fedsim.analytics.tally.rounds.time", SimpleNamespace(time=lambda: fake.now)
    )
    return fake


@pytest.fixture
def tally(tmp_path, monkeypatch, clock):
    """In this process, without a socket."""
    monkeypatch.setattr(service, "MAX_REQUESTS_PER_SECOND", 10**6)
    with closing(Store(tmp_path)) as store:
        rounds = Rounds(store)
        with TestClient(service.create_app(rounds, OPERATOR)) as http:
            tokens = rounds.invite(40)

            def start(spec=SPEC, picks=PICKS):
                rounds.open(spec)
                return participants("testserver", tokens, http, picks)

            def deadline():
                clock.now += SPEC.stage_seconds
                rounds.tick()

            def send(method, path, token, body=None):
                headers = {"Authorization": f"Bearer {token}"} if token else {}
                return http.request(method, f"/api/{path}", headers=headers, content=body)

            def dump():
                with store.transaction():
                    return list(store._db.iterdump())

            yield SimpleNamespace(**locals())


@pytest.fixture
def served(tmp_path, clock):
    """A tally on loopback. A browser gets a 502 for a path that ends in one of `failing`."""
    with closing(Store(tmp_path)) as store:
        rounds, failing, requested = Rounds(store), set(), []
        app = service.create_app(rounds, OPERATOR)

        @app.middleware("http")
        async def fail_some(request, call_next):
            requested.append(str(request.url))
            from_browser = request.headers.get("User-Agent", "").startswith("Mozilla")
            if from_browser and request.url.path.endswith(tuple(failing)):
                return HTMLResponse("<h1>502 Bad Gateway</h1>", 502)
            return await call_next(request)

        def deadline():
            clock.now += SPEC.stage_seconds
            rounds.tick()

        with serving(app) as port:
            yield SimpleNamespace(
                url=f"http://127.0.0.1:{port}",
                token=OPERATOR,
                rounds=rounds,
                deadline=deadline,
                failing=failing,
                requested=requested,
            )


@pytest.fixture
def proxy(served, tmp_path):
    """HTTPS in front of `served`."""
    with https_proxy(served.url, tmp_path) as running:
        yield running


@pytest.fixture
def server(tmp_path):
    yield (running := Server(tmp_path / "state"))
    running.kill()


@pytest.fixture
def http():
    with http_client() as client:
        yield client


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def new_tab(request, tmp_path_factory):
    with getattr(browsers, request.param)(tmp_path_factory.mktemp(request.param)) as opener:
        yield opener


@pytest.fixture
def tab(new_tab, served):
    with new_tab() as opened:
        yield opened
