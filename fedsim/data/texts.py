"""Texts and records as rows of token numbers."""

import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import TypeAlias

import numpy as np
import pandas as pd

from fedsim.core.arrays import Ints
from fedsim.core.errors import InputError, users_code
from fedsim.data.table import Table, check_size

PADDING, UNKNOWN = 0, 1
RESERVED = 2
_MOST_WORDS, _MOST_TOKENS_IN_A_WORD = 50_000, 12

Tokenizer: TypeAlias = Callable[[list[str]], Sequence[Sequence[int]]]

# Chinese and Japanese have no spaces, so each of their characters is a token.
_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff\u0e31-\u0e4e"
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_WORD = re.compile(rf"[{_IDEOGRAPH}]|(?:(?![{_IDEOGRAPH}])[\w{_MARKS}])+|\S")


def words(text: str, limit: int) -> list[str]:
    """The first words and punctuation marks, in lower case.

    >>> words("Don\u2019t STOP, café!", 6)
    ['don', "'", 't', 'stop', ',', 'café']
    """
    folded = unicodedata.normalize("NFKC", text).casefold().translate(_STRAIGHT_QUOTES)
    return [found[0] for found in islice(_WORD.finditer(folded), limit)]


def read_texts(table: Table, columns: Sequence[str], limit: int) -> list[list[str]]:
    """Each row's tokens. Several columns, such as a title and a body, are read as one text."""
    cells = zip(*map(table.texts, columns), strict=True)
    texts = [words(" ".join(parts), limit) for parts in cells]
    if [] in texts:
        place = table.place(columns[0], texts.index([]))
        raise InputError(f"The text in {place} is empty. Fill it in or remove the row.")
    return texts


def gather_records(
    table: Table, key: str, columns: Sequence[str], fixed: Iterable[str], limit: int
) -> tuple[Table, list[list[str]]]:
    """One row per value of `key`, and its tokens: one for each row's values in `columns`.

    The columns in `fixed` describe a whole record, so they must not vary within it.
    """
    records = table.complete_categories(key).codes
    first = np.unique(records, return_index=True)[1]
    for column in fixed:
        codes = table.categories(column).codes
        if (differs := codes != codes[first][records]).any():
            raise InputError(
                f"The value in {table.place(column, int(differs.argmax()))} differs from an "
                f'earlier one with the same "{key}". Give each record one value there.'
            )
    items = pd.MultiIndex.from_arrays([table.complete_categories(name).codes for name in columns])
    tokens: list[list[str]] = [[] for _ in first]
    for record, item in zip(records.tolist(), items.factorize()[0].tolist(), strict=True):
        tokens[record].append(str(item))
    gathered = replace(table, frame=table.frame.iloc[first], gathered=np.bincount(records))
    return gathered, [row[:limit] for row in tokens]


def number_tokens(
    texts: list[list[str]], fit_rows: Ints, vocabulary: int
) -> tuple[Ints, list[str]]:
    """Shape (rows, longest text), and each number's token, the reserved ones included."""
    counts = Counter(token for row in np.sort(fit_rows) for token in texts[row])
    numbers = {token: at for at, (token, _) in enumerate(counts.most_common(vocabulary), RESERVED)}
    numbered = [[numbers.get(token, UNKNOWN) for token in tokens] for tokens in texts]
    return _padded(numbered), ["…", "[rare]", *numbers]


def spelt(known: Sequence[str], numbers: Sequence[int]) -> str:
    return " ".join(known[number] if 0 <= number < len(known) else "?" for number in numbers)


def own_tokens(table: Table, columns: Sequence[str], tokenizer: Tokenizer, limit: int) -> Ints:
    """Shape (rows, longest text), from a user's tokenizer."""
    texts = [" ".join(parts) for parts in zip(*map(table.texts, columns), strict=True)]
    fix = "It should take a list of texts, and give a list of token numbers for each."
    with users_code("The tokenizer", fix):
        numbered = [list(map(operator.index, row[:limit])) for row in tokenizer(texts)]
        if len(numbered) != len(texts) or min(map(min, numbered)) < 0:
            raise InputError(f"The tokenizer gave too few lists, or a negative number. {fix}")
    return _padded(numbered)


class OwnWords:
    """Reads a user's tokens back, by how the tokenizer numbers each word of the table alone."""

    def __init__(self, table: Table, columns: Sequence[str], tokenizer: Tokenizer) -> None:
        cells = chain.from_iterable(map(table.texts, columns))
        counts = Counter(found for cell in cells for found in _WORD.findall(cell))
        common = [word for word, _ in counts.most_common(_MOST_WORDS)]
        spellings = [*(f" {word}" for word in common), *common]
        with users_code("The tokenizer"):
            numbered = [tuple(map(int, row)) for row in tokenizer(spellings)]
        # Tokens that all of them hold mark the start or the end of a text.
        self._marks = set.intersection(*map(set, numbered)) if len(common) > 1 else set()
        self._words: dict[tuple[int, ...], str] = {}
        for numbers, spelling in zip(numbered, spellings, strict=True):
            self._words.setdefault(tuple(n for n in numbers if n not in self._marks), spelling)

    def __call__(self, numbers: Sequence[int]) -> str:
        left, text = tuple(number for number in numbers if number not in self._marks), ""
        while left:
            lengths = range(min(len(left), _MOST_TOKENS_IN_A_WORD), 0, -1)
            length = next((length for length in lengths if left[:length] in self._words), 1)
            text += self._words.get(left[:length], f" [{left[0]}]" if left[0] else " …")
            left = left[length:]
        return text.strip()


def _padded(numbered: list[list[int]]) -> Ints:
    longest = max(map(len, numbered))
    check_size("The table of tokens", len(numbered), longest)
    rows = np.full((len(numbered), longest), PADDING, np.int64)
    for row, tokens in zip(rows, numbered, strict=True):
        row[: len(tokens)] = tokens
    return rows
