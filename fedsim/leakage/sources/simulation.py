"""Trains the federation on a game's batches, and shows the adversary what it would see."""

import math
from functools import lru_cache, partial

from torch import nn

from fedsim.aggregation.double_masking import LastingMasking
from fedsim.aggregation.names import PROTOCOLS
from fedsim.aggregation.protocol import AggregationProtocol, Setup
from fedsim.aggregation.sketched import SketchedTraining
from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError
from fedsim.core.streams import Stream
from fedsim.federation import strategies
from fedsim.federation.adversaries import CuriousServer, Participant, Vantage
from fedsim.federation.defence_mods import simulation_mods
from fedsim.federation.grid import node_of
from fedsim.federation.local_training import Steering, Task
from fedsim.federation.server import Noise, Policy, Round
from fedsim.federation.simulation import Attendance, OnRay, Position, simulate
from fedsim.federation.view import Rules
from fedsim.jobs.job import Job
from fedsim.leakage.attacks.adversary import Adversary
from fedsim.leakage.checkpoints.file import Checkpoint
from fedsim.leakage.games.game import Game
from fedsim.leakage.outcome import Outcome
from fedsim.leakage.population import ADVERSARY, VICTIM, Population
from fedsim.leakage.settings import TrainingSettings, WatchSettings
from fedsim.leakage.sources import memory
from fedsim.leakage.sources.monitor import Monitor
from fedsim.models.flat import FlatModel

# Masking's range leaves this many deviations of room for a client's noise.
_NOISE_ROOM = 8


def train(
    job: Job[TrainingSettings],
    population: Population,
    game: Game,
    module: nn.Module,
    *,
    adversary: Adversary | None = None,
    steering: Steering | None = None,
) -> Outcome:
    """The `adversary` gets the View of each scored round. With `steering`, it is active."""
    settings, rules, model = job.settings, game.rules, FlatModel(module)
    setup, policy = _setup(settings, rules, model.size), _policy(job, rules)
    memory.check_fits(memory.estimate(settings, setup, policy, module, population))
    protocol = _protocol(settings, setup)
    vantage = _vantage(settings, protocol)
    # A model that noise or the adversary has ruined is a finding, not a mistake in --lr.
    sabotaged = rules.defences.noisy or steering is not None or bool(settings.mod)
    monitor = Monitor(module, population, settings.rounds, tolerant=sabotaged)
    outcome = Outcome(parameters=model.size, learning_curve=monitor.curve, weights=model.read())
    position, own_mods = Position(model.read()), [job.parts[name] for name in settings.mod]
    checkpoint = None
    if settings.checkpoint:
        parts = {"position": position, "outcome": outcome, "monitor": monitor, "policy": policy}
        parts |= {"adversary": adversary, "steering": steering, "mods": own_mods}
        parts["protocol"] = protocol if isinstance(protocol, SketchedTraining) else None
        play = ("active" if steering else "passive") + " placebo" * game.settings.placebo
        own = [*own_mods, *(adversary.own_attacks() if adversary else [])]
        own += [policy.strategy] * (":" in (settings.strategy or ""))
        checkpoint = Checkpoint(settings, population, model.size, play, parts, own)

    def on_round(finished: Round) -> None:
        number, aggregate = finished.number, finished.aggregate
        outcome.count(finished, node_of(VICTIM))
        monitor.see(number, finished.after)
        # Who took part is no secret, so a round without the victim is no trial.
        scored = number > settings.rounds - rules.scored_rounds
        if adversary and scored and aggregate and node_of(VICTIM) in aggregate.survivors:
            view = vantage.view(finished, aggregate)
            outcome.scored_rounds.append(number)
            outcome.observed_examples += view.narrowest_examples
            adversary.see(view)
        settled = adversary is None or adversary.settled()
        if checkpoint and (number == settings.rounds or (settled and checkpoint.is_due())):
            checkpoint.save()
        job.progress(number, settings.rounds)

    task = Task(
        module,
        population.features,
        population.labels,
        game.batches,
        settings.lr,
        steering={ADVERSARY: steering} if steering else {},
        over_chance=math.inf if sabotaged else Task.over_chance,
    )
    defence_mods = simulation_mods(
        rules, model.counters(), partial(Stream.NOISE.rng, settings.seed)
    )
    simulate(
        task,
        protocol,
        _attendance(settings),
        rounds=settings.rounds,
        on_round=on_round,
        mods=[*vantage.mods, *defence_mods, *map(strategies.guarded, settings.mod, own_mods)],
        policy=policy,
        watched=[VICTIM],
        seed=Stream.LIBRARIES.seed(settings.seed),
        position=position,
        # The adversary's client stays beside the attacks, which read and steer it.
        ray=OnRay(settings.ray_address, (ADVERSARY,)) if settings.engine == "flower" else None,
    )
    if outcome.aborted_rounds == settings.rounds:
        raise InputError("Every round aborted for lack of clients. Lower --dropout or --threshold.")
    return outcome


def _setup(settings: TrainingSettings, rules: Rules, size: int) -> Setup:
    limit = Setup.limit
    if (dp := rules.defences.dp) and dp.mode == "distributed":
        # Cutting a client's noise off would leave less than the accountant counts on.
        cell = 3 * settings.compression if settings.aggregation == "sketch" else 1
        spread = _NOISE_ROOM * dp.noise / math.sqrt(rules.noise_shares)
        limit = max(limit, dp.clip * (1 + spread) * math.sqrt(cell))
    return Setup(
        size=size,
        clients=settings.cohort(),
        max_weight=settings.batch_size * settings.local_steps,
        limit=limit,
        threshold=settings.threshold,
        neighbours=settings.neighbours,
        dropout=max(Setup.dropout, settings.dropout),
        seed=settings.seed,
    )


def _protocol(settings: TrainingSettings, setup: Setup) -> AggregationProtocol:
    if settings.aggregation == "sketch":
        return SketchedTraining(setup, settings.compression, settings.top_k)
    if settings.aggregation == "masked":
        return LastingMasking(setup)
    return PROTOCOLS[settings.aggregation](setup)


def _policy(job: Job[TrainingSettings], rules: Rules) -> Policy:
    settings, noise, hidden_by = job.settings, None, None
    if (dp := rules.defences.dp) and dp.mode == "central":
        deviation = dp.noise * dp.clip * rules.client_examples
        noise = Noise(deviation, Stream.NOISE.rng(settings.seed, 1))
        hidden_by = "The defence dp protects only their sum. Drop it, with --aggregation plain"
    elif settings.aggregation != "plain":
        hidden_by = "Masking hides them from the server. Use --aggregation plain"
    if not (name := settings.strategy):
        return Policy(None, noise)
    source = job.parts[name] if ":" in name else strategies.stock_strategy(name)
    return Policy(strategies.StrategyRunner(name, source, settings.cohort(), hidden_by), noise)


def _attendance(settings: TrainingSettings) -> Attendance:
    def invited(number: int) -> list[int]:
        rng = Stream.SAMPLING.rng(settings.seed, number)
        return sorted(rng.choice(settings.clients, settings.cohort(), replace=False).tolist())

    def leaves(client: int, number: int) -> bool:
        return bool(_luck(settings.seed, number, settings.clients)[client] < settings.dropout)

    return Attendance(settings.clients, invited, leaves)


@lru_cache(maxsize=1)
def _luck(seed: int, number: int, clients: int) -> Floats:
    return Stream.DROPOUTS.rng(seed, number).random(clients)


def _vantage(settings: TrainingSettings, protocol: AggregationProtocol) -> Vantage:
    if isinstance(settings, WatchSettings) and settings.adversary == "server":
        return CuriousServer(VICTIM, protocol)
    return Participant(ADVERSARY, protocol)
