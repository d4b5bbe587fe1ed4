"""Files and messages, whole and damaged."""

import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import fedsim
from fedsim.aggregation import elgamal, wire
from fedsim.aggregation.protocol import AggregationError
from fedsim.aggregation.sketches import CountMin, CountSketch
from fedsim.data.edges import read_edges
from fedsim.data.reading import read_rows
from fedsim.data.sources import load
from fedsim.models import saved
from fedsim.synthetic.generator import Generator
from tests.parsers.support import damaged, nearly, unless_refused

STORED = Path(__file__).parents[1] / "stored"
FRAME = pd.DataFrame({"age": [34, 51], "sex": ["F", "M"]})
LINES = nearly("sex", "source", "target", "a", "::", *',;\t|"\n\n\r#', most=12)
PAIRS = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=5)


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


WORKBOOK = zipfile.ZipFile(io.BytesIO(written(lambda file: FRAME.to_excel(file, index=False))))
TABLES = {
    "t.csv.gz": gzip.compress(FRAME.to_csv().encode(), mtime=0),
    "t.parquet": written(FRAME.to_parquet),
    "t.npz": written(lambda file: np.savez(file, sex=[0, 1], x=np.eye(2))),
}


def ties_in(path):
    return read_edges(read_rows(path, spaces=True))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bytes")

    def write(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return write


@given(LINES)
@example("::::")
def test_any_text_is_a_table_and_ties_or_refused(file, text):
    table = unless_refused(load, file("t.csv", text), "sex")
    assert table is None or (len(table) > 0 and all(table.columns))
    edges = unless_refused(ties_in, file("t.csv", text))
    assert edges is None or set(edges.pairs.ravel()) == set(range(len(edges.names)))


@given(PAIRS, st.sampled_from([*",;\t| ", "  "]), st.booleans())
def test_ties_read_back(file, pairs, separator, headed):
    rows = [("source", "target")] * headed + pairs
    found = ties_in(file("t.txt", "".join(f"{a}{separator}{b}\n" for a, b in rows)))
    assert [(int(found.names[a]), int(found.names[b])) for a, b in found.pairs] == pairs


@pytest.mark.slow
@given(PAIRS)
def test_movielens_lines_read_back(file, pairs):
    found = load(file("t.dat", "".join(f"{user}::{item}::5\n" for user, item in pairs)), "")
    assert list(zip(found.numbers("user"), found.numbers("item"), strict=True)) == pairs


@pytest.mark.parametrize("name", TABLES)
@given(data=st.data())
def test_a_damaged_table_is_read_or_refused(file, name, data):
    found = unless_refused(load, file(name, data.draw(damaged(TABLES[name]))), "sex")
    assert found is None or len(found) > 0


@pytest.mark.slow
@given(st.sampled_from(["xl/workbook.xml", "xl/worksheets/sheet1.xml"]), st.data())
def test_a_workbook_with_a_damaged_part_is_read_or_refused(file, part, data):
    with zipfile.ZipFile(path := file("t.xlsx", b""), "w") as archive:
        for name in WORKBOOK.namelist():
            whole = WORKBOOK.read(name)
            archive.writestr(name, data.draw(damaged(whole)) if name == part else whole)
    found = unless_refused(load, path, "sex")
    assert found is None or len(found) > 0


@given(damaged((STORED / "table-bounds-1.json").read_bytes()))
def test_a_damaged_result_is_read_or_refused(file, content):
    found = unless_refused(fedsim.load, file("result.json", content))
    assert found is None or found.cells


@pytest.mark.parametrize(
    ("name", "read"), [("model-1", saved.load), ("generator-vae-1", Generator.load)]
)
@given(st.integers(0), st.sampled_from(b'09"a-,'))
def test_weights_with_a_damaged_description_are_read_or_refused(file, name, read, place, letter):
    content = bytearray((STORED / f"{name}.safetensors").read_bytes())
    content[8 + place % int.from_bytes(content[:8], "little")] = letter
    found = unless_refused(read, str(file("m.safetensors", content)))
    assert found is None or found.card.format == 1


@given(st.sampled_from([CountMin, CountSketch]), st.lists(st.integers(0, 99)), st.data())
def test_a_sketch_reads_back_and_a_damaged_one_is_itself_or_refused(kind, keys, data):
    sketch = kind(1, 2, seed=len(keys))
    sketch.add(keys)
    assert kind.from_bytes(sketch.to_bytes()) == sketch
    content = data.draw(damaged(sketch.to_bytes()))
    found = unless_refused(kind.from_bytes, content)
    assert found is None or found.to_bytes() == content


@given(st.binary(max_size=90), st.integers(0, 3))
def test_any_bytes_are_a_message_or_a_list_or_refused(content, width):
    envelope = unless_refused(wire.unseal, content, refusal=AggregationError)
    assert envelope is None or content.endswith(envelope.body)
    entries = unless_refused(wire.unpack, content, width, refusal=AggregationError)
    assert entries is None or len(wire.pack(entries)) == len(content)


@given(st.lists(st.integers(1, 99), max_size=3), st.data())
def test_points_read_back_and_damaged_ones_are_themselves_or_refused(numbers, data):
    points = list(map(elgamal.times_base, numbers))
    assert elgamal.read_points(b"".join(points)) == points
    content = data.draw(damaged(b"".join(points)))
    found = unless_refused(elgamal.read_points, content, refusal=AggregationError)
    assert found is None or b"".join(found) == content
