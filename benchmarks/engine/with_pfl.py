"""Prints pfl-research's seconds a round, for the clients and rounds that it is given."""

import sys
import time

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset, get_user_sampler
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel

from benchmarks.engine.workload import BATCH, LR, ROWS, mlp, per_round, rng, table

torch.set_num_threads(1)
clients, rounds = map(int, sys.argv[1:])
module, (features, labels), times = mlp(), map(torch.from_numpy, table()), []
module.loss = lambda rows, truth: torch.nn.functional.cross_entropy(module(rows), truth.long())
module.metrics = lambda rows, truth: {}


class Clock(TrainingProcessCallback):
    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        times.append(time.perf_counter())
        return False, Metrics()


def batch_of(user):
    rows = rng.integers(ROWS, size=BATCH)
    return Dataset((features[rows], labels[rows]), user_id=str(user))


users = FederatedDataset(batch_of, get_user_sampler("minimize_reuse", list(range(clients))))
FederatedAveraging().run(
    NNAlgorithmParams(rounds, rounds + 1, clients, None),  # It evaluates in the first round only.
    SimulatedBackend(users, None),
    PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), 1.0)),
    NNTrainHyperParams(local_num_epochs=1, local_learning_rate=LR, local_batch_size=BATCH),
    NNEvalHyperParams(local_batch_size=BATCH),
    [Clock()],
    send_metrics_to_platform=False,
)
print(per_round(times))
