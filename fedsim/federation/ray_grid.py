"""A Grid whose clients run on Flower's Ray backend.

Flower's own loop around that backend polls ten times a second and draws node numbers at random.
This one hands messages over at once, and numbers nodes as the local engine does.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, cast

import ray
import torch
from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod
from flwr.common.constant import ErrorCode
from flwr.server.superlink.fleet.vce.backend.raybackend import RayBackend
from flwr.simulation.ray_transport.ray_actor import BasicActorPool, ClientAppActor

from fedsim.core.errors import InputError, users_code
from fedsim.core.logs import silenced
from fedsim.federation import cluster
from fedsim.federation.client import client_app
from fedsim.federation.grid import InProcessGrid, node_of
from fedsim.federation.local_training import Workload
from fedsim.models.devices import CPU, device_of, in_full_precision

_MESSAGES_PER_WORKER = 32
_REFUSED = ErrorCode.CLIENT_APP_RAISED_EXCEPTION


class RayGrid(InProcessGrid):
    """The clients that stay `here` run `app` in this process."""

    def __init__(self, app: ClientApp, clients: int, here: Collection[int]) -> None:
        super().__init__(app, clients)
        self._here = set(map(node_of, here))

    @contextmanager
    def with_workers(self, workload: Workload, mods: Sequence[Mod], most: int) -> Iterator[None]:
        """One per free core, up to `most`. Each is sent the workload and the mods once."""
        count, on_gpu = min(most, cluster.free_cores()), device_of(workload.task.module) != CPU
        resources = {"num_cpus": 1, "num_gpus": cluster.gpu_share(count) if on_gpu else 0}
        with users_code("Sending the model and the mods to Ray", cluster.PICKLE_FIX):
            code = ray.cloudpickle.dumps(
                (replace(workload, features=workload.features[:0], steering={}), mods)
            )
        # The workers of a node share one read-only copy of the features.
        sent = ray.put((code, workload.features))
        self._backend = RayBackend({"client_resources": dict(resources)})
        # The backend's own `build` would take every core of the cluster.
        pool = self._backend.pool = BasicActorPool(cast(Any, ClientAppActor), resources, {})
        pool.add_actors_to_pool(min(count, pool.actors_capacity))
        self._backend.app_fn = partial(_loaded, sent)
        actors, self._threads = list(pool.pool), ThreadPoolExecutor(pool.num_actors)
        try:
            yield
        finally:
            with silenced("flwr"):
                self._threads.shutdown(wait=False, cancel_futures=True)
                for actor in actors:
                    ray.kill(actor)
                self._threads.shutdown()

    def at_once(self, values: int) -> int:
        return _MESSAGES_PER_WORKER * int(self._backend.num_workers)

    def _answer_all(self, messages: Sequence[Message]) -> Iterable[Message]:
        away = {
            at: self._threads.submit(self._answer_away, message)
            for at, message in enumerate(messages)
            if message.metadata.dst_node_id not in self._here
        }
        with silenced("flwr"):
            here = {at: self._answer(each) for at, each in enumerate(messages) if at not in away}
            return [away[at].result() if at in away else here[at] for at in range(len(messages))]

    def _answer_away(self, message: Message) -> Message:
        context = self._contexts[message.metadata.dst_node_id]
        reply, changed = self._backend.process_message(message, context)
        if reply.has_error() and reply.error.code == _REFUSED:
            raise InputError(reply.error.reason)
        context.state.clear()
        context.state.update(changed.state)
        return reply


@lru_cache(maxsize=1)
def _loaded(sent: Any) -> Any:
    """Runs on a worker, for every message."""
    torch.set_num_threads(1)
    code, features = ray.get(sent)
    workload, mods = ray.cloudpickle.loads(code)
    app = client_app(replace(workload, features=features), mods)

    def answer(message: Message, context: Context) -> Message:
        try:
            with in_full_precision():
                return app(message, context)
        except InputError as error:  # Flower would wrap it in a traceback.
            return Message(Error(_REFUSED, str(error)), reply_to=message)

    return answer
