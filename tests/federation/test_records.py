import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, RecordDict
from flwr.clientapp import ClientApp

from fedsim.federation import records
from fedsim.federation.grid import InProcessGrid


@pytest.mark.parametrize("kind", ["f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(), (0,), (7,), (2, 3)])
def test_an_array_is_read_as_flower_reads_it(kind, shape):
    values = np.random.default_rng(0).normal(size=shape).astype(kind).T
    array = Array(np.asarray(values))
    assert records._flat(array).dtype == kind
    assert records._flat(array).tolist() == array.numpy().ravel().tolist()


@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_a_record_holds_the_bytes_that_flower_would_write(kind):
    weights = np.arange(7, dtype=kind)
    assert records.array_record(weights) == ArrayRecord({"weights": Array(weights)})
    with pytest.raises(TypeError):
        records.array_record(weights)["other"] = "no array"


def test_a_reply_is_addressed_as_flower_would_address_it():
    InProcessGrid(ClientApp(), 2)  # Gives this process a place in a run.
    asked, content = Message(RecordDict(), 7, "train", group_id="3"), RecordDict()
    vars(asked.metadata)["_message_id"] = "9"
    ours, theirs = records.reply(asked, content), Message(content, reply_to=asked)
    times = {"_created_at": None, "_ttl": None}
    assert vars(ours.metadata) | times == vars(theirs.metadata) | times
    assert (ours.content is content, ours.has_error()) == (True, False)
