"""What the adversary sees of one round of an app."""

import numpy as np

from fedsim.core.arrays import Floats
from fedsim.federation.apps.rounds import AppRound

# The server's step counts as the clients' mean if it is within this relative error of it.
_MEAN_ERROR = 0.05


def sum_without_own(finished: AppRound, participant: int) -> Floats | None:
    """From the next model, if it was sent out, and the participant's own update."""
    if finished.after is None:
        return None
    any_upload, own = next(iter(finished.uploads.values())), finished.uploads.get(participant)
    total = (finished.after - any_upload.before) * np.float32(finished.weight)
    if own is None or own.is_change or finished.is_private_mean:
        return total
    return total - np.float32(own.weight) * own.update


def step_is_the_mean(finished: AppRound) -> bool:
    """Only then has a participant read all that the sum holds."""
    assert finished.after is not None
    before = next(iter(finished.uploads.values())).before
    mean = finished.received / (finished.weight or 1)
    # The server averages whole models, and each one that it adds is rounded.
    rounding = (len(finished.clients) + 2) * np.linalg.norm(np.spacing(before))
    miss = np.linalg.norm(finished.after - before - mean)
    return bool(miss <= _MEAN_ERROR * np.linalg.norm(mean) + rounding)
