"""The ClientApp."""

from collections.abc import Sequence

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod

from fedsim.federation import records
from fedsim.federation.batching import Batcher
from fedsim.federation.local_training import LocalResult, Trainer, Workload
from fedsim.federation.view import LocalTraining


def client_app(
    workload: Workload, mods: Sequence[Mod] = (), batcher: Batcher | None = None
) -> ClientApp:
    app, trainer = ClientApp(mods=list(mods)), Trainer(workload)

    @app.train()
    def train(message: Message, context: Context) -> Message:
        number, how = records.round_in(message), records.local_training_in(message.content)
        asked = records.client_in(context), number, records.model_in(message).weights, how
        if trained := batcher and batcher.take(*asked):
            for each in trained.losses:
                trainer.check(each, number)
        else:
            trained = trainer.train(*asked)
        return records.reply(message, reply_content(trained, how))

    return app


def reply_content(trained: LocalResult, how: LocalTraining) -> RecordDict:
    # The loss is outside DP-SGD's guarantee.
    loss = None if how.dp_sgd_clip else sum(trained.losses) / len(trained.losses)
    return records.train_reply(trained.weights, trained.examples, loss)
