"""A game on a source that is not the simulation."""

import numpy as np
import pytest

from fedsim.aggregation.protocol import Contribution
from fedsim.evidence.roc import auc
from fedsim.federation.view import View
from fedsim.jobs.job import prepare
from fedsim.leakage.audit import run_game
from fedsim.leakage.outcome import Outcome
from fedsim.leakage.population import VICTIM
from fedsim.leakage.settings import RunSettings
from fedsim.models.flat import FlatModel
from fedsim.models.task import Task
from tests.support import QUICK, dealt, people, small_mlp


class LoneVictim:
    """It sends the gradient of the chosen rows, at a model that never moves."""

    adaptive = False

    def __init__(self, population):
        self.rows, self.task = population, Task(small_mlp(population.inputs.size, [12], 2))
        self.weights = FlatModel(self.task).read()
        self.outcome = Outcome(len(self.weights), self.weights, [])

    def views(self, rows, steering):
        for number in range(1, QUICK["rounds"] + 1):
            [batch] = rows(VICTIM, number)
            by_row, _ = self.task.row_gradients(self.rows.features[batch], self.rows.labels[batch])
            update = -0.1 * np.concatenate([each.mean(0).ravel() for each in by_row.values()])
            sent = Contribution(update, len(batch))
            yield number, View(before=self.weights, after=self.weights, examples=8, decoded=sent)


@pytest.mark.slow
@pytest.mark.parametrize(("signal", "least", "most"), [(True, 0.9, 1), (False, 0.25, 0.75)])
def test_any_source_of_views_can_be_attacked(signal, least, most):
    population, game = dealt(people(signal=signal))
    job = prepare(RunSettings, None, QUICK | {"method": "likelihood"})
    found = run_game(job, LoneVictim(population), game, game.known.of(population))
    truth, _ = game.trials(np.array(found.training.scored_rounds))
    assert least <= auc(found.scores["likelihood"], truth) <= most
