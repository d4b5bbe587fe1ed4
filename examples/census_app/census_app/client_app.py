"""What each office runs."""

from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from census_app import task

app = ClientApp()


def received_model(message):
    model = task.make_model()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return model


@app.train()
def train(message, context):
    model = received_model(message)
    loader, _ = task.load_data(context.node_config["partition-id"], context.run_config)
    task.train(model, loader, context.run_config)
    metrics = MetricRecord({"num-examples": len(loader.dataset)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@app.evaluate()
def evaluate(message, context):
    _, loader = task.load_data(context.node_config["partition-id"], context.run_config)
    accuracy = task.accuracy(received_model(message), loader)
    metrics = MetricRecord({"num-examples": len(loader.dataset), "accuracy": accuracy})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
