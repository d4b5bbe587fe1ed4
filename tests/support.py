"""Made-up data and small tools that several test modules use."""

import numpy as np
import pandas as pd

from fedsim.data.table import Table
from fedsim.federation.view import Rules
from fedsim.leakage.games.twins import TwinGame
from fedsim.leakage.population import populate
from fedsim.leakage.settings import RunSettings
from fedsim.models.mlp import mlp
from fedsim.models.seeding import seeded

QUICK = {
    "label": "outcome",
    "property": "group=b",
    "clients": 3,
    "rounds": 60,
    "batch_size": 8,
    "hidden": [12],
    "auxiliary_rows": 400,
}
QUICK_FLAGS = [
    *["--label", "outcome", "--property", "group=b", "--clients", "3", "--rounds", "60"],
    *["--batch-size", "8", "--hidden", "12", "--auxiliary-rows", "400"],
]


def people(rows=2000, seed=0, signal=True):
    """With `signal`, group b has a job of its own and a wider `spread`. The label ignores both."""
    rng = np.random.default_rng(seed)
    marked = rng.random(rows) < 0.4
    shows = marked & signal
    skill = rng.normal(size=rows).round(3)
    return pd.DataFrame(
        {
            "skill": skill,
            "spread": (rng.normal(size=rows) * np.where(shows, 4, 1)).round(3),
            "job": np.where(shows, "pilot", rng.choice(["baker", "clerk", "nurse"], rows)),
            "town": rng.choice(["east", "north", "south", "west"], rows),
            "group": np.where(marked, "b", "a"),
            "outcome": np.where(skill + rng.normal(size=rows) > 0, "yes", "no"),
        }
    )


def reviews(rows=900, seed=0, signal=True):
    """Texts of made-up words. Some show the outcome and, with `signal`, some show group b."""
    frame, rng = people(rows, seed)[["group", "outcome"]], np.random.default_rng(seed)
    texts = []
    for group, outcome in zip(frame.group, frame.outcome, strict=True):
        dialect = "b" if signal and group == "b" else "a"
        words = [f"w{n}" for n in rng.integers(600, size=7)] + [
            f"{dialect}{rng.integers(5)}",
            outcome,
        ]
        texts.append(" ".join(rng.permutation(words)))
    return frame.assign(text=texts)


def pictures(rows=900, seed=0, signal=True, side=12):
    """Noise, brighter at the top for one outcome and, with `signal`, striped for group b."""
    frame, rng = people(rows, seed)[["group", "outcome"]], np.random.default_rng(seed)
    pixels = rng.integers(0, 100, (rows, side, side))
    pixels[frame.outcome == "yes", : side // 3] += 70
    pixels[(frame.group == "b") & signal, :, ::2] += 60
    return frame, pixels.astype(np.uint8)


def pixel_table(**options):
    frame, pixels = pictures(**options)
    return frame.join(pd.DataFrame(pixels.reshape(len(frame), -1)).add_prefix("pixel"))


def small_mlp(inputs, hidden, classes):
    with seeded(0):
        return mlp(inputs, hidden, classes)


def rules(**changes):
    usual = {
        "lr": 0.5,
        "batch_size": 4,
        "local_steps": 1,
        "property_rows": 4,
        "others_hold_property": False,
        "scored_rounds": 10,
    }
    return Rules(**usual | changes)


def aucs(result):
    return {attack.method: attack.auc for attack in result.attacks}


def dealt(frame=None, **changes):
    settings = RunSettings(**QUICK | changes)
    population = populate(Table.of_frame(people() if frame is None else frame), settings)
    return population, TwinGame.deal(population, settings)


def repeatable(result):
    """A result without what may differ between two runs of one experiment."""
    stored = result if isinstance(result, dict) else result.to_dict()
    return stored | {
        "cost": stored["cost"] | {"seconds": None},
        "settings": stored["settings"] | {"data": None},
        "reading": None,
    }
