"""A Flower Grid that runs every client in this process, one after another.

This is the only module that sets Flower's internal task identity.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from flwr.app import Array, Context, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from fedsim.federation.records import client_in, message_with, shallow_copy, without_checks

_RUN_ID = 1
_CACHED_VALUES = 2**16


def node_of(client: int) -> int:
    """The Flower node that runs the client with this `partition-id`."""
    return SUPERLINK_NODE_ID + 1 + client


def context_of(
    client: int, clients: int, state: RecordDict, run_config: UserConfig | None = None
) -> Context:
    config: UserConfig = {"partition-id": client, "num-partitions": clients}
    return Context(_RUN_ID, node_of(client), config, state, dict(run_config or {}))


class InProcessGrid(Grid):
    def __init__(
        self, client_app: ClientApp, clients: int, run_config: UserConfig | None = None
    ) -> None:
        self._client_app, self._run_config = client_app, run_config or {}
        self._contexts = {
            node_of(client): context_of(client, clients, RecordDict(), run_config)
            for client in range(clients)
        }
        self._replies: dict[str, Message] = {}
        self._message_ids = map(str, count(1))
        self.set_run(Run.create_empty(_RUN_ID))

    def serve(self, server_app: ServerApp) -> None:
        """Run `server_app` to its end."""
        server_app(
            self, Context(_RUN_ID, SUPERLINK_NODE_ID, {}, RecordDict(), dict(self._run_config))
        )

    def states(self, earlier: Mapping[int, RecordDict]) -> dict[int, RecordDict]:
        """Each client's state as it changes, after taking over any `earlier` one."""
        for client, state in earlier.items():
            self._contexts[node_of(client)].state = state
        return {client_in(context): context.state for context in self._contexts.values()}

    def at_once(self, values: int) -> int:
        """How many messages, each of so many values, it is best given at a time."""
        return max(1, _CACHED_VALUES // values)

    def set_run(self, run: Run) -> None:
        self._run = run
        # Message() stamps these on everything that the server creates.
        TaskIdentity.run_id = TaskIdentity.task_id = run.run_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, group_id=group_id, ttl=ttl)

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        copies = [delivered(message, next(self._message_ids)) for message in messages]
        pushed = [message.metadata.message_id for message in copies]
        self._replies.update(zip(pushed, self._answer_all(copies), strict=True))
        return pushed

    def _answer_all(self, messages: Sequence[Message]) -> Iterable[Message]:
        return map(self._answer, messages)

    def _answer(self, message: Message) -> Message:
        return self._client_app(message, self._contexts[message.metadata.dst_node_id])

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(key) for key in message_ids if key in self._replies]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))


def delivered(message: Message, message_id: str) -> Message:
    """The client's own copy: strategies send one record to everyone, and mods edit it in place."""
    metadata = shallow_copy(message.metadata, _message_id=message_id)
    return message_with(metadata, copy_of(message.content))


def copy_of(content: RecordDict) -> RecordDict:
    copies = {
        name: without_checks(type(record), {key: _copied(value) for key, value in record.items()})  # type: ignore[type-var]
        for name, record in content.items()
    }
    return without_checks(RecordDict, copies)


def _copied(value: Any) -> Any:
    if isinstance(value, Array):
        return shallow_copy(value)  # Its data is immutable bytes, so the copies may share it.
    return list(value) if isinstance(value, list) else value
