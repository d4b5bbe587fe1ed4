"""The GAN attack of Hitaj, Ateniese and Pérez-Cruz (CCS 2017).

The shared model is the discriminator. The adversary trains a generator until the model takes its
samples for the victim's class, and uploads them under a class of its own making. To tell them
apart again, the victim's training has to put more of what the class looks like into the model.
"""

from collections.abc import Sequence

import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from fedsim.core.arrays import Floats, State
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.steering import mixed
from fedsim.models.devices import as_array
from fedsim.models.generator import LATENT, generator
from fedsim.models.task import Task

_LR = 0.002
_BATCH = 16
_FAKE_WEIGHT = 0.2
# GAN training oscillates, so a moving average of the generator's weights draws better samples.
_AVERAGING = 0.98


class GanAttack:
    """The model's last output is the made-up class."""

    STATE_VERSION = 1

    def __init__(
        self, shape: tuple[int, ...], target: int, rules: Rules, device: torch.device
    ) -> None:
        self._target, self._rules, self._device = target, rules, device
        self._generator = generator(shape).to(device)
        self._optimiser = torch.optim.Adam(self._generator.parameters(), _LR, betas=(0.5, 0.999))
        averaging = get_ema_multi_avg_fn(_AVERAGING)  # type: ignore[no-untyped-call]
        self._averaged = AveragedModel(self._generator, multi_avg_fn=averaging)

    def state_dict(self) -> State:
        return {
            "generator": self._generator,
            "optimiser": self._optimiser,
            "averaged": self._averaged,
        }

    def load_state_dict(self, state: State) -> None:
        self._generator = state["generator"]
        self._optimiser = state["optimiser"]
        self._averaged = state["averaged"]

    def __call__(self, task: Task, honest: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        logits = task.logits(self._generator(self._noise(_BATCH))).log_softmax(dim=1)
        self._optimiser.zero_grad()
        fooling = -logits[:, self._target].mean()
        torch.autograd.backward(
            fooling, inputs=list(self._generator.parameters()), retain_graph=True
        )
        gradients = mixed(task, honest, -logits[:, -1].mean(), _FAKE_WEIGHT, self._rules)
        self._optimiser.step()
        self._averaged.update_parameters(self._generator)
        return gradients

    def samples(self, count: int) -> Floats:
        with torch.no_grad():
            return as_array(self._averaged(self._noise(count)))

    def _noise(self, count: int) -> torch.Tensor:
        return torch.randn(count, LATENT).to(self._device)
