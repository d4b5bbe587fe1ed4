"""The ClientApp."""

from collections.abc import Sequence

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod

from fedsim.federation import records
from fedsim.federation.batching import Batcher
from fedsim.federation.local_training import Task, Trainer
from fedsim.federation.records import LocalTraining


def client_app(task: Task, mods: Sequence[Mod] = (), batcher: Batcher | None = None) -> ClientApp:
    app, trainer = ClientApp(mods=list(mods)), Trainer(task)

    @app.train()
    def train(message: Message, context: Context) -> Message:
        number, how = records.round_in(message), LocalTraining.asked_in(message)
        asked = records.client_in(context), number, records.weights_in(message), how
        if trained := batcher and batcher.take(*asked):
            for loss in trained.losses:
                trainer.check(loss, number)
        else:
            trained = trainer.train(*asked)
        # The loss is outside DP-SGD's guarantee.
        told = None if how.dp_sgd_clip else sum(trained.losses) / len(trained.losses)
        return records.reply(message, records.train_reply(trained.weights, trained.examples, told))

    return app
