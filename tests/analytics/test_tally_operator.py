"""Links, progress, cancelling, and a tally behind a proxy."""

import json
import mimetypes
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

import fedsim
from fedsim.aggregation import graph
from fedsim.analytics.tally.client import NotYetError, http_client
from fedsim.analytics.tally.messages import STAGES, RoundSpec
from fedsim.analytics.tally.rounds import Rounds
from fedsim.analytics.tally.service import create_app
from fedsim.analytics.tally.store import Store
from fedsim.tally import Tally
from tests.analytics.tally_support import (
    ITEMS,
    OPERATOR,
    PICKS,
    SPEC,
    everyone_answers,
    participants,
)


@pytest.fixture
def operate(cli, served):
    return lambda command, *flags: cli("tally", command, served.url, "--token", OPERATOR, *flags)


def test_progress_counts_the_answers_and_the_time_left(tally):
    def progress():
        now = tally.send("GET", "rounds/1/turn", tally.tokens[9]).json()["progress"]
        return [now[name] for name in ("stage", "answered", "expected", "joined", "seconds_left")]

    clients = tally.start()[:5]
    everyone_answers(clients)
    tally.clock.now += 100
    assert progress() == ["advertise", 5, 6, 5, 200]
    tally.deadline()
    everyone_answers(clients[:4])
    assert progress() == ["share", 4, 5, 5, 300]
    tally.deadline()
    everyone_answers(clients[:4], 2)
    assert progress() == ["done", 0, 0, 5, 0]
    assert tally.rounds.status(1).uploaded == 4


@pytest.mark.parametrize("stage", range(4), ids=STAGES)
def test_cancelling_erases_the_messages_and_tells_the_clients(tally, stage):
    clients = tally.start()
    everyone_answers(clients, stage)
    everyone_answers(clients[:5])
    for method, path in [("POST", "rounds/1/cancel"), ("GET", "rounds/1/status")]:
        assert tally.send(method, path, tally.tokens[0]).status_code == 403
    assert tally.send("POST", "rounds/latest/cancel", OPERATOR).json()["stage"] == "aborted"
    with tally.store.transaction():
        assert not any(reply for each in STAGES for _, reply in tally.store.replies(1, each))
    with pytest.raises(fedsim.InputError, match="cancelled by its operator"):
        clients[5].step()
    tally.deadline()
    assert tally.send("GET", "rounds/1/result", OPERATOR).status_code == 410


def test_a_published_sum_cannot_be_cancelled(tally):
    everyone_answers(tally.start(), 4)
    assert tally.send("POST", "rounds/1/cancel", OPERATOR).status_code == 409
    assert tally.send("GET", "rounds/1/result", OPERATOR).status_code == 200


def test_an_abort_counts_one_client_in_the_singular(tally):
    tally.start()[0].step()
    tally.deadline()
    assert "1 client answered" in tally.rounds.status(1).reason


@pytest.mark.slow
def test_invitations_are_tokens_or_links(operate, served):
    assert served.rounds.client_with(operate("invite")[1].strip()) == 1
    _, link, warning = operate("invite", "--links")
    assert served.rounds.client_with(link.strip().removeprefix(f"{served.url}/#token=")) == 2
    assert "only on this machine" in warning
    _, links, warning = operate(
        "invite", "--count", 2, "--public-url", "https://school.test/films/"
    )
    pages = [each.partition("#token=")[0] for each in links.split()]
    assert (pages, warning) == (["https://school.test/films/"] * 2, "")
    invited = json.loads(operate("invite", "--json")[1])
    assert invited["links"] == [f"{served.url}/#token={invited['tokens'][0]}"]


@pytest.mark.slow
def test_opening_warns_of_what_would_stall_split_or_abort_the_round(operate, served):
    served.rounds.invite(6)
    assert operate("open", "--items", "a,b", "--clients", 6)[::2] == (0, "")
    assert operate("cancel")[1].startswith("Round 1 is cancelled")
    assert "aborts for everyone" in operate("open", "--items", "a,b", "--clients", 5)[2]
    status, out, warnings = operate("open", "--items", "a,b", "--clients", 7, "--json")
    assert (status, json.loads(out)["round"]) == (0, 3)
    assert "cancel --round 2" in warnings
    assert "invited only 6" in warnings
    many = ",".join(map(str, range(800)))
    assert "nginx" in operate("open", "--items", many, "--clients", 6, "--compression", 1)[2]


@pytest.mark.slow
def test_watching_prints_each_change_until_the_round_ends(operate, served, http, monkeypatch):
    served.rounds.open(SPEC)
    clients = participants(served.url, served.rounds.invite(6), http)
    everyone_answers(clients[:2])
    assert json.loads(operate("status", "--json")[1])["joined"] == 2
    groups = iter([[], clients[2:], clients, clients, clients])
    pause = SimpleNamespace(sleep=lambda seconds: everyone_answers(next(groups)))
    monkeypatch.setattr("fedsim.analytics.commands.tally.time", pause)
    first, second, _, _, last = operate("status", "--watch")[1].splitlines()
    assert first.endswith("2 of 6 have joined, and it needs 3. Time left: 5:00.")
    assert "stage 2 of 4 (share): 0 of 6" in second
    assert "6 of the 6 who joined were counted" in last


def ring_of(tally, number):
    """Each client's neighbourhood, from the roster that it is sent."""
    rosters = [tally.rounds.turn(number, client).request for client in range(1, 41)]
    return [[roster[at] for at in range(0, len(roster), 88)] for roster in rosters]


@pytest.mark.slow
def test_the_ring_does_not_follow_from_the_public_seed(tally):
    spec = RoundSpec(items=ITEMS, clients=40, kind="counts", dropout=0.05)
    clients = tally.start(spec, (PICKS * 7)[:40])
    everyone_answers(clients)
    terms = tally.rounds.turn(1, 1).terms
    setup = fedsim.protocols.Setup(size=6, clients=40, neighbours=terms.neighbours, seed=spec.seed)
    public = graph.Ring(setup, everyone := range(1, 41), 1)
    assert ring_of(tally, 1) != [public.around(client, everyone) for client in everyone]
    with tally.store.transaction():
        secret = tally.store.round(1).ring_seed
    for path in ("rounds/1", "rounds/1/turn"):
        told = tally.send("GET", path, tally.tokens[0]).text
        assert str(secret) not in told
        assert f"{secret:x}" not in told


def test_each_round_keeps_a_secret_seed_of_its_own(tmp_path):
    def seeds(store):
        with store.transaction():
            return [store.round(number).ring_seed for number in (1, 2)]

    with closing(Store(tmp_path)) as store:
        for _ in range(2):
            Rounds(store).open(SPEC)
        first, second = seeds(store)
    with closing(Store(tmp_path)) as store:
        assert seeds(store) == [first, second]
    assert first != second
    assert min(first, second) > 2**64


def test_an_upgrade_keeps_the_ring_of_a_round_under_way_and_hides_that_of_one_still_joining(
    tmp_path,
):
    shutil.copy(Path(__file__).parents[1] / "stored" / "tally-1.sqlite", tmp_path / "tally.sqlite")
    with closing(sqlite3.connect(tmp_path / "tally.sqlite")) as database, database:
        database.execute(
            "INSERT INTO rounds (spec, stage, deadline) VALUES (?, 'advertise', 0)",
            [SPEC.model_dump_json()],
        )
    for _ in range(2):
        with closing(Store(tmp_path)) as store, store.transaction():
            under_way, joining = store.round(2), store.round(3)
        assert (under_way.ring_seed, under_way.exact_pairs) == (under_way.spec.seed, False)
        assert (joining.ring_seed > 2**64, joining.exact_pairs) == (True, False)


def test_scripts_are_served_as_scripts_whatever_the_host_says(tally):
    mimetypes.add_type("text/plain", ".js")
    page = TestClient(create_app(tally.rounds, OPERATOR))
    assert page.get("/page.js").headers["Content-Type"].startswith("text/javascript")


@pytest.mark.slow
def test_a_private_authority_is_trusted_only_when_it_is_named(proxy, monkeypatch, tmp_path):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with Tally(proxy.url, OPERATOR) as operator:
        with pytest.raises(fedsim.InputError, match="SSL_CERT_FILE") as refusal:
            operator.result(wait=3600)
        assert refusal.type is not NotYetError
    monkeypatch.setenv("SSL_CERT_FILE", str(proxy.authority))
    with Tally(proxy.url, OPERATOR) as operator:
        assert len(operator.invite(2)) == 2
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with pytest.raises(fedsim.InputError, match="Cannot read the certificates"):
        Tally(proxy.url, OPERATOR)


@pytest.mark.slow
def test_a_proxys_refusal_of_a_large_upload_names_its_limit(served, proxy, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(proxy.authority))
    items = list(map(str, range(800)))
    served.rounds.open(RoundSpec(items=items, clients=2, min_cohort=2, compression=1))
    with http_client() as http:
        clients = participants(proxy.url, served.rounds.invite(2), http)
        everyone_answers(clients, 2)
        with pytest.raises(fedsim.InputError, match=r"refused 1,281,612 bytes.*max_body_size"):
            clients[0].step()
