"""A plain Flower app in which the server sees only masked updates.

Five clients fit a linear model. The three lines that mention masking are all that differs from the
same app with Flower's FedAvg.
"""

from fedsim.flower import MaskedFedAvg, Masking  # First, so that Flower's telemetry is off.

# isort: split
import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

CLIENTS = 5
SLOPES, INTERCEPT = np.array([1.0, -2.0, 0.5]), 3.0

masking = Masking(clients=CLIENTS, max_examples=1_000)
client_app = ClientApp(mods=[masking.mod])
server_app = ServerApp()


@client_app.train()
def train(message: Message, context: Context) -> Message:
    client = int(context.node_config["partition-id"])
    features = np.random.default_rng(client).normal(size=(50 * (client + 1), len(SLOPES)))
    slopes, intercept = message.content["arrays"].to_numpy_ndarrays()
    for _ in range(10):
        errors = features @ (slopes - SLOPES) + intercept - INTERCEPT
        slopes -= 0.3 * features.T @ errors / len(errors)
        intercept -= 0.3 * errors.mean()
    metrics = MetricRecord({"num-examples": len(features)})
    content = RecordDict({"arrays": ArrayRecord([slopes, intercept]), "metrics": metrics})
    return Message(content, reply_to=message)


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    strategy = MaskedFedAvg(masking, fraction_evaluate=0, min_train_nodes=CLIENTS)
    result = strategy.start(grid, ArrayRecord([np.zeros(3), np.zeros(1)]), num_rounds=3)
    slopes, intercept = result.arrays.to_numpy_ndarrays()
    print(f"slopes {slopes.round(2).tolist()}, intercept {intercept[0]:.2f}")
