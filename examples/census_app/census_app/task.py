"""The data, the model and its training."""

from functools import cache
from importlib.resources import files

import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

TEST_ROWS = 200


@cache
def census():
    """The Adult table that comes with fedsim, shuffled once, as features and labels."""
    table = pd.read_csv(files("fedsim.data") / "samples/adult.csv.gz")
    table = table.sample(frac=1, random_state=0)
    labels = table.pop("income").str.startswith(">")
    numbers = table.select_dtypes("number")
    table[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
    features = pd.get_dummies(table)
    return features.astype("float32"), labels.astype("int64")


def load_data(client, config):
    rows = config["rows-per-client"]
    start = client * (rows + TEST_ROWS)
    features, labels = (
        torch.tensor(each.iloc[start:][: rows + TEST_ROWS].values) for each in census()
    )
    training = TensorDataset(features[:rows], labels[:rows])
    test = TensorDataset(features[rows:], labels[rows:])
    return DataLoader(training, config["batch-size"], shuffle=True), DataLoader(test, TEST_ROWS)


def make_model():
    inputs = census()[0].shape[1]
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 2)
    )


def train(model, loader, config):
    optimizer = torch.optim.Adam(model.parameters(), lr=config["learning-rate"])
    for _ in range(config["local-epochs"]):
        for features, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(features), labels).backward()
            optimizer.step()


@torch.no_grad()
def accuracy(model, loader):
    right = sum((model(features).argmax(1) == labels).sum().item() for features, labels in loader)
    return right / len(loader.dataset)


def is_woman(item):
    """For `fedsim run --property census_app.task:is_woman`."""
    features, _ = item
    return features[census()[0].columns.get_loc("sex_Female")] == 1
