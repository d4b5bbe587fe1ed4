"""Runs an app under audit."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import joblib

from fedsim.core.errors import InputError
from fedsim.core.parts import GivenObjects
from fedsim.core.plurals import counted
from fedsim.data.apps import app_folder, round_keys, rounds_in
from fedsim.defences.specs import with_noise
from fedsim.federation.apps import loading, serving
from fedsim.federation.apps.client import WatchedClient
from fedsim.federation.apps.grid import AppGrid
from fedsim.federation.apps.recorder import Recorder
from fedsim.jobs.job import Job
from fedsim.leakage.apps.audit import AppAudit
from fedsim.leakage.apps.judging import result_of
from fedsim.leakage.apps.protocols import AppProtocol
from fedsim.leakage.apps.reconstruction import AppReconstruction
from fedsim.leakage.apps.result import AppResult
from fedsim.leakage.apps.settings import AppSettings
from fedsim.leakage.lies import Aborted
from fedsim.leakage.tampering import beside_the_honest_server
from fedsim.models.seeding import repeatably

_CLIENTS = 10
# Each round is one trial of a property, and an app's own few rounds could reach no verdict.
_PROPERTY_ROUNDS = 60


def audit_app(job: Job[AppSettings]) -> AppResult:
    return beside_the_honest_server(job, _audit) if job.settings.tamper else _audit(job)


def _audit(job: Job[AppSettings]) -> AppResult:
    config, settings = job.settings.whole_run_config(), with_calibrated_defence(job.settings)
    settings = settings.model_copy(update={"rounds": _rounds(settings, config)})
    with ExitStack() as stack:
        app, clients = stack.enter_context(opened(job, settings))
        client = WatchedClient(app.client, settings.defences())
        protocol = AppProtocol.of(job, client)
        secret = _secret(settings.property, job.parts)
        kind = AppReconstruction if settings.attack == "reconstruction" else AppAudit
        audit = kind(
            settings, clients, secret, job.progress, protocol=protocol, has_mods=client.has_mods
        )
        audit.own_rounds, audit.asked_rounds = rounds_in(config), job.settings.rounds
        if isinstance(audit, AppReconstruction):
            audit.parts, audit.planned_rounds = job.parts, settings.rounds or audit.own_rounds
        stack.callback(lambda: audit.others.forget())
        recorder = Recorder(audit, settings.rounds, as_if_masked=audit.masked)
        if settings.engine == "flower":
            from fedsim.federation.apps.ray_grid import on_ray

            grid = stack.enter_context(on_ray(app, clients, client, recorder, settings.seed))
        else:
            grid = AppGrid(app, clients, client, recorder, settings.seed)
        audit.context_of, audit.cores = grid.context, job.cores or joblib.cpu_count()
        grid.run_app()
        _check_played(audit, recorder)
        used = {"clients": clients, "victim": audit.victim, "rounds": recorder.rounds}
        stack.enter_context(serving.quiet_and_in_order(clients))  # The app's mods run again.
        return result_of(replace(job, settings=settings.model_copy(update=used)), audit, recorder)


@contextmanager
def opened(job: Job[AppSettings], settings: AppSettings) -> Iterator[tuple[loading.FlowerApp, int]]:
    """The app, and how many clients it is run with."""
    source = app_folder(job.source) or job.given()
    with (
        repeatably(settings.seed, threads=settings.threads or 1),
        loading.opened(source, settings.run_config, settings.rounds) as app,
    ):
        clients = settings.clients or app.supernodes or _CLIENTS
        if (settings.victim or 0) >= clients:
            raise InputError(
                f"--victim cannot be {settings.victim}: the {clients} clients are counted from 0."
            )
        yield app, clients


def with_calibrated_defence(settings: AppSettings) -> AppSettings:
    """With the noise that keeps a client who takes part in every round within any budget."""
    if not (dp := settings.defences().dp) or not dp.epsilon:
        return settings
    if not (rounds := settings.rounds or rounds_in(settings.whole_run_config())):
        raise InputError(
            "A budget is spread over the rounds, and the app's run config does not say how many "
            "there are. Add --rounds."
        )
    from fedsim.defences.accounting import noise_for  # Only a budget needs its slow import.

    noise = noise_for(dp.epsilon, dp.delta, steps=rounds)
    return settings.model_copy(update={"defence": with_noise(settings.defence, "dp", noise)})


def _rounds(settings: AppSettings, config: dict[str, Any]) -> int | None:
    if settings.rounds or (own := rounds_in(config)) is None:
        return settings.rounds
    was_chosen = bool(round_keys(settings.run_config))
    rounds = max(own, _PROPERTY_ROUNDS) if settings.property and not was_chosen else None
    # A lying server's first round is honest.
    return (rounds or own) + 1 if settings.tamper else rounds


def _secret(name: str | None, parts: GivenObjects) -> Callable[[Any], object] | str | None:
    """The function may be in one of the app's own modules, which can now be imported."""
    if name is None or not (name in parts.given or re.fullmatch(r"[\w.]+:[\w.]+", name)):
        return name
    if not callable(function := parts[name]):
        raise InputError(f"--property {name} is not a function. Name one that takes an item.")
    found: Callable[[Any], object] = function
    return found


def _check_played(audit: AppAudit, recorder: Recorder) -> None:
    if not audit.rounds and (error := recorder.errors.get("train")):
        if audit.liar and audit.liar.is_ready:  # The clients answered the honest round.
            raise Aborted(error, max(1, recorder.rounds - 1), is_stop=audit.liar.is_refused())
        raise InputError(f"{error} Correct the app.")
    if audit.liar:
        audit.liar.attempts.check(is_over=True)
    if not recorder.rounds:
        raise InputError("The app's server asked no client to train. Check its run config.")
    if not audit.is_dealt:
        raise InputError(
            f"Client {audit.victim}, the victim, took part in no round. Raise --rounds, or choose "
            "another --victim."
        )
    if audit.liar and not audit.rounds:
        raise InputError(
            "A lying server needs one honest round with the victim in it, and more after that. "
            "Raise --rounds, and let the app's server read them from its run config."
        )
    if not audit.rounds:
        raise InputError(
            "No round could be attacked. The victim must send back arrays of the shapes that it "
            "was sent, and a participant must be sent the next model. Raise --rounds, or check "
            "the app."
        )
    if len(set(audit.main.trials()[0])) < 2:
        raise InputError(
            f"The victim trained in {counted(len(audit.rounds), 'round')}, too few to have both "
            "outcomes of its coin. Raise --rounds, and let the app's server read them from its run "
            "config."
        )
