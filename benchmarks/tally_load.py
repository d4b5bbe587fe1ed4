"""Takes 1,000 clients through one round of a real tally on loopback, beside the same in memory."""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from fedsim.aggregation.protocol import Setup
from fedsim.analytics.masked_sum import masked_sum
from fedsim.analytics.tally.client import Connection, TallyClient, http_client
from fedsim.analytics.tally.messages import STAGES, Description
from fedsim.tally import Tally

CLIENTS, AT_ONCE = 1_000, 50
ITEMS = [f"film {number}" for number in range(700)]


def play(url, token):
    rng = np.random.default_rng(0)
    with Tally(url, token) as operator, ThreadPoolExecutor(AT_ONCE) as threads:
        tokens, lines = operator.invite(CLIENTS), [http_client() for _ in range(AT_ONCE)]
        operator.open(ITEMS, clients=CLIENTS, compression=4)
        connections = [Connection(url, each, lines[at % AT_ONCE]) for at, each in enumerate(tokens)]
        described = connections[0].get("rounds/latest", Description)
        clients = [TallyClient(each, described, rng.choice(ITEMS, 10)) for each in connections]
        started = time.perf_counter()
        for stage in STAGES:
            # Any refusal or lost connection raises here: nothing is retried.
            turns = list(threads.map(TallyClient.step, clients))
            assert {(turn.stage, turn.action) for turn in turns} == {(stage, "answer")}
            print(f"{stage} done after {time.perf_counter() - started:.1f} s")
        result, served = operator.result(), time.perf_counter() - started

    spec, started = described.spec, time.perf_counter()
    setup = Setup(size=spec.size(), clients=CLIENTS, limit=spec.limit, dropout=spec.dropout)
    masked_sum(setup, lambda client: spec.vector(clients[client].picks), fix="")
    in_memory = time.perf_counter() - started
    exact = result.total == sum(spec.vector(client.picks) for client in clients).tolist()
    print(f"{result.survivors} clients × {spec.size():,} values, {turns[0].terms}; exact: {exact}")
    print(f"served {served:.1f} s, in memory {in_memory:.1f} s, ratio {served / in_memory:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as state:
        command = [
            sys.executable,
            "-m",
            "fedsim",
            "tally",
            "serve",
            "--port",
            "0",
            "--state",
            state,
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[-1]
                play(url, (Path(state) / "operator.token").read_text())
            finally:
                server.terminate()
