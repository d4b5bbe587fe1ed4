"""Models that hold more than trained weights, and rounds that abort."""

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord
from safetensors.torch import load_file
from torch import nn

import fedsim
from fedsim.models import saved
from fedsim.models.flat import FlatModel, needless
from fedsim.models.task import Task
from tests.support import QUICK, people

pytestmark = pytest.mark.usefixtures("shortcuts")

SHORT = QUICK | {"rounds": 8, "warmup": 0, "method": "likelihood", "auxiliary_rows": 60}
TRAINED_VALUES = 2 * 10 + 2


class Plain(nn.Module):
    def __init__(self, inputs, classes):
        super().__init__()
        self.layer = nn.Linear(inputs, classes)

    def forward(self, rows):
        return self.layer(rows)


class Autocast(Plain):
    def forward(self, rows):
        with torch.autocast("cpu", torch.bfloat16):
            return self.layer(rows)


class WithExtraState(Plain):
    def get_extra_state(self):
        return {"version": 3}

    def set_extra_state(self, state):
        assert state == {"version": 3}


class Masked(Plain):
    def __init__(self, inputs, classes):
        super().__init__(inputs, classes)
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("unset", torch.tensor(torch.nan))

    def forward(self, rows):
        return self.layer(rows) * (rows[:, :2] + self.mask).softmax(dim=1)[:, :1]


class WithConstants(Plain):
    """Beside its layer it holds a second name for it, a frozen one, a scale and an index."""

    def __init__(self, inputs, classes):
        super().__init__(inputs, classes)
        self.tied, self.frozen = self.layer, nn.Linear(inputs, inputs).requires_grad_(False)
        self.register_buffer("scale", torch.ones(inputs))
        self.register_buffer("order", torch.arange(inputs).flip(0))

    def forward(self, rows):
        return self.tied(self.frozen(rows[:, self.order] * self.scale))


@pytest.mark.slow
@pytest.mark.parametrize("whole_state", [False, True])
@pytest.mark.parametrize("model", [Autocast, WithExtraState, Masked])
def test_it_is_trained_saved_and_opened_again(model, whole_state, tmp_path):
    files = {name: tmp_path / f"{name}.safetensors" for name in ("save_model", "checkpoint")}
    result = fedsim.run(people(600), **SHORT, **files, model=model, whole_state=whole_state)
    assert (result.cost.parameters, result.cost.aborted_rounds) == (TRAINED_VALUES, 0)
    opened = saved.load(str(files["save_model"]), model)
    assert np.isfinite(opened.predict_proba(people(5))).all()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["central", "distributed"])
@pytest.mark.parametrize("whole_state", [False, True])
def test_noise_reaches_only_trained_values_and_never_an_index(mode, whole_state, tmp_path):
    model, path = WithConstants(10, 2), tmp_path / "model.safetensors"
    job = SHORT | {"defence": f"dp:noise=3,mode={mode}", "whole_state": whole_state}
    result = fedsim.run(people(600), **job, model=model, save_model=path)
    before, after = model.state_dict(), load_file(path)
    moved = {name for name in before if not before[name].equal(after[name])}
    if whole_state:
        assert moved == before.keys() - {"order"}
    else:
        assert moved == {"layer.weight", "layer.bias", "tied.weight", "tied.bias"}
        assert result.cost.parameters == TRAINED_VALUES


@pytest.mark.slow
@pytest.mark.parametrize("model", [Autocast, WithExtraState, Masked, WithConstants])
def test_dp_sgd_takes_it(model):
    result = fedsim.run(people(600), **SHORT, model=model, defence="dp-sgd:noise=1")
    assert (result.cost.parameters, result.cost.aborted_rounds) == (TRAINED_VALUES, 0)


def test_extra_state_that_is_a_tensor_travels_if_it_changes():
    class Counting(Plain):
        rows = 0.0

        def forward(self, rows):
            self.rows += len(rows)
            return self.layer(rows)

        def get_extra_state(self):
            return torch.tensor(self.rows)

        def set_extra_state(self, state):
            self.rows = float(state)

    module, rows = Counting(3, 2), np.eye(3, dtype="f4")
    model = FlatModel(Task(module, needless(Task(module), rows)))
    model.load(np.full(model.size, 5, "f4"))
    model.task.outputs(rows)
    assert model.layout.part(model.read(), "_extra_state") == 8


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:The .grad attribute")
@pytest.mark.parametrize("inside", [False, True])
def test_torchscript_is_refused_with_the_fix(inside):
    traced = torch.jit.trace(nn.Linear(10, 2), torch.zeros(2, 10))
    with pytest.raises(fedsim.InputError, match=r"TorchScript.* from before torch.jit"):
        fedsim.run(people(600), **SHORT, model=nn.Sequential(traced) if inside else traced)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:The .grad attribute")
def test_a_frozen_part_may_be_torchscript():
    frozen = torch.jit.script(nn.Linear(10, 10).requires_grad_(False))
    model = nn.Sequential(frozen, nn.Linear(10, 2))
    result = fedsim.run(people(600), **SHORT | {"method": []}, model=model)
    assert result.cost.parameters == TRAINED_VALUES


def test_an_infinity_that_training_changes_is_named():
    class Lowest(Masked):
        def forward(self, rows):
            if self.training:
                self.mask.fill_(0)
            return self.layer(rows)

    with pytest.raises(fedsim.InputError, match='"mask", which starts with infinity'):
        fedsim.run(people(600), **SHORT, model=Lowest)


def without_examples(message, context, call_next):
    reply = call_next(message, context)
    reply.content["metrics"]["num-examples"] = 0
    return reply


def with_nan(message, context, call_next):
    reply = call_next(message, context)
    [weights] = reply.content["arrays"].to_numpy_ndarrays()
    reply.content["arrays"] = ArrayRecord([weights * np.nan])
    return reply


@pytest.mark.parametrize("aggregation", ["masked", "plain"])
@pytest.mark.parametrize(
    ("mod", "cause"), [(without_examples, "No client had any examples"), (with_nan, "holds NaN")]
)
def test_rounds_that_abort_give_their_true_cause(mod, cause, aggregation):
    with pytest.raises(fedsim.InputError, match=cause) as raised:
        fedsim.run(people(600), **SHORT, mod=mod, aggregation=aggregation)
    assert "--dropout" not in str(raised.value)
