"""The page in headless Chromium, and the vectors that keep its client and Python's in step."""

import json
import shutil
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from fedsim.aggregation import keying, shamir
from fedsim.analytics.tally.client import TallyClient
from fedsim.analytics.tally.messages import Description, RoundSpec, Turn
from fedsim.tally import Tally
from tests.analytics.tally_support import ITEMS, PICKS, participants, plain_sum

VECTORS = json.loads(
    (Path(__file__).parents[1] / "stored" / "tally-vectors-1.json").read_text("utf-8")
)
REPLAY = """async (vector) => {
    const { Masker, hex } = await import("./masking.js");
    const { encode } = await import("./coviews.js");
    const bytes = (text) => Uint8Array.from(text.match(/../g) ?? [], (pair) => parseInt(pair, 16));
    const element = () => BigInt(vector.elements.shift());
    const random = { bytes: () => bytes(vector.key), element };
    const values = encode(vector.round, vector.picks);
    const masker = new Masker(values, vector.round.spec.min_cohort, random);
    const replies = [];
    for (const { turn, request } of vector.turns) {
        try {
            replies.push(hex(await masker.reply(turn, bytes(request))));
        } catch (error) {
            replies.push(error.message);
        }
    }
    return replies;
}"""


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=path, args=[only_loopback])


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["round"]["spec"]["kind"])
def test_the_python_client_sends_the_bytes_of_the_vectors(vector, monkeypatch):
    elements = map(int, vector["elements"])
    monkeypatch.setattr(shamir, "random_elements", lambda n: [next(elements) for _ in range(n)])
    monkeypatch.setattr(keying.secrets, "token_bytes", lambda n: bytes.fromhex(vector["key"]))
    described = Description(**vector["round"])
    client = TallyClient(None, described, [described.spec.items[at] for at in vector["picks"]])
    for each in vector["turns"]:
        turn = Turn(**each["turn"]).model_copy(update={"request": bytes.fromhex(each["request"])})
        assert client.reply(turn).hex() == each["reply"]


@pytest.mark.slow
def test_the_browser_sends_them_too_and_refuses_what_would_expose_it(browser, served):
    page = browser.new_page()
    page.goto(served.url)
    for vector in VECTORS:
        assert page.evaluate(REPLAY, vector) == [each["reply"] for each in vector["turns"]]
    *early, last = VECTORS[0]["turns"]
    for turns, refusal in [
        ([*early, last, last], "out of order"),
        ([*early, last | {"request": "01" + "00" * 7}], "too few clients"),
        ([early[0], early[1] | {"request": early[1]["request"][176:]}], "lacks our key"),
    ]:
        assert refusal in page.evaluate(REPLAY, VECTORS[0] | {"turns": turns})[-1]


@pytest.mark.slow
@pytest.mark.parametrize("leaver", ["browser", "python"])
def test_browsers_and_python_share_a_round_that_one_leaves(browser, served, clock, http, leaver):
    spec = RoundSpec(items=ITEMS, clients=6, min_cohort=4, compression=1)
    with Tally(served.url, served.token) as operator:
        tokens, pages, requested = operator.invite(6), [], []
        operator.open(ITEMS, clients=6, min_cohort=4, compression=1)
        python = participants(served.url, tokens[:4], http)
        for token, picks in zip(tokens[4:], PICKS[4:], strict=True):
            page = browser.new_page()
            page.on("request", lambda request: requested.append(request))
            page.goto(f"{served.url}/#token={token}")
            for at in picks:
                page.get_by_label(ITEMS[at], exact=True).check()
            pages.append(page)
        if leaver == "browser":
            pages[0].route("**/upload", lambda route: route.abort())
        for page in pages:
            page.get_by_role("button", name="Mask and send").click()

        stage, give_up = "", time.monotonic() + 120
        while stage != "done" and time.monotonic() < give_up:
            if leaver == "python" and len(python) == 4 and "share" in python[0]._replies:
                del python[0]
            stage = [client.step() for client in python][-1].stage
            if served.rounds.status(1).uploaded == 5:
                clock.now = spec.stage_seconds
            pages[1].wait_for_timeout(200)
        result = operator.result()

    gone = 4 if leaver == "browser" else 0
    assert (result.joined, result.survivors) == (6, 5)
    assert result.total == plain_sum(spec, PICKS[:gone] + PICKS[gone + 1 :])
    expect(pages[1].locator("#recommended li")).to_have_count(3, timeout=30_000)
    assert ITEMS[3] in pages[1].locator("#popular bdi").all_text_contents()
    assert pages[1].locator("img").count() == 0
    assert pages[1].locator("#messages b").all_text_contents() == [
        "advertise",
        "share",
        "upload",
        "unmask",
    ]
    assert all(
        request.url.startswith(served.url) and "token" not in request.url for request in requested
    )
    if leaver == "browser":
        expect(pages[0].get_by_role("status")).to_contain_text("went on without", timeout=30_000)
    for page in pages:
        page.close()
