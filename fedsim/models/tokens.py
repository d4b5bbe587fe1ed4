"""Models that read rows of token numbers, padded at the end with 0."""

import torch
from torch import nn

_DIMENSIONS = 64
_FILTERS = 64
_WINDOWS = (3, 4, 5)
_DENSE = 128


class TextCnn(nn.Module):
    """An embedding and convolutions (Kim 2014), pooled over the text by maximum and by mean."""

    def __init__(self, tokens: int, classes: int) -> None:
        super().__init__()
        self.embedding = _embedding(tokens, deviation=0.25)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(_DIMENSIONS, _FILTERS, window, padding=window // 2) for window in _WINDOWS
        )
        self.output = nn.Linear(2 * _FILTERS * len(_WINDOWS), classes)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        vectors, filled = self.embedding(tokens).transpose(1, 2), (tokens > 0)[:, None]
        maps = [convolve(vectors)[..., : tokens.shape[1]] for convolve in self.convolutions]
        active = torch.cat(maps, dim=1).relu() * filled
        pooled = torch.cat([active.max(dim=2).values, active.sum(dim=2) / filled.sum(dim=2)], dim=1)
        logits: torch.Tensor = self.output(pooled)
        return logits


class Bag(nn.Module):
    """The sum of a record's embeddings, whatever their order, and a dense layer."""

    def __init__(self, tokens: int, classes: int) -> None:
        super().__init__()
        self.embedding = _embedding(tokens, deviation=0.25)
        self.dense = nn.Linear(_DIMENSIONS, _DENSE)
        self.output = nn.Linear(_DENSE, classes)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        summed = self.embedding(tokens).sum(dim=1) / (tokens > 0).sum(dim=1, keepdim=True).sqrt()
        logits: torch.Tensor = self.output(self.dense(summed).relu())
        return logits


def _embedding(tokens: int, *, deviation: float) -> nn.Embedding:
    embedding = nn.Embedding(tokens, _DIMENSIONS, padding_idx=0)
    embedding.weight.data *= deviation
    return embedding
