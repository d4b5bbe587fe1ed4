"""Models of many kinds. Each is built from the width of a row and the number of classes."""

import torch
from torch import nn
from torch.nn.utils import parametrizations

WIDTH, PIECES = 32, 8


def _then_dense(first, classes):
    return nn.Sequential(first, nn.ReLU(), nn.Linear(WIDTH, classes))


def _pieces(rows):
    """Each row as a sequence of equal pieces."""
    return nn.functional.pad(rows, (0, -rows.shape[1] % PIECES)).unflatten(1, (PIECES, -1))


def _piece_width(inputs):
    return -(-inputs // PIECES)


def mlp(inputs, classes):
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.ReLU(), _then_dense(nn.Linear(64, WIDTH), classes)
    )


def linear(inputs, classes):
    return nn.Linear(inputs, classes)


def batch_norm(inputs, classes):
    return _then_dense(nn.Sequential(nn.Linear(inputs, WIDTH), nn.BatchNorm1d(WIDTH)), classes)


def layer_norm_and_dropout(inputs, classes):
    first = nn.Sequential(nn.Linear(inputs, WIDTH), nn.LayerNorm(WIDTH), nn.Dropout(0.2))
    return _then_dense(first, classes)


def norms_only(inputs, classes):
    frozen = _then_dense(nn.Linear(inputs, WIDTH), classes).requires_grad_(False)
    return nn.Sequential(nn.LayerNorm(inputs), frozen)


def head_only(inputs, classes):
    return _then_dense(nn.Linear(inputs, WIDTH).requires_grad_(False), classes)


def weight_norm(inputs, classes):
    first = parametrizations.weight_norm(nn.Linear(inputs, 64))
    return nn.Sequential(first, nn.ReLU(), _then_dense(nn.Linear(64, WIDTH), classes))


def spectral_norm(inputs, classes):
    return _then_dense(parametrizations.spectral_norm(nn.Linear(inputs, WIDTH)), classes)


def tied(inputs, classes):
    twice = nn.Linear(WIDTH, WIDTH)
    return nn.Sequential(
        nn.Linear(inputs, WIDTH), nn.Tanh(), twice, nn.Tanh(), _then_dense(twice, classes)
    )


class Lora(nn.Module):
    """Rank 4, as bare parameters, between a frozen base and a frozen head."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.base = nn.Linear(inputs, 128).requires_grad_(False)
        self.head = nn.Linear(128, classes).requires_grad_(False)
        self.down = nn.Parameter(torch.randn(4, inputs) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(128, 4))

    def forward(self, rows):
        return self.head((self.base(rows) + rows @ self.down.T @ self.up.T).relu())


class Bare(nn.Module):
    def __init__(self, inputs, classes):
        super().__init__()
        self.first = nn.Parameter(torch.randn(inputs, WIDTH) / inputs**0.5)
        self.second = nn.Parameter(torch.randn(WIDTH, classes) / WIDTH**0.5)

    def forward(self, rows):
        return (rows @ self.first).tanh() @ self.second


class Experts(nn.Module):
    def __init__(self, inputs, classes):
        super().__init__()
        self.gate = nn.Linear(inputs, 3)
        self.experts = nn.Parameter(torch.randn(3, inputs, classes) / inputs**0.5)

    def forward(self, rows):
        return torch.einsum("re,ri,eic->rc", self.gate(rows).softmax(dim=1), rows, self.experts)


class Prototypes(nn.Module):
    """It gives a dict, and its logits are distances."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.centres = nn.Parameter(0.1 * torch.randn(classes, inputs))

    def forward(self, rows):
        return {"logits": -10 * (rows[:, None] - self.centres).square().mean(dim=2)}


class Autocast(nn.Module):
    def __init__(self, inputs, classes):
        super().__init__()
        self.layers = mlp(inputs, classes)

    def forward(self, rows):
        with torch.autocast("cpu", torch.bfloat16):
            return self.layers(rows)


class Convolutions(nn.Module):
    """It has no dense layer."""

    def __init__(self, inputs, classes, norm=lambda channels: nn.GroupNorm(4, channels)):
        super().__init__()
        self.layers = nn.Sequential(
            *[nn.Conv1d(1, 16, 9, stride=4), norm(16), nn.ReLU()],
            *[nn.Conv1d(16, 32, 9, stride=4), norm(32), nn.ReLU()],
            nn.Conv1d(32, classes, 3),
        )

    def forward(self, rows):
        return self.layers(rows[:, None]).mean(dim=2)


def convolutions_and_batch_norm(inputs, classes):
    return Convolutions(inputs, classes, nn.BatchNorm1d)


def pooled_convolutions(shape, classes):
    """For pictures."""
    return nn.Sequential(
        *[nn.Conv2d(shape[0], 16, 3, stride=2, padding=1), nn.GroupNorm(4, 16), nn.ReLU()],
        *[nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.GroupNorm(4, 32), nn.ReLU()],
        *[nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, classes)],
    )


class Picture(nn.Module):
    """It reads a row as a picture."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.layers = pooled_convolutions((1,), classes)

    def forward(self, rows):
        return self.layers(_pieces(rows)[:, None])


class Recurrent(nn.Module):
    def __init__(self, inputs, classes, kind=nn.LSTM, whole_row=False):
        super().__init__()
        self.whole_row = whole_row
        self.memory = kind(inputs if whole_row else _piece_width(inputs), WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, classes)

    def forward(self, rows):
        steps = rows[:, None] if self.whole_row else _pieces(rows)
        return self.head(self.memory(steps)[0][:, -1])


def one_step_lstm(inputs, classes):
    return Recurrent(inputs, classes, whole_row=True)


def gru(inputs, classes):
    return Recurrent(inputs, classes, nn.GRU)


class Transformer(nn.Module):
    """It gives a tuple."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.embed, self.head = nn.Linear(_piece_width(inputs), WIDTH), nn.Linear(WIDTH, classes)
        self.places = nn.Parameter(0.1 * torch.randn(PIECES, WIDTH))
        self.block = nn.TransformerEncoderLayer(WIDTH, 4, 64, batch_first=True)

    def forward(self, rows):
        features = self.block(self.embed(_pieces(rows)) + self.places).mean(dim=1)
        return self.head(features), features


class Attention(nn.Module):
    def __init__(self, inputs, classes):
        super().__init__()
        width = _piece_width(inputs)
        self.attention = nn.MultiheadAttention(width, 1, batch_first=True)
        self.head = nn.Linear(width, classes).requires_grad_(False)

    def forward(self, rows):
        pieces = _pieces(rows)
        return self.head(self.attention(pieces, pieces, pieces)[0].mean(dim=1))


class Embedded(nn.Module):
    """Each column's sign is a token."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.embedding = nn.Embedding(2 * inputs, 16)
        self.head = _then_dense(nn.Linear(16, WIDTH), classes)
        self.register_buffer("offsets", 2 * torch.arange(inputs))

    def forward(self, rows):
        return self.head(self.embedding(self.offsets + (rows > 0)).sum(dim=1) / 20)


ZOO = [
    *[mlp, linear, batch_norm, layer_norm_and_dropout, norms_only, head_only, weight_norm],
    *[spectral_norm, tied, Lora, Bare, Experts, Prototypes, Autocast, Convolutions],
    *[convolutions_and_batch_norm, Picture, Recurrent, gru, Transformer, Attention, Embedded],
]
