"""Weights and their description in one safetensors file, which can hold no code."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from fedsim.core.checked import expanded
from fedsim.core.errors import InputError
from fedsim.models.state import dense_state, not_finite

ENDING = ".safetensors"
_KEY = "fedsim"

_Card = TypeVar("_Card", bound=BaseModel)


def write(path: Path, module: nn.Module, card: BaseModel) -> None:
    tensors = {
        name: each.detach().cpu().clone().contiguous() for name, each in dense_state(module).items()
    }
    write_tensors(path, tensors, card)


def write_tensors(path: Path, tensors: dict[str, torch.Tensor], card: BaseModel) -> None:
    path.write_bytes(save(tensors, {_KEY: card.model_dump_json()}))


def read(
    name: str, kind: type[_Card], writer: str, if_damaged: str = "Copy or make it again."
) -> tuple[_Card, dict[str, torch.Tensor]]:
    path, fix = expanded(name), f"Give a {ENDING} file that {writer} wrote."
    if not path.is_file():
        raise InputError(f"No file {name}. {fix}")
    try:
        with safe_open(path, "pt") as file:
            card = kind.model_validate_json((file.metadata() or {}).get(_KEY, "{}"))
            return card, {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        if isinstance(error, SafetensorError) and _starts_as_safetensors(path):
            raise InputError(
                f"Cannot read {path.name}: it is cut short or damaged. {if_damaged}"
            ) from None
        raise InputError(f"Cannot read {path.name}: {error}. {fix}") from None
    except ValidationError as error:
        if any(each["loc"] == ("format",) and each["type"] != "missing" for each in error.errors()):
            raise InputError(f"{path.name} is in a later format. Upgrade fedsim.") from None
        raise InputError(f"{path.name} is not that kind of file. {fix}") from None


def _starts_as_safetensors(path: Path) -> bool:
    """The format starts with the length of its header in 8 bytes, and the header is JSON."""
    with path.open("rb") as file:
        return b'{"'.startswith(file.read(10)[8:])


def restore(module: nn.Module, tensors: Mapping[str, torch.Tensor], name: str) -> nn.Module:
    """`module` may have been built on the meta device, where a false size costs no memory."""
    masks, dense = not_finite(module), dense_state(module)
    if not all(key in masks or each.isfinite().all() for key, each in tensors.items()):
        raise InputError(f"Some weights in {name} are not finite. Train it again.")
    try:
        # What the file cannot hold stays as the module was built.
        rest = {key: each for key, each in module.state_dict().items() if key not in dense}
        module.load_state_dict({**rest, **tensors}, assign=True)
    except RuntimeError as error:
        why = " ".join(str(error).split())[:300]
        raise InputError(
            f"The weights in {name} do not fit the network: {why} Check both."
        ) from None
    return module.float().eval()
