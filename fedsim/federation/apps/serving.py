"""Runs an app's ServerApp to its end, quietly and in a repeatable order."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

from flwr.server import SimpleClientManager
from flwr.server import server as older_server
from flwr.serverapp.strategy import Strategy

from fedsim.core.errors import InputError
from fedsim.core.logs import silenced


def too_few_clients(clients: int, needed: int | None = None) -> InputError:
    wanted = f"{needed} clients" if needed else "more clients"
    return InputError(f"The app's server waits for {wanted}, and has {clients}. Raise --clients.")


@contextmanager
def quiet_and_in_order(clients: int) -> Iterator[None]:
    """The older server calls its clients from many threads, and would wait a day for more."""

    def in_order(call_clients: Any) -> Any:
        def call(client_instructions: list[Any], max_workers: Any, *more: Any, **named: Any) -> Any:
            ordered = sorted(client_instructions, key=lambda pair: pair[0].node_id)
            return call_clients(ordered, 1, *more, **named)

        return call

    def wait_for(_: object, num_clients: int, timeout: int = 0) -> bool:
        if num_clients > clients:
            raise too_few_clients(clients, num_clients)
        return True

    with (
        patch.object(older_server, "fit_clients", in_order(older_server.fit_clients)),
        patch.object(older_server, "evaluate_clients", in_order(older_server.evaluate_clients)),
        patch.object(SimpleClientManager, "wait_for", wait_for),
        silenced("flwr"),
        Path(os.devnull).open("a", encoding="utf-8") as nowhere,
        redirect_stdout(nowhere),
    ):
        yield


@contextmanager
def noting_strategies(note: Callable[[Strategy], None]) -> Iterator[None]:
    """Calls `note` with each strategy that the server starts."""
    start = Strategy.start

    def starting(strategy: Strategy, *arguments: Any, **named: Any) -> Any:
        note(strategy)
        return start(strategy, *arguments, **named)

    with patch.object(Strategy, "start", starting):
        yield
