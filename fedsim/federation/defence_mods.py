"""Defences as Flower mods."""

import math
from collections.abc import Callable

import numpy as np
from flwr.app import Context, Message, MetricRecord
from flwr.clientapp.typing import ClientAppCallable, Mod

from fedsim.core.arrays import Bools, Floats
from fedsim.core.errors import InputError
from fedsim.defences import updates
from fedsim.defences.specs import Defences, ParticipantDp, SelectiveSharing
from fedsim.federation import records
from fedsim.federation.view import LocalTraining, Rules

_Rng = Callable[[Message, Context], np.random.Generator]


def defence_mod(spec: str, *, clients: int = 1) -> Mod:
    """A mod for any ClientApp, from `share:fraction=F` or `dp:noise=N,clip=C,mode=distributed`.

    Under `dp`, the noise of any `clients` together makes up the whole, and each has weight 1.
    """
    defences = Defences.parse([spec])
    if defences.share:
        return sharing_mod(defences.share)
    if not defences.dp or defences.dp.mode != "distributed":
        raise InputError(
            f'"{spec}" needs the help of the server or the training loop. A mod alone can do '
            '"share:…" and "dp:…,mode=distributed".'
        )
    if not clients >= 1:
        raise InputError(f"clients cannot be {clients!r}: give a whole number from 1 up.")
    return participant_dp_mod(
        defences.dp, shares=clients, weight=1, rng=lambda *_: np.random.default_rng()
    )


def simulation_mods(
    rules: Rules, counters: Bools, noise: Callable[[int, int], np.random.Generator]
) -> list[Mod]:
    """Outermost first. The `noise(client, round)` comes last, so that nothing can undo it."""

    def rng(message: Message, context: Context) -> np.random.Generator:
        return noise(records.client_in(context), records.round_in(message))

    defences, mods = rules.defences, []
    if defences.dp:
        shares, weight = rules.noise_shares, rules.client_examples
        mods.append(participant_dp_mod(defences.dp, shares=shares, weight=weight, rng=rng))
    if defences.share:
        mods.append(sharing_mod(defences.share))
    if counters.any():
        # A count of batches would take up the whole clipping bound, or pass masking's limit.
        mods.append(_update_mod(lambda update, *_: update * ~counters))
    if defences.dropout or defences.dp_sgd:
        mods.append(_instructing_mod(rules.local_training()))
    return mods


def sharing_mod(share: SelectiveSharing) -> Mod:
    return _update_mod(lambda update, *_: updates.shared(update, share.fraction))


def participant_dp_mod(dp: ParticipantDp, *, shares: int, weight: int, rng: _Rng) -> Mod:
    """Clips the update and, if the noise is distributed, adds one of its `shares`.

    The reply's metrics depend on the data too, so a fixed `weight` replaces them all.
    """

    def protect(update: Floats, message: Message, context: Context) -> Floats:
        update = updates.clipped(update, dp.clip)
        if dp.mode == "central":
            return update
        return updates.noised(update, dp.noise * dp.clip / math.sqrt(shares), rng(message, context))

    return _update_mod(protect, weight)


def _update_mod(
    change: Callable[[Floats, Message, Context], Floats], weight: int | None = None
) -> Mod:
    def mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if not records.is_training(message):
            return call_next(message, context)
        sent = records.arrays_in(message)
        before = records.model_in(message)
        reply = call_next(message, context)
        if reply.has_error():
            return reply
        update = change(records.update_in(reply, before).values, message, context)
        for name in reply.content.array_records:
            reply.content[name] = records.moved(sent, update)
        if weight:
            for name in reply.content.metric_records:
                reply.content[name] = MetricRecord({records.EXAMPLES: weight})
        return reply

    return mod


def _instructing_mod(how: LocalTraining) -> Mod:
    """For a defence that changes the training itself, as FedProx does."""

    def mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        records.ask_for(how, message)
        return call_next(message, context)

    return mod
