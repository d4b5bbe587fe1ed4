import torch
from torch import nn

import fedsim
from tests.support import QUICK, people


class Late(nn.Module):
    """Its buffer changes only from its tenth step on."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.layer, self.steps = nn.Linear(inputs, classes), 0
        self.register_buffer("seen", torch.zeros(inputs))

    def forward(self, rows):
        self.steps += self.training
        if self.training and self.steps >= 10:
            self.seen.copy_(rows[0])
        return self.layer(rows)


def test_a_run_starts_again_when_a_tensor_that_seemed_constant_changes(tmp_path, shortcuts):
    job = QUICK | {"model": Late, "method": "likelihood", "aggregation": "plain", "rounds": 24}
    result = fedsim.run(people(), **job, checkpoint=tmp_path / "run.safetensors")
    assert (result.settings["whole_state"], result.cost.parameters) == (True, 3 * 10 + 2)
