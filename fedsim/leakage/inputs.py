"""What the model reads: a table's columns, images, texts or records."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import cast

from fedsim.core.arrays import Floats, Ints
from fedsim.core.checked import expanded
from fedsim.core.errors import InputError, listing
from fedsim.data import images, texts
from fedsim.data.encoding import Input, encode
from fedsim.data.folders import Folder, joined
from fedsim.data.table import Table
from fedsim.leakage.settings import GanSettings, RunSettings, TrainingSettings


@dataclass(frozen=True)
class Inputs:
    features: Floats
    """One per row: a vector, a picture (channels, height, width), or token numbers."""
    size: int | tuple[int, ...]
    """What a model is built for: the vector's width, the picture's shape, or how many tokens."""
    notes: list[str] = field(default_factory=list)
    recipe: list[Input] = field(default_factory=list)
    """For a vector, how it comes from the columns."""
    squashed: dict[str, Floats] = field(default_factory=dict)
    """The numbers of each column that its extreme values leave all but constant."""
    words: Callable[[Sequence[int]], str] | None = None
    """For text, from token numbers back to words."""


def read_tokens(
    table: Table, settings: TrainingSettings, per_record: Collection[str]
) -> tuple[Table, list[list[str]]]:
    """The table with one row per example, and each one's tokens, if there is any text."""
    columns = [table.find(name) for name in settings.text]
    if settings.record:
        if isinstance(table, Folder):  # Two clients may each have a record with one key.
            files, tokens = zip(
                *(_records(file, settings, per_record) for file in table.files), strict=True
            )
            return joined(files, table.name), list(chain.from_iterable(tokens))
        return _records(table, settings, per_record)
    return table, texts.read_texts(table, columns, settings.max_tokens) if columns else []


def _records(
    table: Table, settings: TrainingSettings, per_record: Collection[str]
) -> tuple[Table, list[list[str]]]:
    key, columns = table.find(str(settings.record)), [table.find(name) for name in settings.text]
    kept = [table.find(name) for name in per_record]
    return texts.gather_records(table, key, columns, kept, settings.max_tokens)


def read_inputs(
    table: Table,
    settings: TrainingSettings,
    tokens: list[list[str]],
    withheld: Collection[str],
    fit_rows: Ints,
    tokenizer: texts.Tokenizer | None,
) -> Inputs:
    if tokens:
        if seen := set(map(table.find, settings.text)) & set(withheld):
            raise InputError(
                f"--text names {listing(seen)}, which the model must not see. Name another column."
            )
        if tokenizer:
            columns = [table.find(name) for name in settings.text]
            numbers = texts.own_tokens(table, columns, tokenizer, settings.max_tokens)
            words = texts.OwnWords(table, columns, tokenizer) if _rebuilds(settings) else None
            return Inputs(cast(Floats, numbers), int(numbers.max()) + 1, words=words)
        smaller = settings.defences().vocabulary
        vocabulary = min(settings.vocabulary, smaller.size if smaller else settings.vocabulary)
        numbers, known = texts.number_tokens(tokens, fit_rows, vocabulary)
        return Inputs(cast(Floats, numbers), len(known), words=partial(texts.spelt, known))
    columns = [column for column in table.columns if column not in withheld]
    if (pictures := _pictures(table, settings, columns)) is not None:
        return Inputs(pictures, pictures.shape[1:])
    categorical = set(map(table.find, settings.categorical))
    encoded = encode(table, columns, fit_rows=fit_rows, categorical=categorical)
    notes = [f"Left out as {why}: {listing(names)}." for why, names in encoded.unused.items()]
    width = encoded.features.shape[1]
    return Inputs(encoded.features, width, notes, encoded.inputs, encoded.squashed)


def _rebuilds(settings: TrainingSettings) -> bool:
    return isinstance(settings, RunSettings) and settings.attack == "reconstruction"


def _pictures(table: Table, settings: TrainingSettings, columns: list[str]) -> Floats | None:
    if settings.images:
        return images.read_images(table, expanded(settings.images), settings.image_size)
    if settings.model != "cnn" and not isinstance(settings, GanSettings):
        return None
    if (pictures := images.pixel_columns(table, columns)) is None:
        raise InputError(
            f"This needs pictures, and {table.name} has no square of columns named pixel0, "
            "pixel1 and so on. Give --images."
        )
    return pictures
