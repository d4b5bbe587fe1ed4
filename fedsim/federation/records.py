"""Where things sit in a Flower message, as Flower's stock strategies expect them."""

import math
from collections.abc import Mapping
from functools import lru_cache
from io import BytesIO
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Context,
    Message,
    MessageType,
    Metadata,
    MetricRecord,
    RecordDict,
)
from flwr.common.constant import SType
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as ProtoRecordDict

from fedsim.aggregation.protocol import AggregationError, Contribution
from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError
from fedsim.core.layout import Layout, Shape
from fedsim.federation.view import LocalTraining

EXAMPLES = "num-examples"
_TRAINING_KEYS = [name.replace("_", "-") for name in LocalTraining._fields]

_Record = TypeVar("_Record", ArrayRecord, ConfigRecord, MetricRecord)
_Container = TypeVar("_Container", ArrayRecord, ConfigRecord, MetricRecord, RecordDict)
_Kind = TypeVar("_Kind")
_EMPTY = {kind: vars(kind()) for kind in (ArrayRecord, ConfigRecord, MetricRecord, RecordDict)}


class Model(NamedTuple):
    """The arrays of a message that are averaged. Counters and other integers are not."""

    weights: Floats
    """Flat, and perhaps read-only."""
    layout: Layout
    names: tuple[str, ...]
    """In the message's order. The layout's is by name, so that all parties agree on it."""


def local_training_in(content: RecordDict) -> LocalTraining:
    config: dict[str, Any] = dict(_only(ConfigRecord, content).items())
    return LocalTraining(*[config.get(key, 0) for key in _TRAINING_KEYS])


def ask_for(how: LocalTraining, message: Message) -> None:
    asked = {key: value for key, value in zip(_TRAINING_KEYS, how, strict=True) if value}
    _only(ConfigRecord, message.content).update(asked)


def train_request(weights: Floats, number: int) -> RecordDict:
    config = ConfigRecord({"server-round": number})
    return RecordDict({"arrays": array_record(weights), "config": config})


def train_reply(weights: Floats, examples: int, loss: float | None = None) -> RecordDict:
    reported = {EXAMPLES: int(examples)} | ({} if loss is None else {"train_loss": loss})
    metrics = without_checks(MetricRecord, reported)
    return without_checks(RecordDict, {"arrays": array_record(weights), "metrics": metrics})


def without_checks(kind: type[_Container], entries: dict[str, Any]) -> _Container:
    """For entries that are known to be valid: Flower's checks cost more than a small step."""
    made = object.__new__(kind)
    made.__dict__.update(_EMPTY[kind], _data=entries)
    return made


def shallow_copy(original: _Kind, **changes: Any) -> _Kind:
    """A shallow copy of one of Flower's objects, with changes to what it has no setters for."""
    made = object.__new__(type(original))
    made.__dict__.update(original.__dict__, **changes)
    return made


def addressed(message: Message, node: int, content: RecordDict) -> Message:
    """A message like this one, to another node and with other content."""
    return message_with(shallow_copy(message.metadata, _dst_node_id=node), content)


def reply(message: Message, content: RecordDict) -> Message:
    """As `Message(content, reply_to=message)`, but it bears the time of the request."""
    asked = message.metadata
    metadata = shallow_copy(
        asked,
        _message_id="",
        _delivered_at="",
        _reply_to_message_id=asked.message_id,
        _src_node_id=asked.dst_node_id,
        _dst_node_id=asked.src_node_id,
        _src_task_id=asked.dst_task_id,
        _dst_task_id=asked.src_task_id,
    )
    return message_with(metadata, content)


def message_with(metadata: Metadata, content: RecordDict) -> Message:
    """Not a copy of another, which may hold that one's hash."""
    made = object.__new__(Message)
    vars(made).update(_metadata=metadata, _content=content, _error=None)
    return made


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
    return ArrayRecord(dict(_only(ArrayRecord, message.content)))


def moved(arrays: ArrayRecord, update: Floats) -> ArrayRecord:
    """The arrays plus a flat update. Those that are not averaged stay as they are."""
    result, layout = dict(arrays), layout_of(arrays)
    for name, shape in layout.shapes.items():
        weights = _flat(arrays[name]).reshape(shape).copy()
        weights += layout.part(update, name)
        result[name] = _array(weights)
    return ArrayRecord(result)


def layout_of(arrays: ArrayRecord) -> Layout:
    return _layout(tuple([(name, tuple(each.shape)) for name, each in _averaged(arrays).items()]))


@lru_cache(maxsize=8)
def _layout(shapes: tuple[tuple[str, Shape], ...]) -> Layout:
    return Layout(dict(sorted(shapes)))


def _averaged(arrays: ArrayRecord) -> dict[str, Array]:
    return {name: array for name, array in arrays.items() if "float" in array.dtype}


def model_in(message: Message) -> Model:
    record = _only(ArrayRecord, message.content)
    arrays, layout = _averaged(record), layout_of(record)
    return Model(_joined(arrays, layout), layout, tuple(arrays))


def _joined(arrays: Mapping[str, Array], layout: Layout) -> Floats:
    parts = [_flat(arrays[name]) for name in layout.shapes]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _flat(array: Array) -> Floats:
    """A vector's values end its .npy bytes, so they need no parsing and no copy."""
    if len(array.shape) != 1 or array.stype != SType.NUMPY:
        return array.numpy().ravel()
    kind, count = np.dtype(array.dtype), array.shape[0]
    return np.frombuffer(array.data, kind, count, len(array.data) - count * kind.itemsize)


def update_in(reply: Message, sent: Model) -> Contribution:
    """How far a client's reply moved the model that it was sent, and on how many examples."""
    after = _joined(_matched(_averaged(_only(ArrayRecord, reply.content)), sent), sent.layout)
    examples = _only(MetricRecord, reply.content).get(EXAMPLES)
    if not isinstance(examples, int | float):
        raise AggregationError(f'A reply must hold the arrays that were sent, and "{EXAMPLES}".')
    if not 0 <= examples < 2**32:
        raise AggregationError(f'A reply\'s "{EXAMPLES}" is negative or too large.')
    return Contribution(_difference(after, sent.weights), int(examples))


def _difference(after: Floats, before: Floats) -> Floats:
    """An infinity or NaN that has stayed as it was, as in a mask, has moved by zero."""
    with np.errstate(invalid="ignore", over="ignore"):
        update: Floats = np.subtract(after, before, dtype=after.dtype)
        if not math.isfinite(update @ update):
            update[(after == before) | np.isnan(after) & np.isnan(before)] = 0
    return update


def _matched(arrays: dict[str, Array], sent: Model) -> dict[str, Array]:
    """A reply's arrays by the names that were sent, once their shapes are seen to be the same."""
    shapes = sent.layout.shapes
    if arrays.keys() != shapes.keys() and len(arrays) == len(shapes):
        # Flower numbers the arrays of a record that is made from a list.
        numbered = any(all(map(str.isdigit, names)) for names in (arrays, shapes))
        if numbered or len(arrays) == 1:
            arrays = dict(zip(sent.names, arrays.values(), strict=True))
    for name in shapes | arrays:
        expected, found = shapes.get(name), tuple(arrays[name].shape) if name in arrays else None
        if found != expected:
            raise AggregationError(
                f'A reply must hold the arrays that were sent, but "{name}" was '
                f"{_described(expected)} and came back {_described(found)}."
            )
    return arrays


def _described(shape: Shape | None) -> str:
    return "absent" if shape is None else f"of shape {shape}"


def _only(kind: type[_Record], content: RecordDict) -> _Record:
    found = [record for record in content.values() if isinstance(record, kind)]
    if len(found) != 1:
        raise AggregationError(f"A training message must hold exactly one {kind.__name__}.")
    return found[0]


def array_record(weights: Floats) -> ArrayRecord:
    # One flat array: most of Flower's cost per message is per array.
    return without_checks(ArrayRecord, {"weights": _array(weights)})


def _array(values: Floats) -> Array:
    """As `Array(values)`, but the header is written once for each shape."""
    empty = _without_values(values.dtype, values.shape)
    return shallow_copy(empty, data=b"".join([empty.data, np.ascontiguousarray(values).data]))


@lru_cache(maxsize=8)
def _without_values(kind: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """Its data is only the .npy header."""
    header = BytesIO()
    described = {"descr": kind.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, described)
    return Array(str(kind), shape, SType.NUMPY, header.getvalue())
