"""Where things sit in a Flower message, as Flower's stock strategies expect them."""

from dataclasses import dataclass, fields
from functools import lru_cache
from io import BytesIO
from typing import Any, Self, TypeVar, cast

import numpy as np
from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Context,
    Message,
    MessageType,
    MetricRecord,
    RecordDict,
)
from flwr.common.constant import SType
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as ProtoRecordDict

from fedsim.aggregation.protocol import AggregationError, Contribution
from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError

EXAMPLES = "num-examples"

_Record = TypeVar("_Record", ArrayRecord, ConfigRecord, MetricRecord)
_Container = TypeVar("_Container", ArrayRecord, ConfigRecord, MetricRecord, RecordDict)
_Kind = TypeVar("_Kind")
_EMPTY = {kind: kind() for kind in (ArrayRecord, ConfigRecord, MetricRecord, RecordDict)}


@dataclass(frozen=True)
class LocalTraining:
    """What a strategy or a mod asks of the training loop. The config's keys have hyphens."""

    proximal_mu: float = 0
    dropout_rate: float = 0
    dp_sgd_clip: float = 0
    dp_sgd_noise: float = 0
    dp_sgd_batch: int = 0

    @classmethod
    def asked_in(cls, message: Message) -> Self:
        config: dict[str, Any] = dict(_only(ConfigRecord, message).items())
        return cls(*(config.get(field.name.replace("_", "-"), 0) for field in fields(cls)))

    def ask_in(self, message: Message) -> None:
        asked = {name.replace("_", "-"): value for name, value in vars(self).items() if value}
        _only(ConfigRecord, message).update(asked)


def train_request(weights: Floats, number: int) -> RecordDict:
    config = ConfigRecord({"server-round": number})
    return RecordDict({"arrays": array_record(weights), "config": config})


def train_reply(weights: Floats, examples: int, loss: float | None = None) -> RecordDict:
    told = {EXAMPLES: int(examples)} | ({} if loss is None else {"train_loss": loss})
    metrics = unchecked(MetricRecord, told)
    return unchecked(RecordDict, {"arrays": array_record(weights), "metrics": metrics})


def unchecked(kind: type[_Container], entries: dict[str, Any]) -> _Container:
    """For entries that are known to be valid: Flower's checks cost more than a small step."""
    return cast(_Container, twin(_EMPTY[kind], _data=entries))


def twin(original: _Kind, **changes: Any) -> _Kind:
    """A shallow copy of one of Flower's objects, with changes to what it has no setters for."""
    made = object.__new__(type(original))
    vars(made).update(vars(original), **changes)
    return made


def reply(message: Message, content: RecordDict) -> Message:
    """As `Message(content, reply_to=message)`, but it bears the time of the request."""
    asked = message.metadata
    metadata = twin(
        asked,
        _message_id="",
        _reply_to_message_id=asked.message_id,
        _src_node_id=asked.dst_node_id,
        _dst_node_id=asked.src_node_id,
        _src_task_id=asked.dst_task_id,
        _dst_task_id=asked.src_task_id,
    )
    return twin(message, _metadata=metadata, _content=content)


def to_bytes(content: RecordDict) -> bytes:
    return cast(bytes, recorddict_to_proto(content).SerializeToString())


def from_bytes(data: bytes | memoryview) -> RecordDict:
    return recorddict_from_proto(ProtoRecordDict.FromString(bytes(data)))


def is_record(value: object) -> bool:
    return isinstance(value, ArrayRecord | ConfigRecord | MetricRecord)


def packed(record: ArrayRecord | ConfigRecord | MetricRecord) -> bytes:
    return to_bytes(RecordDict({"": record}))


def unpacked(data: bytes) -> ArrayRecord | ConfigRecord | MetricRecord:
    return from_bytes(data)[""]


def client_in(context: Context) -> int:
    return int(context.node_config["partition-id"])


def is_training(message: Message) -> bool:
    return message.metadata.message_type.partition(".")[0] == MessageType.TRAIN


def round_in(message: Message) -> int:
    """A strategy may give its config any name."""
    for record in message.content.values():
        if isinstance(record, ConfigRecord) and "server-round" in record:
            return cast(int, record["server-round"])
    raise InputError('A message lacks "server-round". Keep it in the config of a strategy or mod.')


def arrays_in(message: Message) -> ArrayRecord:
    """A copy, since the next mod or the client may empty the message's own."""
    return ArrayRecord(dict(_only(ArrayRecord, message)))


def moved(arrays: ArrayRecord, update: Floats) -> ArrayRecord:
    """The arrays plus a flat update. Those that are not averaged stay as they are."""
    result, start = dict(arrays), 0
    for name, weights in float_arrays(arrays).items():
        weights += update[start : start + weights.size].reshape(weights.shape)
        result[name] = Array(weights)
        start += weights.size
    return ArrayRecord(result)


def float_arrays(arrays: ArrayRecord) -> dict[str, Floats]:
    """The arrays that are averaged, by name. Counters and other integers are not."""
    return {name: arrays[name].numpy() for name in sorted(arrays) if "float" in arrays[name].dtype}


def weights_in(message: Message) -> Floats:
    """The message's model as one flat vector, which may be read-only."""
    arrays = _only(ArrayRecord, message)
    parts = [_flat(array) for _, array in sorted(arrays.items()) if "float" in array.dtype]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _flat(array: Array) -> Floats:
    """A vector's values end its .npy bytes, so they need no parsing and no copy."""
    if len(array.shape) != 1 or array.stype != SType.NUMPY:
        return array.numpy().ravel()
    kind, count = np.dtype(array.dtype), array.shape[0]
    return np.frombuffer(array.data, kind, count, len(array.data) - count * kind.itemsize)


def update_in(reply: Message, before: Floats) -> Contribution:
    """How far a client's reply moved the weights, and on how many examples."""
    after, examples = weights_in(reply), _only(MetricRecord, reply).get(EXAMPLES)
    if after.shape != before.shape or not isinstance(examples, int | float):
        raise AggregationError(f'A reply must hold the arrays that were sent, and "{EXAMPLES}".')
    if not 0 <= examples < 2**32:
        raise AggregationError(f'A reply\'s "{EXAMPLES}" is negative or too large.')
    return Contribution(np.subtract(after, before, dtype=after.dtype), int(examples))


def _only(kind: type[_Record], message: Message) -> _Record:
    found = [record for record in message.content.values() if isinstance(record, kind)]
    if len(found) != 1:
        raise AggregationError(f"A training message must hold exactly one {kind.__name__}.")
    return found[0]


def array_record(weights: Floats) -> ArrayRecord:
    # One flat array: most of Flower's cost per message is per array.
    empty = _without_values(weights.dtype, weights.shape)
    data = b"".join([empty.data, np.ascontiguousarray(weights).data])
    return unchecked(ArrayRecord, {"weights": twin(empty, data=data)})


@lru_cache(maxsize=8)
def _without_values(kind: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """Its data is only the .npy header."""
    header = BytesIO()
    described = {"descr": kind.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, described)
    return Array(str(kind), shape, SType.NUMPY, header.getvalue())
