"""Causal language models behind one interface: a small one of bytes, or a Hugging Face one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from fedsim.core.arrays import Floats, Ints
from fedsim.core.checked import expanded
from fedsim.core.errors import InputError, users_code
from fedsim.models import fitting

_BYTES = 256
_IGNORED = -100
_LOGITS_AT_ONCE = 2**25
_TOP_K = 40


@dataclass(frozen=True)
class Language:
    network: nn.Module
    step: Callable[[torch.Tensor, Any], tuple[torch.Tensor, Any]]
    """From tokens (rows, length) and the state before them to logits and the state after."""
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]
    boundary: int
    """The token before and after each text."""
    vocabulary: int
    context: int

    def _losses(self, texts: Sequence[list[int]]) -> torch.Tensor:
        """Of each token, and 0 after a text's end."""
        rows = [torch.tensor([self.boundary, *text][: self.context + 1]) for text in texts]
        tokens = pad_sequence(rows, batch_first=True, padding_value=_IGNORED)
        logits, _ = self.step(tokens[:, :-1].clamp(min=0), None)
        losses = nn.functional.cross_entropy(
            logits.flatten(0, 1), tokens[:, 1:].flatten(), reduction="none"
        )
        return losses.view(len(rows), -1)

    @torch.no_grad()
    def surprise(self, texts: Sequence[str]) -> tuple[Floats, Floats]:
        """Each text's negative log-likelihood, and its length in tokens."""
        encoded = [self.encode(text)[: self.context] or [self.boundary] for text in texts]
        size = max(1, _LOGITS_AT_ONCE // (max(map(len, encoded)) * max(self.vocabulary, 2_000)))
        parts = [self._losses(encoded[at : at + size]).sum(1) for at in range(0, len(texts), size)]
        return torch.cat(parts).double().numpy(), np.array(list(map(len, encoded)), float)

    @torch.no_grad()
    def write(self, prompt: str, count: int, length: int, *, greedy: bool = False) -> list[str]:
        """What follows the prompt, drawn from the 40 likeliest tokens at each step."""
        start = [self.boundary, *self.encode(prompt)][
            -max(self.context // 2, self.context - length) :
        ]
        tokens, state = torch.tensor([start] * count), None
        written: list[torch.Tensor] = []
        ended = torch.zeros(count, 1, dtype=torch.bool)
        while len(written) < min(length, self.context - len(start) + 1) and not ended.all():
            logits, state = self.step(tokens, state)
            best = logits[:, -1].topk(1 if greedy else min(_TOP_K, self.vocabulary))
            tokens = best.indices.gather(1, torch.multinomial(best.values.softmax(dim=1), 1))
            ended |= tokens == self.boundary
            written.append(tokens.masked_fill(ended, self.boundary))
        rows = torch.cat(written, dim=1).tolist()
        return [self.decode([token for token in row if token != self.boundary]) for row in rows]

    def fit(
        self,
        texts: Sequence[str],
        rng: np.random.Generator,
        progress: Callable[[int, int], None],
        *,
        epochs: int,
        lr: float,
    ) -> None:
        encoded = [[*self.encode(text), self.boundary] for text in texts]

        def loss(rows: Ints) -> torch.Tensor:
            own = [encoded[row] for row in rows]
            return self._losses(own).sum() / sum(map(len, own))

        fitting.fit_in_epochs(
            self.network, loss, len(texts), rng, batch=16, epochs=epochs, lr=lr, progress=progress
        )

    def cut(self, text: str, tokens: int) -> str:
        return self.decode(self.encode(text[: 20 * tokens])[: min(tokens, self.context - 1)])


class _Recurrent(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(_BYTES + 1, 32)
        self.memory = nn.LSTM(32, width, batch_first=True)
        self.output = nn.Linear(width, _BYTES + 1)

    def forward(self, tokens: torch.Tensor, state: Any) -> tuple[torch.Tensor, Any]:
        features, state = self.memory(self.embedding(tokens), state)
        return self.output(features), state


def of_bytes(width: int) -> Language:
    network = _Recurrent(width)

    def decode(tokens: list[int]) -> str:
        return bytes(tokens).decode(errors="ignore")

    return Language(
        network, network, lambda text: list(text.encode()), decode, _BYTES, _BYTES + 1, 4_096
    )


def from_folder(name: str) -> Language:
    """Nothing is downloaded, and neither pickled weights nor the folder's own code are run."""
    if not ((folder := expanded(name)) / "config.json").is_file():
        raise InputError(
            f"{name} is not a folder with a config.json. Download the model first, as with "
            "`hf download distilbert/distilgpt2 --local-dir distilgpt2`."
        )
    try:
        import transformers
    except ImportError:
        raise InputError(
            "A Hugging Face model needs an extra: pip install '.[language]'."
        ) from None
    safely = {"local_files_only": True, "trust_remote_code": False}
    transformers.utils.logging.disable_progress_bar()
    with users_code(f"Loading {name}", "Give a causal language model with safetensors weights."):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **safely)
        network = transformers.AutoModelForCausalLM.from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, **safely
        )
    boundary = (
        tokenizer.eos_token_id if tokenizer.eos_token_id is not None else tokenizer.bos_token_id
    )
    if boundary is None:
        raise InputError(f"The tokenizer in {name} has no token that ends a text. Set eos_token.")

    def step(tokens: torch.Tensor, state: Any) -> tuple[torch.Tensor, Any]:
        found = network(input_ids=tokens, cache=state, use_cache=not network.training)
        return found.logits, found.cache

    return Language(
        network.eval(),
        step,
        lambda text: tokenizer.encode(text, add_special_tokens=False, verbose=False),
        lambda tokens: tokenizer.decode(tokens, clean_up_tokenization_spaces=False),
        boundary,
        network.config.vocab_size,
        getattr(network.config, "max_position_embeddings", None) or 1_024,
    )
