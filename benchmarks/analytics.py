"""The accuracy of the private analytics. Name the parts to run, or none for all.

`recommend` and `locations` need FEDSIM_DATA. `encrypted_median` takes minutes.
"""

import sys
from pathlib import Path

import numpy as np

import fedsim
from fedsim.report import terminal

EXPERIMENTS = Path(__file__).parents[1] / "experiments"


def recommend():
    result = fedsim.recommend(EXPERIMENTS / "movietweetings-recommend.toml")
    terminal.show(result)
    print(*result.by_size, sep="\n")


def median():
    job = {"data": EXPERIMENTS / "hsdir-median.toml", "unencrypted": True, "reporters": 1}
    for changes in [{"depth": 3, "width": 55}, {}, {"epsilon": 10}, {"epsilon": 1}]:
        runs = [fedsim.median(**job, **changes, seed=seed) for seed in range(20)]
        errors = [run.quantiles[0].relative_error for run in runs]
        print(changes, f"mean error {np.mean(errors):.2%}, largest {max(errors):.2%}")
    print("sensitivities", [each.sensitivity for each in runs[0].revealed])


def encrypted_median():
    encrypted, clear = (
        fedsim.median(EXPERIMENTS / "hsdir-median.toml", unencrypted=skip) for skip in (False, True)
    )
    terminal.show(encrypted)
    print(
        "the same as unencrypted:",
        (encrypted.median, encrypted.revealed) == (clear.median, clear.revealed),
    )


def counts():
    result = fedsim.counts(EXPERIMENTS / "flu-counts.toml", quick=True, seed=0)
    print(result.finding, result.noise_deviation, result.spending)
    print("flu", [(week.counts[0], week.exact[0]) for week in result.histograms])


def locations():
    terminal.show(fedsim.locations(EXPERIMENTS / "foursquare-locations.toml"))


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (recommend, median, encrypted_median, counts, locations)
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
