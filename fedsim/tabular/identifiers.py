"""Columns that look like HIPAA's identifiers, and sets of columns that single people out."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from fedsim.core.arrays import Floats, Ints
from fedsim.data.cells import MISSING
from fedsim.tabular.attributes import Attribute
from fedsim.tabular.classes import group

_SAMPLE = 2_000
_HIPAA_MAX_AGE = 89
_FEWEST_CELLS = 20
# The same person may come twice, so a key need not be quite unique.
_KEY_SHARE = 0.8
_EXHAUSTIVE_CELLS, _BEAM_WIDTH = 500_000_000, 8


@dataclass(frozen=True)
class Identifier:
    kind: str
    names: str = ""
    """Matches words of the column's name."""
    values: str = ""
    """Matches within a cell."""
    direct: bool = True
    text_only: bool = False


_NUMBER = r" ?(no|num|number|nr|id)"
# The first that fits counts, so "email address" is not taken for a place.
_IDENTIFIERS = (
    Identifier("e-mail address", r"e ?mail", r"[\w.+-]@[\w-]+\.[a-z]{2}"),
    Identifier("web address", r"url|website|homepage", r"https?://|\bwww\.\w"),
    Identifier("IP address", r"ip|ipv[46]", r"\b(\d{1,3}\.){3}\d{1,3}\b|([\da-f]{1,4}:){7}"),
    Identifier("Social Security number", r"ssn|soc(ial)? sec(urity)?", r"\b\d{3}-\d\d-\d{4}\b"),
    Identifier("fax number", r"fax"),
    Identifier(
        "telephone number",
        r"(tele|cell ?)?phone|tel|mobile",
        r"\(\d{3}\) ?\d{3}[-. ]\d{4}\b|\b\d{3}[-.]\d{3}[-.]\d{4}\b|\+\d{1,3}[ -]\d[\d -]{7}",
    ),
    Identifier("medical record number", rf"mrn|medical record|(patient|chart){_NUMBER}"),
    Identifier("health plan number", rf"beneficiary|(insurance|policy|member|plan){_NUMBER}"),
    Identifier("account number", rf"iban|acct|account|credit card|card{_NUMBER}"),
    Identifier("vehicle identifier", rf"vin|plate|vehicle{_NUMBER}"),
    Identifier("certificate or licence number", r"licen[cs]e|certificate|passport"),
    Identifier("device identifier", rf"imei|serial|mac|device{_NUMBER}", r"([\da-f]{2}:){5}\w"),
    Identifier("biometric identifier", r"(finger|voice) ?print|retina|biometric|dna|genome"),
    Identifier("photograph", r"photo(graph)?|picture|portrait|face", r"\w\.(jpe?g|png|dcm)\b"),
    Identifier(
        "name",
        r"^name$|(sur|fore|nick)name|(first|last|full|given|family|middle|maiden|patient|user|"
        r"customer|client|employee|student) ?name",
    ),
    Identifier(
        "name",
        r"^(first|last|middle|given|family|initials)$|[flm] ?name|(first|last) ?nm|"
        r"name (first|last)|(father|mother|spouse|contact|person|owner)( s)? ?name",
        text_only=True,
    ),
    Identifier(
        "street address", r"address|addr|street", r"\b\d+ \w+ (street|st|avenue|ave|road)\b"
    ),
    Identifier(
        "place smaller than a state",
        r"zip ?(code)?|post(al)? ?code|plz|city|town|county|suburb|precinct|tract|puma|fips|"
        r"lat(itude)?|lo?ng|lon(gitude)?",
        r"^\d{5}-\d{4}$",
        direct=False,
    ),
    Identifier("date", r"dob|(birth)? ?date|birthday|timestamp", direct=False),
    Identifier(
        "other unique number",
        rf"id|uuid|guid|identifier|(case|docket|booking|claim|ticket|record|reference|employee|"
        rf"student|customer){_NUMBER}",
        r"^[\da-f]{8}-[\da-f-]{27}$",
    ),
)


@dataclass(frozen=True)
class IdentifierFlag:
    kind: str
    reason: str
    direct: bool


def flag(attribute: Attribute) -> IdentifierFlag | None:
    """From the column's name and a sample of its cells. A yes or no is no identifier."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", attribute.name).lower()
    words = " ".join(re.findall(r"[a-z]+\d?(?<=ipv\d)|[a-z]+", spaced))
    cells = [key[:10_000] for key in attribute.keys[:: len(attribute) // _SAMPLE + 1]]
    is_binary = len(attribute) <= 2 < len(attribute.codes) / 2
    for each in _IDENTIFIERS:
        if each.values and attribute.numbers is None:
            hits = sum(map(bool, map(re.compile(each.values).search, cells)))
            if hits:
                reason = "its values" if 2 * hits >= len(cells) else "some of its values"
                return IdentifierFlag(each.kind, reason, each.direct)
    for each in _IDENTIFIERS:
        if each.text_only and attribute.numbers is not None:
            continue
        if re.search(rf"\b({each.names})\b", words) and not is_binary:
            return IdentifierFlag(each.kind, "its name", each.direct)
    if attribute.kind == "date":
        return IdentifierFlag("date", "its values", direct=False)
    numbers = attribute.numbers
    if "age" in words.split() and numbers is not None and numbers[-1] > _HIPAA_MAX_AGE:
        return IdentifierFlag(f"age over {_HIPAA_MAX_AGE}", "its values", direct=False)
    filled = attribute.codes[attribute.codes >= 0]
    if len(attribute) < max(_FEWEST_CELLS, _KEY_SHARE * len(filled)) or not _is_serial(
        numbers, filled
    ):
        return None
    reason = "no value repeats" if len(attribute) == len(filled) else "few values repeat"
    # Names and remarks have spaces. They stay among the ranked columns, which shows their risk.
    if 2 * sum(" " in cell for cell in cells) > len(cells):
        return IdentifierFlag("unique text", reason, direct=False)
    return IdentifierFlag("other unique number", reason, direct=True)


def _is_serial(numbers: Floats | None, codes: Ints) -> bool:
    """Text, or whole numbers that are in order or nearly fill their range. Amounts do neither."""
    if numbers is None:
        return True
    if len(numbers) < len(codes) or (numbers % 1).any():
        return False
    in_order = len(set(np.sign(np.diff(codes)).tolist())) == 1
    return bool(in_order or np.ptp(numbers) < 3 * len(numbers))


def flag_all(attributes: Iterable[Attribute]) -> dict[str, IdentifierFlag]:
    """By column. One that repeats a part of a person's name is flagged whatever it is called."""
    flags = [(each, flag(each)) for each in attributes]
    names = [each for each, found in flags if found and found.kind == "name"]
    flagged = {}
    for each, found in flags:
        if not found and (wholes := [name.name for name in names if _is_part(each, name)]):
            found = IdentifierFlag("name", f'its values, which are in "{wholes[0]}"', direct=True)
        if found:
            flagged[each.name] = found
    return flagged


def _is_part(part: Attribute, whole: Attribute) -> bool:
    rows = np.flatnonzero((part.codes >= 0) & (whole.codes >= 0))[:_SAMPLE].tolist()
    if part.numbers is not None or len(part) <= 2:
        return False

    def words(attribute: Attribute, row: int) -> set[str]:
        return set(re.findall(r"\w+", attribute.keys[attribute.codes[row]]))

    return 2 * sum(set() < words(part, row) <= words(whole, row) for row in rows) > len(rows)


def is_nearly_unique(cells: pd.Series) -> bool:
    """Whether most of a column's filled cells are the only ones with their value."""
    counts = cells.value_counts()
    if cells.dtype == "str":
        counts = counts[~counts.index.str.strip().str.lower().isin(MISSING)]
    return bool(counts.sum() >= _FEWEST_CELLS and (counts == 1).sum() > counts.sum() / 2)


def singled_out(columns: Sequence[Ints]) -> int:
    return int((np.bincount(group(columns)) == 1).sum())


def rank_sets(
    columns: Sequence[Ints], most: int, progress: Callable[[int, int], None]
) -> tuple[dict[tuple[int, ...], int], bool]:
    """How many rows each set of up to `most` columns singles out, and whether all were tried.

    Where there are too many sets, a beam search extends only the best of one size to the next.
    """
    found: dict[tuple[int, ...], int] = {}
    score: dict[tuple[int, ...], tuple[int, int]] = {}
    every, exhaustive = range(len(columns)), True
    for size in range(1, min(most, len(columns)) + 1):
        work = math.comb(len(columns), size) * (len(columns[0]) + 20_000)
        if size == 1 or work <= _EXHAUSTIVE_CELLS:
            sets = list(combinations(every, size))
        else:
            best = sorted(score, key=score.__getitem__, reverse=True)[:_BEAM_WIDTH]
            sets = sorted({tuple(sorted({*old, new})) for old in best for new in every} - set(best))
            exhaustive = False
        score = {}
        for done, chosen in enumerate(sets, start=1):
            sizes = np.bincount(group(columns[at] for at in chosen))
            found[chosen] = int((sizes == 1).sum())
            score[chosen] = found[chosen], len(sizes)
            progress((size - 1) * len(sets) + done, most * len(sets))
    return found, exhaustive
