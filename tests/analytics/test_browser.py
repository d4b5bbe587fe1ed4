"""The vectors that keep the page's client and Python's in step."""

import json
from pathlib import Path

import pytest

from fedsim.aggregation import keying, shamir
from fedsim.analytics.tally.client import TallyClient
from fedsim.analytics.tally.messages import Description, Turn

VECTORS = json.loads(
    (Path(__file__).parents[1] / "stored" / "tally-vectors-1.json").read_text("utf-8")
)
REPLAY = """async (vector) => {
    const { Masker, hex } = await import(new URL("masking.js", location));
    const { encode } = await import(new URL("coviews.js", location));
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
def test_the_browser_sends_them_too_and_refuses_what_would_expose_it(tab, served):
    tab.goto(served.url)
    for vector in VECTORS:
        assert tab.call(REPLAY, vector) == [each["reply"] for each in vector["turns"]]
    *early, last = VECTORS[0]["turns"]
    for turns, refusal in [
        ([*early, last, last], "out of order"),
        ([*early, last | {"request": "01" + "00" * 7}], "too few clients"),
        ([early[0], early[1] | {"request": early[1]["request"][176:]}], "lacks our key"),
    ]:
        assert refusal in tab.call(REPLAY, VECTORS[0] | {"turns": turns})[-1]
