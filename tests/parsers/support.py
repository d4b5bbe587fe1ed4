"""Text that is nearly valid, which gets further into a parser than random letters do."""

from hypothesis import strategies as st

from fedsim.core.errors import InputError

ODD = ["0", "1", "-1", "0.5", "1e999", "nan", "9" * 400, "²", "٣", "\0", "\n", " ", "é"]


def nearly(*pieces, most=8):
    return st.lists(st.sampled_from([*pieces, *pieces, *ODD]), max_size=most).map("".join)


@st.composite
def damaged(draw, valid):
    """`valid` with a few of its bytes replaced, added or dropped."""
    data = bytearray(valid)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 2))] = draw(st.binary(max_size=2))
    return bytes(data)


def unless_refused(parse, *arguments, refusal=InputError, **options):
    """None for the parser's own refusal. Any other exception fails the test."""
    try:
        return parse(*arguments, **options)
    except refusal:
        return None
