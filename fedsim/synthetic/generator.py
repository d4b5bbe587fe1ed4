"""A mixture of generative networks: how it is stored and sampled."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import nn

from fedsim.core.arrays import Floats
from fedsim.models import files
from fedsim.synthetic.domain import Domain
from fedsim.synthetic.networks import NETWORKS, OutputDistribution, Rbm, Vae

MAX_CLUSTERS = 200
_CHUNK = 10_000


class GeneratorCard(BaseModel):
    """The metadata stored with the weights. It is covered by the ε, so it holds no seed."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format: Literal[1]
    holds: Literal["generator"]
    network: Literal["vae", "rbm"]
    hidden: int = Field(ge=1, le=4_096)
    latent: int = Field(ge=1, le=1_024)
    domain: Domain
    sizes: list[Annotated[float, Field(gt=0)]] = Field(min_length=1, max_length=MAX_CLUSTERS)
    """The noisy number of rows in each cluster."""
    epsilon: float
    delta: float
    free: list[str]
    """What was taken from the data outside the ε."""


@dataclass(frozen=True)
class Generator:
    card: GeneratorCard
    networks: list[Vae | Rbm]

    @classmethod
    def untrained(cls, card: GeneratorCard) -> Self:
        layout = OutputDistribution(card.domain.pixel_count, card.domain.groups)
        network = NETWORKS[card.network]
        return cls(card, [network(layout, card.hidden, card.latent) for _ in card.sizes])

    @classmethod
    def load(cls, name: str) -> Self:
        card, tensors = files.read(name, GeneratorCard, "fedsim synth fit")
        with torch.device("meta"):
            generator = cls.untrained(card)
        files.restore(nn.ModuleList(generator.networks), tensors, name)
        return generator

    def save(self, path: Path) -> None:
        files.write(path, nn.ModuleList(self.networks), self.card)

    @property
    def shares(self) -> Floats:
        return np.asarray(np.divide(self.card.sizes, sum(self.card.sizes)))

    @torch.no_grad()
    def sample(self, count: int, rng: np.random.Generator) -> pd.DataFrame:
        parts = []
        for start in range(0, count, _CHUNK):
            counts = rng.multinomial(min(_CHUNK, count - start), self.shares)
            drawn = [net.sample(int(n)) for net, n in zip(self.networks, counts, strict=True) if n]
            parts.append(self.card.domain.decode(rng.permutation(torch.cat(drawn).numpy()), rng))
        return pd.concat(parts, ignore_index=True)

    @torch.no_grad()
    def log_likelihood(self, vectors: Floats) -> Floats:
        """Each row's log-likelihood, approximated by the networks' negative losses."""
        logs = torch.stack([-each(torch.from_numpy(vectors)) for each in self.networks], dim=1)
        return (logs + torch.from_numpy(self.shares).log()).logsumexp(dim=1).numpy()
