import numpy as np
import pytest
import torch
from torch import nn

from fedsim.models.flat import FlatModel
from tests.support import small_mlp


@pytest.mark.parametrize("error", [0, -1e-5])
def test_a_scalar_integer_buffer_keeps_its_shape_type_and_value(error):
    sender, receiver = FlatModel(nn.BatchNorm1d(2)), FlatModel(nn.BatchNorm1d(2))
    sender.module.num_batches_tracked.fill_(7)
    receiver.load(sender.read() + error)
    counter = receiver.module.num_batches_tracked
    assert (counter.shape, counter.dtype, counter.item()) == ((), torch.int64, 7)


def test_loading_changes_only_the_private_copy():
    module = small_mlp(3, [4], 2)
    model = FlatModel(module)
    model.load(np.arange(model.size, dtype=np.float32))
    assert model.module[0].bias.tolist() == [12, 13, 14, 15]
    assert module[0].bias.abs().max() < 1


def test_a_loss_over_no_examples_is_refused():
    with pytest.raises(ValueError, match="no examples"):
        FlatModel(small_mlp(3, [], 2)).evaluate(np.zeros((0, 3), "f4"), np.zeros(0, int))


def test_building_a_model_leaves_the_callers_random_state_alone():
    before = torch.get_rng_state()
    small_mlp(3, [4], 2)
    assert torch.equal(before, torch.get_rng_state())
