"""Small Flower apps in many styles. Their rows are noise, so each is unlike any other."""

import numpy as np
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerAppComponents, ServerConfig
from flwr.server import strategy as older
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset, TensorDataset

import fedsim

ROWS, WIDTH = 96, 40
SMALL = {"clients": 2, "auxiliary_rows": 48}


def audit(app, **settings):
    return fedsim.run(app, **SMALL | settings)


def best_auc(result):
    return max(attack.auc for attack in result.attacks)


def tensors(client, rows=ROWS):
    generator = torch.Generator().manual_seed(client)
    features = torch.randn(rows, WIDTH, generator=generator)
    return features, torch.randint(3, (rows,), generator=generator)


def loader_of(client, rows=ROWS, **options):
    return DataLoader(TensorDataset(*tensors(client, rows)), 16, **options or {"shuffle": True})


def mlp():
    return nn.Sequential(nn.Linear(WIDTH, 24), nn.Tanh(), nn.Linear(24, 3))


def fit(model, batches, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.05)
    for features, labels in batches:
        optimizer.zero_grad()
        cross_entropy(model(features), labels).backward()
        optimizer.step()


class Augmented(Dataset):
    """Rows without labels, with new noise each time."""

    def __init__(self, client, draw=torch.randn):
        self.features, self.draw = tensors(client)[0], draw

    def __len__(self):
        return ROWS

    def __getitem__(self, at):
        return self.features[at] + 0.05 * self.draw(WIDTH)


def fit_without_labels(model, batches):
    fit(model, ((features, features[:, :3].argmax(1)) for features in batches))


def plain(model, client, context):
    fit(model, loader_of(client))


def server_of(first, strategy=FedAvg, rounds=2, models=None):
    """`first` makes the first arrays. The last are added to `models`."""
    server = ServerApp()

    @server.main()
    def main(grid, context):
        torch.manual_seed(0)
        count = context.run_config.get("rounds", rounds)
        result = strategy().start(grid, ArrayRecord(first()), num_rounds=count)
        if models is not None:
            models.append(result.arrays.to_numpy_ndarrays())

    return server


def reply(message, arrays, rows=ROWS, **more):
    metrics = MetricRecord({"num-examples": rows})
    content = RecordDict({"arrays": ArrayRecord(arrays), "metrics": metrics} | more)
    return Message(content, reply_to=message)


def app(train=plain, make=mlp, *, mods=(), sent=nn.Module.state_dict, **server):
    """`train` is given the model, the client and its context. It may return more records."""
    client = ClientApp(mods=list(mods))

    def received(message):
        model = make()
        model.load_state_dict(message.content["arrays"].to_torch_state_dict(), strict=False)
        return model

    @client.train()
    def on_train(message, context):
        model = received(message)
        more = train(model, context.node_config["partition-id"], context)
        return reply(message, sent(model), **more or {})

    @client.evaluate()
    def on_evaluate(message, context):
        features, labels = tensors(context.node_config["partition-id"])
        with torch.no_grad():
            right = (received(message)(features).argmax(1) == labels).float().mean().item()
        metrics = MetricRecord({"num-examples": ROWS, "accuracy": right})
        return Message(RecordDict({"metrics": metrics}), reply_to=message)

    return server_of(lambda: sent(make()), **server), client


class OlderClient(NumPyClient):
    def __init__(self, client):
        self.model, self.loader = mlp(), loader_of(client)

    def get_parameters(self, config):
        return [each.numpy() for each in self.model.state_dict().values()]

    def fit(self, parameters, config):
        names = self.model.state_dict()
        self.model.load_state_dict(dict(zip(names, map(torch.tensor, parameters), strict=True)))
        fit(self.model, self.loader)
        return self.get_parameters({}), len(self.loader.dataset), {}

    def evaluate(self, parameters, config):
        return 0.25, ROWS, {"accuracy": 0.5}


def older_client(mods=()):
    def client_fn(context):
        return OlderClient(context.node_config["partition-id"]).to_client()

    return ClientApp(client_fn=client_fn, mods=list(mods))


def older_app(**options):
    """Its server asks a client for the first weights."""

    def server_fn(context):
        return ServerAppComponents(strategy=older.FedAvg(**options), config=ServerConfig(2))

    return ServerApp(server_fn=server_fn), older_client()


def secagg_app():
    from flwr.client.mod import secaggplus_mod

    server = ServerApp()

    @server.main()
    def main(grid, context):
        first = ndarrays_to_parameters(OlderClient(0).get_parameters({}))
        legacy = LegacyContext(context, ServerConfig(2), older.FedAvg(initial_parameters=first))
        DefaultWorkflow(SecAggPlusWorkflow(3, 2))(grid, legacy)

    return server, older_client([secaggplus_mod])


def numpy_app(step):
    """`step` is given the weights, the features and the labels, and gives new weights."""
    client = ClientApp()

    @client.train()
    def on_train(message, context):
        [weights] = message.content["arrays"].to_numpy_ndarrays()
        features, labels = (each.numpy() for each in tensors(context.node_config["partition-id"]))
        return reply(message, [step(weights, features, labels)])

    return server_of(lambda: [np.zeros((3, WIDTH))], lambda: FedAvg(fraction_evaluate=0)), client


def softmax_step(weights, features, labels):
    odds = np.exp(features @ weights.T)
    errors = odds / odds.sum(axis=1, keepdims=True) - np.eye(3)[labels]
    return weights - 0.1 * errors.T @ features / len(labels)
