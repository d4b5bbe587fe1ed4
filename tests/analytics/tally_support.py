"""A tally in this process or in its own, and clients that move one step at a time."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from fedsim.analytics.tally.client import Connection, TallyClient
from fedsim.analytics.tally.messages import Description

ITEMS = ["Dr Who", "Sherlock", "Earth", "<img src=x onerror=alert(1)>", "Luther, season 2", "Café"]
PICKS = [[0, 1], [0, 1, 2], [1, 4], [0, 3, 5], [2], [0, 1, 4]]


def participants(url, tokens, http, picks=PICKS):
    connections = [Connection(url, token, http) for token in tokens]
    return [
        TallyClient(each, each.get("rounds/latest", Description), [ITEMS[at] for at in picked])
        for each, picked in zip(connections, picks, strict=False)
    ]


def plain_sum(spec, picks):
    return sum(spec.vector(np.array(each, int)) for each in picks).tolist()


class Server:
    """`fedsim tally serve`, on a port that stays the same when it is started again."""

    def __init__(self, state: Path):
        self.state, self.port = state, 0
        self.start()

    def start(self):
        command = [sys.executable, "-m", "fedsim", "tally", "serve", "--state", self.state]
        self.process = subprocess.Popen(
            [*command, "--port", str(self.port)], stdout=subprocess.PIPE
        )
        self.url = self.process.stdout.readline().split()[-1].decode()
        self.port = int(self.url.rpartition(":")[2])
        self.token = (self.state / "operator.token").read_text().strip()

    def kill(self):
        with self.process:
            self.process.kill()
