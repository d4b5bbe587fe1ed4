"""The local engine beside a plain torch loop, and the start of the command line."""

import subprocess
import sys
import time

import numpy as np
import torch

import fedsim
from fedsim.aggregation.plain import Plain
from fedsim.aggregation.protocol import Setup
from fedsim.federation.local_training import Task
from fedsim.federation.simulation import Attendance, simulate
from fedsim.models.mlp import mlp

BATCH, REPEATS = 32, 3
torch.set_num_threads(1)
rng = np.random.default_rng(0)


def made(inputs, hidden, classes):
    features, labels = rng.random((5_000, inputs), np.float32), rng.integers(classes, size=5_000)
    return mlp(inputs, hidden, classes), features, labels


def plain_loop(module, features, labels, clients, rounds):
    """Seconds a round: each client loads the model and takes a step, and the steps are averaged."""
    features, labels = torch.from_numpy(features), torch.from_numpy(labels)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    shared, start = {k: v.clone() for k, v in module.state_dict().items()}, time.perf_counter()
    for _ in range(rounds):
        total = {name: torch.zeros_like(value) for name, value in shared.items()}
        for _ in range(clients):
            module.load_state_dict(shared)
            rows = rng.integers(len(labels), size=BATCH)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(module(features[rows]), labels[rows]).backward()
            optimizer.step()
            for name, value in module.state_dict().items():
                total[name] += value
        shared = {name: value / clients for name, value in total.items()}
    return (time.perf_counter() - start) / rounds


def engine(module, features, labels, clients, rounds):
    task = Task(module, features, labels, lambda *_: [rng.integers(len(labels), size=BATCH)], 0.1)
    size, times = sum(each.numel() for each in module.parameters()), []
    protocol = Plain(Setup(size=size, clients=clients, max_weight=BATCH))
    everyone = Attendance(clients, lambda _: range(clients), lambda *_: False)
    simulate(
        task,
        protocol,
        everyone,
        rounds=rounds + 1,
        on_round=lambda _: times.append(time.perf_counter()),
    )
    return (times[-1] - times[0]) / rounds


def audit(rounds):
    times = []
    settings = {"label": "income", "property": "sex=Female", "clients": 100, "rounds": rounds}
    result = fedsim.run("adult", progress=lambda *_: times.append(time.perf_counter()), **settings)
    return (times[-1] - times[0]) / (rounds - 1), result.cost.parameters


def started(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def compare(name, ours, theirs):
    """The least of a few runs each, taken in turn."""
    first, second = np.min([(ours(), theirs()) for _ in range(REPEATS)], axis=0)
    print(f"{name}: {1e3 * first:,.1f} ms against {1e3 * second:,.1f} ms, {first / second:.2f}×")


if __name__ == "__main__":
    digits = made(784, [128], 10)
    for count in (10, 100):
        same = (*digits, count, 1_000 // count)
        compare(f"{count} clients, plain", lambda s=same: engine(*s), lambda s=same: plain_loop(*s))
    compare(
        "1,000 clients against 100",
        lambda: engine(*digits, 1_000, 2),
        lambda: engine(*digits, 100, 10),
    )
    inputs = (audit(6)[1] - 64 - 65 * 32 - 33 * 2) // 64
    census = made(inputs, [64, 32], 2)
    compare("The default audit", lambda: audit(12)[0], lambda: plain_loop(*census, 100, 12))
    compare(
        "--help against importing torch",
        lambda: started("-m", "fedsim", "--help"),
        lambda: started("-c", "import torch"),
    )
