import numpy as np
import pytest
import torch
from torch import nn

from fedsim.models.flat import FlatModel, needless
from fedsim.models.task import Task
from tests.support import small_mlp


@pytest.mark.parametrize("error", [0, -1e-5])
def test_a_scalar_integer_buffer_keeps_its_shape_type_and_value(error):
    sender, receiver = FlatModel(Task(nn.BatchNorm1d(2))), FlatModel(Task(nn.BatchNorm1d(2)))
    sender.module.num_batches_tracked.fill_(7)
    receiver.load(sender.read() + error)
    counter = receiver.module.num_batches_tracked
    assert (counter.shape, counter.dtype, counter.item()) == ((), torch.int64, 7)


def test_loading_changes_only_the_private_copy():
    module = small_mlp(3, [4], 2)
    model = FlatModel(Task(module))
    model.load(np.arange(model.size, dtype=np.float32))
    assert model.module[0].bias.tolist() == [12, 13, 14, 15]
    assert module[0].bias.abs().max() < 1


def test_a_loss_over_no_examples_is_refused():
    with pytest.raises(ValueError, match="no examples"):
        Task(small_mlp(3, [], 2)).evaluate(np.zeros((0, 3), "f4"), np.zeros(0, int))


def test_building_a_model_leaves_the_callers_random_state_alone():
    before = torch.get_rng_state()
    small_mlp(3, [4], 2)
    assert torch.equal(before, torch.get_rng_state())


def frozen_and_tied():
    tied = nn.Linear(4, 4)
    return nn.Sequential(nn.Linear(3, 4).requires_grad_(False), tied, nn.BatchNorm1d(4), tied)


class WithAverage(nn.Module):
    """Its forward pass moves a frozen copy of its layer."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2)
        self.average = nn.Parameter(self.layer.weight.detach().clone(), requires_grad=False)

    def forward(self, rows):
        self.average.data.lerp_(self.layer.weight.data, 0.1)
        return self.layer(rows)


def without_needless(module):
    return FlatModel(Task(module, needless(Task(module), np.eye(3, dtype="f4"))))


def test_only_distinct_tensors_that_can_change_are_in_the_layout():
    assert list(without_needless(frozen_and_tied()).layout.shapes) == [
        *["1.weight", "1.bias", "2.weight", "2.bias"],
        *["2.running_mean", "2.running_var", "2.num_batches_tracked"],
    ]
    assert "average" in without_needless(WithAverage()).layout.shapes


def test_a_tied_tensor_changes_under_both_names_and_a_frozen_one_under_none():
    model = without_needless(module := frozen_and_tied())
    model.load(update := np.arange(model.size, dtype="f4"))
    assert model.module[3].bias.tolist() == model.change_of("3.bias", update).tolist()
    assert model.module[3].bias.tolist() == [16, 17, 18, 19]
    assert torch.equal(model.module[0].weight, module[0].weight)
    assert model.change_of("0.weight", update).tolist() == np.zeros((4, 3)).tolist()
