"""Made-up inputs for two statistics whose real ones are not public."""

import numpy as np
import pandas as pd

NOTE = "The input is simulated. It describes no real relay, service or person."


def _directories() -> pd.DataFrame:
    """How many hidden-service descriptors each of 1,200 Tor directories holds.

    Most hold about the same number, and a sixth are misconfigured or lie.
    """
    rng = np.random.default_rng(0)
    held = np.concatenate([rng.normal(300, 25, 1_000), rng.normal(500, 200, 200)])
    return pd.DataFrame({"descriptors": rng.permutation(held).round().clip(0, 1_000).astype(int)})


def _searches() -> pd.DataFrame:
    """The topic of 2,000 people's health searches in each of 12 weeks, around a wave of flu."""
    rng, weeks = np.random.default_rng(0), np.repeat(np.arange(1, 13), 2_000)
    flu = rng.random(len(weeks)) < 0.02 + 0.2 * np.exp(-(((weeks - 7) / 2) ** 2))
    usual = rng.choice(["allergy", "injury", "other"], len(weeks), p=[0.1, 0.15, 0.75])
    return pd.DataFrame({"week": weeks, "topic": np.where(flu, "flu", usual)})


SIMULATED = {"simulated-hsdir": _directories, "simulated-flu": _searches}
