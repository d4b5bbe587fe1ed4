"""Reference models know nothing of the target's training, and a useless attack ranks no one."""

import numpy as np
import pytest
import torch
from torch import nn

from fedsim import model
from fedsim.models import fitting
from fedsim.trained.attacks import membership as attacks
from tests.trained.examples import noise


class Unusual(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.gain = nn.Parameter(torch.zeros(24, 32)), nn.Parameter(torch.ones(32))
        self.attention = nn.MultiheadAttention(32, 2)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(32, 32))


def test_no_trained_value_survives_in_a_fresh_copy():
    trained = Unusual()
    for parameter in trained.parameters():
        parameter.data += torch.randn_like(parameter) / 10
    fresh = dict(fitting.untrained(trained).named_parameters())
    for name, parameter in trained.named_parameters():
        pair = np.array([each.detach().ravel().numpy() for each in (parameter, fresh[name])])
        assert np.cov(pair)[0, 1] < 0.7 * np.cov(pair)[0, 0], name
    assert (fresh["gain"] == 1).all()
    assert fresh["weight"].std() > 0


@pytest.mark.usefixtures("few_draws")
def test_the_most_exposed_rows_come_from_a_method_that_works(monkeypatch):
    monkeypatch.setitem(attacks.METHODS, "lira", lambda view: -attacks.loss(view))
    found = model.membership(noise(), label="y", learner="forest", method="lira,loss", references=2)
    assert (found.exposed_by, found.exposed[0].others_as_high) == ("loss", 0)
