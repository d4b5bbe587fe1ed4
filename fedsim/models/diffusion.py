"""A small denoising diffusion model of flat pictures from −1 to 1."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.models import fitting

_BATCH, _SAMPLING_STEPS, _TIME_FEATURES = 128, 30, 8


class Diffusion(nn.Module):
    """At time t a picture is cos(t) of itself and sin(t) of noise. The network predicts itself."""

    def __init__(self, pixels: int, width: int) -> None:
        super().__init__()
        self.pixels = pixels
        self.entry = nn.Linear(pixels + _TIME_FEATURES, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.SiLU(), nn.Linear(width, width)) for _ in range(2)
        )
        self.exit = nn.Sequential(nn.SiLU(), nn.Linear(width, pixels))

    def forward(self, noisy: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        clock = torch.cos(time * torch.arange(1, _TIME_FEATURES + 1))
        features = self.entry(torch.cat([noisy, clock], dim=1))
        for block in self.blocks:
            features = features + block(features)
        clean: torch.Tensor = self.exit(features)
        return clean

    def fit(
        self,
        pictures: Floats,
        rng: np.random.Generator,
        progress: Callable[[int, int], None],
        *,
        epochs: int,
        lr: float,
    ) -> None:
        data = torch.tensor(pictures, dtype=torch.float32)

        def loss(rows: Ints) -> torch.Tensor:
            clean = data[rows]
            time = torch.rand(len(clean), 1) * math.pi / 2
            noisy = time.cos() * clean + time.sin() * torch.randn_like(clean)
            return nn.functional.mse_loss(self(noisy, time), clean)

        schedule = {"lr": lr, "decaying": True, "progress": progress}
        fitting.fit_in_epochs(self, loss, len(data), rng, batch=_BATCH, epochs=epochs, **schedule)

    @torch.no_grad()
    def sample(self, count: int) -> Floats:
        """By DDIM's deterministic steps (Song, Meng and Ermon 2021)."""
        noisy = torch.randn(count, self.pixels)
        for now, after in pairwise(np.linspace(math.pi / 2, 0, _SAMPLING_STEPS + 1).tolist()):
            clean = self(noisy, torch.full((count, 1), now)).clamp(-1, 1)
            noise = (noisy - math.cos(now) * clean) / math.sin(now)
            noisy = math.cos(after) * clean + math.sin(after) * noise
        return noisy.double().numpy()
