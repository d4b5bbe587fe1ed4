"""How many examples of each class are in a sum, from the gradient of the last layer."""

import numpy as np
import torch
from scipy.optimize import nnls
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.leakage.attacks.reconstruction.problem import Problem
from fedsim.models.devices import as_array
from fedsim.models.layers import chunks, recording

_KNOWN_ROWS = 256
# How much more the total counts than any class's equation.
_WEIGHT_OF_THE_TOTAL = 100


def label_counts(problem: Problem) -> Floats | None:
    """By class. None for a task without classes, or if the last layer does not show them.

    Under cross-entropy, the bias's gradient is the sum of the examples' probabilities less their
    one-hot labels. The adversary's rows say what each class adds to that on average.
    """
    task, objective = problem.task, problem.task.objective
    if not objective.is_cross_entropy:
        return None
    features, labels = problem.features[:_KNOWN_ROWS], problem.labels[:_KNOWN_ROWS]
    weights = problem.weights_at(0.5) if problem.steps > 1 else None
    logits, inputs = [], []
    for rows in chunks(features):
        with torch.no_grad(), recording(task.module.eval(), (nn.Linear,)) as calls:
            task.outputs(features[rows], weights)
        if not calls:
            return None
        name, [*_, call] = list(calls.items())[-1]
        logits.append(call.output)
        inputs.append(call.input)
    weight, bias = (problem.gradients.get(f"{name}.{kind}".lstrip(".")) for kind in _PARTS)
    if logits[0].ndim != 2 or weight is None:
        return None
    if bias is None:  # The mean input then plays the part of the bias's 1.
        mean = as_array(torch.cat(inputs).mean(dim=0))
        bias = weight @ mean / max(mean @ mean, np.finfo(np.float32).tiny)
    chances = as_array(objective.class_logits(torch.cat(logits)).softmax(dim=1))
    errors = _mean_by_class(chances, labels) - np.eye(chances.shape[1])
    if objective.positive is not None:
        errors = errors[:, [objective.positive]]
    equations = np.vstack([errors.T, np.full(len(errors), _WEIGHT_OF_THE_TOTAL)])
    return np.asarray(nnls(equations, np.append(bias, _WEIGHT_OF_THE_TOTAL * problem.examples))[0])


_PARTS = ("weight", "bias")


def _mean_by_class(chances: Floats, labels: Ints) -> Floats:
    """The overall mean counts as one more row of each class, for classes that have few."""
    members = labels == np.arange(chances.shape[1])[:, None]
    return np.asarray(
        (members @ chances + chances.mean(axis=0)) / (members.sum(axis=1) + 1)[:, None]
    )


def labels_in_proportion(counts: Floats, total: int) -> Ints:
    """So many labels, by largest remainders."""
    shares = (
        counts * total / counts.sum() if counts.any() else np.full(len(counts), total / len(counts))
    )
    whole = np.floor(shares).astype(int)
    whole[np.argsort(whole - shares, kind="stable")[: total - whole.sum()]] += 1
    return np.repeat(np.arange(len(counts)), whole)
