"""A Grid that runs an app's clients on Ray's workers, all but the victim."""

import os
import pickle
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from flwr.app import Message, RecordDict

from fedsim.core.errors import InputError, users_code
from fedsim.federation import cluster
from fedsim.federation.apps.client import Delivery, Exchange, WatchedClient
from fedsim.federation.apps.grid import AppGrid
from fedsim.federation.apps.loading import FlowerApp
from fedsim.federation.apps.recorder import Recorder
from fedsim.federation.apps.restoring import restoring_files


@contextmanager
def on_ray(
    app: FlowerApp, clients: int, client: WatchedClient, recorder: Recorder, seed: int
) -> Iterator[AppGrid]:
    with cluster.connected(None):
        import ray

        with users_code("Sending the ClientApp to Ray", cluster.PICKLE_FIX):
            packed = ray.cloudpickle.dumps((app.client, client.defences))
        grid, worker = _RayGrid(app, clients, client, recorder, seed), ray.remote(_Worker)
        grid.workers = [
            worker.options(num_cpus=1).remote(packed, Path.cwd(), sys.path)
            for _ in range(min(clients - 1, cluster.free_cores()))
        ]
        try:
            yield grid
        finally:
            for each in grid.workers:
                ray.kill(each)


class _RayGrid(AppGrid):
    workers: list[Any]

    def _answer_others(self, deliveries: Sequence[Delivery]) -> Iterable[tuple[Message, Exchange]]:
        import ray

        waiting: deque[Any] = deque()
        for each in deliveries:
            worker = self.workers[each.context.node_id % len(self.workers)]
            with users_code("Sending a message to Ray", cluster.PICKLE_FIX):
                waiting.append(worker.answer.remote(ray.cloudpickle.dumps(each)))
        for each in deliveries:
            if isinstance(answer := ray.get(waiting.popleft()), InputError):
                raise answer
            reply, exchange, each.context.state = answer
            yield reply, exchange


class _Worker:
    def __init__(self, packed: bytes, folder: Path, path: list[str]) -> None:
        os.chdir(folder)
        sys.path[:] = path
        torch.set_num_threads(1)
        self._client = WatchedClient(*pickle.loads(packed))

    def answer(self, packed: bytes) -> tuple[Message, Exchange, RecordDict] | InputError:
        delivery = pickle.loads(packed)
        try:
            with restoring_files():
                reply, exchange = self._client.answer(delivery)
        except InputError as error:  # Ray would wrap it in a traceback.
            return error
        return reply, replace(exchange, call=None, mod_replay=None), delivery.context.state
