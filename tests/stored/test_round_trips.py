"""Results, a sweep's table and files of weights are read back with the same values."""

import csv
import io
from pathlib import Path

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pydantic import BaseModel

import fedsim
from fedsim.data import sources
from fedsim.models import files

STORED = Path(__file__).parent
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
SETTINGS = st.recursive(
    st.none() | st.booleans() | st.integers() | NUMBERS | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("written")


@pytest.mark.slow
@given(finding=st.text(), setting=SETTINGS, size=NUMBERS)
def test_a_result(finding, setting, size, folder):
    changes = {"finding": finding, "settings": {"qi": setting}, "average_class_size": size}
    result = fedsim.load(STORED / "table-risk-1.json").model_copy(update=changes | {"sizes": []})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedsim.report.store.render", lambda _: "")
        fedsim.save(result, folder)
    assert fedsim.load(folder).to_dict() == result.to_dict()


@pytest.mark.slow
@given(error=st.text("a\r\n\t,;\"'=+-1", min_size=1, max_size=6), auc=st.floats(0, 1))
@example(error="a\r=1+1", auc=0.1 + 0.2)
def test_a_sweeps_table(error, auc, folder):
    stored = fedsim.load(STORED / "sweep-1.json")
    run = stored.runs[0].model_copy(update={"error": error, "auc": auc, "seed": 2**62 + 1})
    text = stored.model_copy(update={"runs": [run]}).extra_files()["sweep.csv"]
    (folder / "sweep.csv").write_bytes(text.encode())
    table = sources.load(folder / "sweep.csv", "seed")
    assert (table.texts("error"), table.texts("seed")) == ([error.strip()], [str(2**62 + 1)])
    assert table.numbers("auc").tolist() == [auc]
    assert len(list(csv.reader(io.StringIO(text, newline="")))) == 2


class Card(BaseModel):
    names: list[str]
    centre: float


@given(
    card=st.builds(Card, names=st.lists(st.text(), max_size=3), centre=NUMBERS),
    array=arrays(
        st.sampled_from(["f2", "f4", "f8", "i8", "u1", "?"]),
        array_shapes(min_dims=0, min_side=0, max_side=3),
    ),
)
def test_weights_and_their_card(card, array, folder):
    files.write_tensors(folder / "a.safetensors", {"a.0": torch.tensor(array)}, card)
    read, tensors = files.read(str(folder / "a.safetensors"), Card, "this test")
    found = tensors["a.0"].numpy()
    assert (read, found.shape, found.dtype) == (card, array.shape, array.dtype)
    assert found.tobytes() == array.tobytes()
