"""Settings, data and parts that several tests of training use."""

import numpy as np
import pandas as pd
from flwr.app import ConfigRecord
from torch import nn

from fedsim.federation import records
from fedsim.leakage.attacks.knowledge import Auxiliary

GAN = {"label": "digit", "rounds": 100, "aggregation": "plain"}
MEMBERSHIP = {"attack": "membership", "label": "outcome", "clients": 2, "batch_size": 8}
DENSE = MEMBERSHIP | {"candidates": 160, "rounds": 80, "hidden": [24], "lr": 0.3}
TEXT = MEMBERSHIP | {"candidates": 200, "rounds": 40, "text": "text"}


def noise(rows=800):
    """Labels that can only be learnt by heart."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 100))).add_prefix("x")
    return frame.assign(outcome=rng.integers(4, size=rows))


def auxiliary(rows):
    features = np.random.default_rng(0).normal(size=(rows, 5)).astype(np.float32)
    order = np.arange(rows)
    return Auxiliary(features, order // 2 % 2, order % 2 == 1, order.reshape(-1, 2))


def with_dropout(inputs, classes):
    return nn.Sequential(
        nn.Linear(inputs, 12), nn.BatchNorm1d(12), nn.Dropout(), nn.Linear(12, classes)
    )


def tiring_mod(message, context, call_next):
    """Keeps its state where Flower says."""
    state = context.state.setdefault("mine", ConfigRecord({"turns": 0}))
    state["turns"] += 1
    sent, before, reply = (
        records.arrays_in(message),
        records.model_in(message),
        call_next(message, context),
    )
    reply.content["arrays"] = records.moved(
        sent, records.update_in(reply, before).values / state["turns"]
    )
    return reply
