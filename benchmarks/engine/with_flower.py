"""Prints the seconds a round of a stock Flower app on Ray, for the given clients and rounds."""

from fedsim.federation import cluster  # First, so that Flower's telemetry is off.

# isort: split
import sys
import time

import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks.engine.workload import BATCH, CLASSES, LR, PIXELS, mlp, per_round

clients, rounds = map(int, sys.argv[1:])
client_app, server_app, times = ClientApp(), ServerApp(), []


@client_app.train()
def train(message, context):
    module = mlp()
    module.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(module.parameters(), LR)
    # A made-up batch, so that Flower is not charged for moving data.
    rows, labels = torch.rand(BATCH, PIXELS), torch.randint(CLASSES, (BATCH,))
    torch.nn.functional.cross_entropy(module(rows), labels).backward()
    optimizer.step()
    told = {"arrays": ArrayRecord(module.state_dict()), "n": MetricRecord({"num-examples": BATCH})}
    return Message(RecordDict(told), reply_to=message)


@server_app.main()
def main(grid, context):
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
    result = strategy.start(
        grid,
        ArrayRecord(mlp().state_dict()),
        rounds,
        evaluate_fn=lambda *_: times.append(time.perf_counter()),
    )
    assert len(result.train_metrics_clientapp) == rounds


with cluster.connected(None):
    one_per_core = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
    run_simulation(server_app, client_app, clients, backend_config=one_per_core)
print(per_round(times[2:]))  # The workers are still starting in the first rounds.
