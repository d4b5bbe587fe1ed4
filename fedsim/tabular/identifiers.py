"""Columns that look like HIPAA's identifiers, and sets of columns that single people out."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fedsim.core.arrays import Ints
from fedsim.tabular.attributes import Attribute
from fedsim.tabular.classes import group

_SAMPLE = 2_000
_HIPAA_MAX_AGE = 89
_EXHAUSTIVE_CELLS, _BEAM_WIDTH = 500_000_000, 8


@dataclass(frozen=True)
class Identifier:
    kind: str
    names: str = ""
    """Matches words of the column's name."""
    values: str = ""
    """Matches within a cell."""
    direct: bool = True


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
    Identifier("other unique number", r"id|uuid|guid|identifier", r"^[\da-f]{8}-[\da-f-]{27}$"),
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
        if re.search(rf"\b({each.names})\b", words) and not is_binary:
            return IdentifierFlag(each.kind, "its name", each.direct)
    if attribute.kind == "date":
        return IdentifierFlag("date", "its values", direct=False)
    numbers = attribute.numbers
    if "age" in words.split() and numbers is not None and numbers[-1] > _HIPAA_MAX_AGE:
        return IdentifierFlag(f"age over {_HIPAA_MAX_AGE}", "its values", direct=False)
    spaces = any(" " in cell for cell in cells)
    if len(attribute) == len(attribute.codes) >= 20 and not spaces and _is_serial(attribute):
        return IdentifierFlag("other unique number", "no value repeats", direct=True)
    return None


def _is_serial(attribute: Attribute) -> bool:
    """Text, or whole numbers that are in order or nearly fill their range. Amounts do neither."""
    if (numbers := attribute.numbers) is None:
        return True
    in_order = len(set(np.sign(np.diff(attribute.codes)).tolist())) == 1
    return bool((numbers % 1 == 0).all() and (in_order or np.ptp(numbers) < 3 * len(numbers)))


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
