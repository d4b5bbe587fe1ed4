"""How a participant who knows the server's strategy reads the clients' mean from the models."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.serverapp import strategy as stock
from flwr.serverapp.strategy import Strategy

from fedsim.aggregation.protocol import Contribution
from fedsim.core.arrays import Floats, State
from fedsim.defences.updates import clipped
from fedsim.federation.server import Round
from fedsim.federation.server_steps import (
    AdaptiveInverse,
    AdaptiveRule,
    Inverse,
    MeanUpdate,
    MomentumInverse,
    NoOptimiser,
)
from fedsim.federation.strategies import StrategyRunner, made_up_updates, weighted_mean
from fedsim.federation.view import View
from fedsim.models.seeding import seeded

_ADAPTIVE_CLIPPING = (
    stock.DifferentialPrivacyClientSideAdaptiveClipping,
    stock.DifferentialPrivacyServerSideAdaptiveClipping,
)
_DP_WRAPPERS = (
    stock.DifferentialPrivacyClientSideFixedClipping,
    stock.DifferentialPrivacyServerSideFixedClipping,
    *_ADAPTIVE_CLIPPING,
)
_NOISE_DEVIATIONS = 4
_PROBE_ROUNDS = (1, 2, 3, 5, 6)
"""One is left out, as if it had aborted."""
_PROBE_SIZE = 32
_USUAL_UPDATE = 1e-3
_MISREAD_ERROR = 0.2
"""A round is misread if the mean's relative error is above this."""
_MISREAD_SHARE = 0.1
_ADVICE = "Try --adversary server, which sees the mean itself."


class StrategyReading:
    """It is given the strategy's hyperparameters and the models, and never its live state.

    The true means serve only to tell the audit whether the reading was right.
    """

    STATE_VERSION = 1

    def __init__(self, runner: StrategyRunner, cohort: int) -> None:
        self._runner = runner
        # Flower averages float32 models, and each one that it adds is rounded.
        self._roundings = cohort + 2 if runner.reads_replies else 1
        self._inverse: Inverse = NoOptimiser()
        self._noise, self._defended = 0.0, False
        self._own_clip: float | None = None
        self._rounds = self._misread = 0
        self._latest: MeanUpdate | None = None
        with seeded(0):
            try:
                self._obstacle = self._study(cohort)
            except Exception as error:  # It may still work on real updates.
                self._obstacle = f"it failed on made-up updates ({str(error).rstrip('.')})"

    def state_dict(self) -> State:
        return {"inverse": self._inverse, "rounds": self._rounds, "misread": self._misread}

    def load_state_dict(self, state: State) -> None:
        """The inverse has been filled in where it is."""
        self._rounds, self._misread = state["rounds"], state["misread"]

    @property
    def undoes_a_step(self) -> bool:
        return not isinstance(self._inverse, NoOptimiser)

    def start_from_the_servers_state(self) -> None:
        """Only for a checkpoint that lacks the participant's own, which would be the same."""
        server = _layers(self._runner.state_dict()["strategy"])[-1]
        if isinstance(self._inverse, MomentumInverse) and server.momentum_vector:
            self._inverse.velocity = -server.momentum_vector[0].astype(np.float64)
        if isinstance(self._inverse, AdaptiveInverse) and server.v_t:
            self._inverse.start_from(*server.m_t.values(), *server.v_t.values())

    def see(self, finished: Round) -> None:
        """Call it for every round."""
        if finished.aggregate is None:  # The server took no step.
            return
        mean = self._read(self._inverse, finished.number, finished.before, finished.after)
        self._latest, self._rounds = mean, self._rounds + 1
        if not self._defended:
            truth = self._runner.last_mean
            floor = self._roundings * np.linalg.norm(np.spacing(finished.before))
            allowed = _MISREAD_ERROR * np.linalg.norm(truth) + floor
            self._misread += not np.linalg.norm(mean.values - truth) <= allowed

    def applied_to(self, view: View) -> View:
        """The View of the round that it saw last, with the server's step undone."""
        own = view.own
        if own and self._own_clip:
            own = replace(own, values=clipped(own.values, self._own_clip))
        return replace(view, own=own, mean=self._latest)

    def blind_spots(self) -> Iterator[str]:
        obstacle = self._obstacle
        if not obstacle and self._misread > _MISREAD_SHARE * self._rounds:
            obstacle = (
                f"it misread the clients' mean in {self._misread:,} of {self._rounds:,} rounds"
            )
        if obstacle:
            name = self._runner.name
            yield f"The participant cannot undo the strategy {name}: {obstacle}. {_ADVICE}"

    def _read(self, inverse: Inverse, number: int, before: Floats, after: Floats) -> MeanUpdate:
        error = np.spacing(np.abs(after)).astype(np.float64) + _NOISE_DEVIATIONS * self._noise
        mean = inverse.undo(number, after.astype(np.float64) - before, error)
        replies = (np.abs(before) + np.abs(mean.values)).astype(np.float32)
        rounding = self._roundings * np.spacing(replies)
        return MeanUpdate(mean.values, mean.error + rounding, mean.error_at_rest + rounding)

    def _study(self, cohort: int) -> str | None:
        """Chooses the inverse. Gives the reason if none will do."""
        *wrappers, inner = _layers(self._runner.fresh_copy())
        inverse = _inverse_of(inner)
        # Updates that are small beside tau have one root, so any miss is due to another rule.
        size = inverse.rule.tau / 100 if isinstance(inverse, AdaptiveInverse) else 1
        if not self._undoes(inverse, cohort, size):
            return "its step is neither the clients' mean nor that of one of Flower's optimisers"
        self._inverse, self._defended = _inverse_of(inner), bool(wrappers)
        # A defended run has no true mean to compare with, so try updates of a usual size instead.
        precise = not wrappers or self._undoes(_inverse_of(inner), cohort, _USUAL_UPDATE)
        for wrapper in wrappers:
            noise = wrapper.noise_multiplier * wrapper.clipping_norm / wrapper.num_sampled_clients
            self._noise = math.hypot(self._noise, noise)
            if isinstance(wrapper, stock.DifferentialPrivacyServerSideFixedClipping):
                self._own_clip = wrapper.clipping_norm
        if not precise:
            return "the optimiser's step hides the size of the clients' mean"
        adapts = any(isinstance(wrapper, _ADAPTIVE_CLIPPING) for wrapper in wrappers)
        if adapts and self._noise and isinstance(inverse, AdaptiveInverse):
            return "adaptive clipping varies the noise, which an adaptive optimiser then amplifies"
        return None

    def _undoes(self, inverse: Inverse, cohort: int, size: float) -> bool:
        """Whether it finds the mean of made-up updates, with Flower's noise and clipping off."""
        strategy, rng = self._runner.fresh_copy(), np.random.default_rng(0)
        for wrapper in _layers(strategy)[:-1]:
            wrapper.noise_multiplier, wrapper.clipping_norm, wrapper.accountant = 0, 1e30, None
        before = (size * rng.normal(size=_PROBE_SIZE)).astype(np.float32)
        for number in _PROBE_ROUNDS:
            made_up = made_up_updates(rng, cohort, _PROBE_SIZE)
            updates = [Contribution(each.values * size / 100, each.weight) for each in made_up]
            mean = weighted_mean(updates)
            given = updates if self._runner.reads_replies else [mean]
            after = self._runner.rehearse(strategy, number, before, given, len(updates))
            misses = np.abs(self._read(inverse, number, before, after).values - mean.values)
            if not np.quantile(misses, 0.9) <= 0.01 * np.abs(mean.values).mean():
                return False
            if not isinstance(inverse, AdaptiveInverse):  # Its long steps would drown the updates.
                before = after
        return True


def _layers(strategy: Strategy) -> list[Any]:
    """Flower's DP wrappers from the outside in, and then the strategy inside them."""
    if isinstance(strategy, _DP_WRAPPERS):
        return [strategy, *_layers(strategy.strategy)]
    return [strategy]


def _inverse_of(strategy: Strategy) -> Inverse:
    """The one that its class and hyperparameters suggest."""
    if isinstance(strategy, stock.FedAvgM) and strategy.server_opt:
        return MomentumInverse(strategy.server_learning_rate, max(strategy.server_momentum, 0))
    if not isinstance(strategy, stock.FedAdam | stock.FedYogi | stock.FedAdagrad):
        return NoOptimiser()
    rule = AdaptiveRule(
        eta=strategy.eta,
        tau=strategy.tau,
        beta_1=strategy.beta_1,
        decay=1,
        gain=1 - strategy.beta_2,
    )
    if isinstance(strategy, stock.FedAdam):
        return AdaptiveInverse(replace(rule, decay=strategy.beta_2, corrects_bias=True))
    if isinstance(strategy, stock.FedYogi):
        return AdaptiveInverse(replace(rule, signed=True))
    return AdaptiveInverse(replace(rule, gain=1))
