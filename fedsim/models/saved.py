"""The final model of a run, as a safetensors file that also says how to read a table."""

from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import nn

from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError, users_code
from fedsim.data.encoding import Input, replay
from fedsim.data.table import Table
from fedsim.models import files, fitting, own
from fedsim.models.built_in import built_in
from fedsim.models.predictors import as_probabilities

_Size = Annotated[int, Field(ge=1, le=10**7)]
OWN = "own"


class Card(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format: Literal[1]
    holds: Literal["classifier"]
    network: Literal["mlp", "cnn", "text", "bag", "own"]
    """A user's own is not named, since a file must not choose code to import."""
    hidden: tuple[_Size, ...] = Field(max_length=16)
    size: _Size | tuple[_Size, _Size, _Size]
    classes: list[str] = Field(min_length=2)
    inputs: list[Input]
    """Empty for pictures and tokens."""


class SavedModel:
    """Has the parts of a scikit-learn estimator that an oracle needs."""

    def __init__(self, card: Card, module: nn.Module) -> None:
        self.card, self.module, self.classes_ = card, module, card.classes
        self.categorical = {each.column for each in card.inputs if each.kind == "category"}
        if card.inputs:
            self.feature_names_in_ = list(dict.fromkeys(each.column for each in card.inputs))

    def encode(self, rows: Any) -> Floats:
        """A DataFrame is read as the run read its table. An array is the network's own input."""
        if isinstance(rows, pd.DataFrame) and self.card.inputs:
            return replay(self.card.inputs, Table.of_frame(rows))
        return np.asarray(rows)

    def predict_proba(self, rows: Any) -> Floats:
        return as_probabilities(fitting.outputs_of(self.module)(self.encode(rows)), "The model")

    def predict(self, rows: Any) -> list[str]:
        return [self.classes_[at] for at in self.predict_proba(rows).argmax(axis=1)]


def load(name: str, builder: Any = None) -> SavedModel:
    card, tensors = files.read(name, Card, "fedsim run --save-model")
    if card.network != OWN:
        with torch.device("meta"), users_code(f"Building the network of {name}", "It is damaged."):
            module = built_in(card.network, card.hidden, card.size, len(card.classes))
    elif builder is None or isinstance(builder, str):
        raise InputError(
            f"{name} holds the weights of your own network. Name what builds it, as in the run, "
            "with --learner module:callable."
        )
    else:
        module = own.instantiate("given as --learner", builder, card.size, len(card.classes))
    return SavedModel(card, files.restore(module, tensors, name))
