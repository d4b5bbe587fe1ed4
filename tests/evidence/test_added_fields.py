"""A field that is added to a stored format."""

import json

import pytest

from fedsim.evidence.judgement import Record, added


class Part(Record):
    old: int = 1
    new: float | None = added(None)


class Whole(Record):
    parts: list[Part]


@pytest.mark.parametrize("part", [{"old": 1}, {"old": 1, "new": None}, {"old": 1, "new": 0.5}])
def test_a_record_is_written_as_it_was_read(part):
    stored = {"parts": [part]}
    whole = Whole.model_validate(stored)
    assert whole.model_dump(mode="json") == json.loads(whole.model_dump_json()) == stored


def test_only_an_added_field_is_left_out_while_it_is_unset():
    assert (Part().new, Part().model_dump()) == (None, {"old": 1})
    assert Part().model_copy(update={"new": None}).model_dump() == {"old": 1, "new": None}
