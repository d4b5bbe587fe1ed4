"""The two generative networks. Each gives the sum of its rows' clipped gradients."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import nn

from fedsim.defences.dp_sgd import clipped_dense_gradients

_GIBBS_STEPS, _CONTRAST_STEPS = 100, 3


class OutputDistribution(nn.Module):
    """Reads logits as independent pixels followed by groups that each have one flag set."""

    def __init__(self, pixels: int, groups: Sequence[int]) -> None:
        super().__init__()
        self.sizes, self.width = [pixels, *groups], pixels + sum(groups)

    def _split(self, logits: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return torch.split(logits, self.sizes, dim=1)

    def chances(self, logits: torch.Tensor) -> torch.Tensor:
        pixels, *groups = self._split(logits)
        return torch.cat([pixels.sigmoid(), *(group.softmax(dim=1) for group in groups)], dim=1)

    def draw(self, logits: torch.Tensor) -> torch.Tensor:
        """Samples each group by the Gumbel-max trick. Pixels, being grey, keep their means."""
        pixels, *groups = self._split(logits)
        parts = [pixels.sigmoid()]
        for group in groups:
            pick = (group - torch.empty_like(group).exponential_().log()).argmax(1, keepdim=True)
            parts.append(torch.zeros_like(group).scatter_(1, pick, 1))
        return torch.cat(parts, dim=1)

    def log_likelihood(self, logits: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        pixels, *groups = self._split(logits)
        logs = torch.cat([pixels, *(group.log_softmax(dim=1) for group in groups)], dim=1)
        total: torch.Tensor = (rows * logs).sum(dim=1) - nn.functional.softplus(pixels).sum(dim=1)
        return total

    def logits_of(self, means: torch.Tensor) -> torch.Tensor:
        pixels = self.sizes[0]
        return torch.cat([means[:pixels].logit(), means[pixels:].log()])


class Vae(nn.Module):
    """A variational autoencoder (Kingma and Welling 2014)."""

    centre: torch.Tensor

    def __init__(self, layout: OutputDistribution, hidden: int, latent: int) -> None:
        super().__init__()
        self.layout, self.latent = layout, latent
        self.register_buffer("centre", torch.zeros(layout.width))
        self.encoder = nn.Sequential(
            nn.Linear(layout.width, hidden), nn.Tanh(), nn.Linear(hidden, 2 * latent)
        )
        self.decoder = nn.Sequential(nn.Linear(latent, hidden), nn.Tanh())
        self.output = nn.Linear(hidden, layout.width)

    @torch.no_grad()
    def start_at(self, means: torch.Tensor) -> None:
        self.centre.copy_(means)
        self.output.bias.copy_(self.layout.logits_of(means))
        self.output.weight.mul_(0.3)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """Each row's negative evidence lower bound."""
        mean, log_variance = self.encoder(rows - self.centre).chunk(2, dim=1)
        noise = torch.randn_like(mean) * (log_variance / 2).exp()
        code = mean + noise if self.training else mean
        divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum(dim=1) / 2
        logits = self.output(self.decoder(code))
        loss: torch.Tensor = divergence - self.layout.log_likelihood(logits, rows)
        return loss

    def clipped_gradients(self, rows: torch.Tensor, clip: float) -> list[torch.Tensor]:
        return clipped_dense_gradients(self, rows, clip)

    def sample(self, count: int) -> torch.Tensor:
        return self.layout.chances(self.output(self.decoder(torch.randn(count, self.latent))))


class Rbm(nn.Module):
    """A restricted Boltzmann machine, trained by contrastive divergence (Hinton 2002).

    Both layers are centred (Montavon and Müller 2012), which keeps a row's gradient short.
    """

    centre: torch.Tensor

    def __init__(self, layout: OutputDistribution, hidden: int, latent: int) -> None:
        super().__init__()
        self.layout = layout
        self.register_buffer("centre", torch.zeros(layout.width))
        self.weight = nn.Parameter(0.05 * torch.randn(layout.width, hidden))
        self.visible_bias = nn.Parameter(torch.zeros(layout.width))
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))

    @torch.no_grad()
    def start_at(self, means: torch.Tensor) -> None:
        self.centre.copy_(means)
        self.visible_bias.copy_(self.layout.logits_of(means))

    def _hidden(self, rows: torch.Tensor) -> torch.Tensor:
        return ((rows - self.centre) @ self.weight + self.hidden_bias).sigmoid()

    def _visible(self, hidden: torch.Tensor) -> torch.Tensor:
        return (hidden - 0.5) @ self.weight.T + self.visible_bias

    def _gibbs_steps(self, rows: torch.Tensor, steps: int) -> torch.Tensor:
        for _ in range(steps):
            rows = self.layout.draw(self._visible(self._hidden(rows).bernoulli()))
        return rows

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """Each row's reconstruction error. Free energies would not compare between clusters."""
        return -self.layout.log_likelihood(self._visible(self._hidden(rows)), rows)

    @torch.no_grad()
    def clipped_gradients(self, rows: torch.Tensor, clip: float) -> list[torch.Tensor]:
        """Each chain starts at its own row and ends with the step, so no row touches another's."""
        return self.contrast(rows, self._gibbs_steps(rows, _CONTRAST_STEPS), clip)

    def contrast(
        self, rows: torch.Tensor, samples: torch.Tensor, clip: float
    ) -> list[torch.Tensor]:
        """The summed, clipped gradients that move the machine from its `samples` to the `rows`."""
        # With a 1 appended to each layer, a row's whole gradient is b·βᵀ − a·αᵀ.
        pad = partial(nn.functional.pad, pad=(0, 1), value=1)
        a, b = pad(rows - self.centre), pad(samples - self.centre)
        alpha, beta = pad(self._hidden(rows) - 0.5), pad(self._hidden(samples) - 0.5)

        def product(*four: torch.Tensor) -> torch.Tensor:
            p, q, r, s = (each.double() for each in four)
            return (p * q).sum(dim=1) * (r * s).sum(dim=1)

        squared = (
            product(a, a, alpha, alpha) + product(b, b, beta, beta) - 2 * product(a, b, alpha, beta)
        )
        scales = (clip / squared.clamp(min=clip**2).sqrt()).to(rows.dtype)[:, None]
        whole = (scales * b).T @ beta - (scales * a).T @ alpha
        return [whole[:-1, :-1], whole[:-1, -1], whole[-1, :-1]]

    def sample(self, count: int) -> torch.Tensor:
        rows = self._gibbs_steps(
            self.layout.draw(self.visible_bias.expand(count, -1)), _GIBBS_STEPS
        )
        return self.layout.chances(self._visible(self._hidden(rows).bernoulli()))


NETWORKS: dict[str, type[Vae] | type[Rbm]] = {"vae": Vae, "rbm": Rbm}
