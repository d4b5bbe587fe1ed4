"""The published experiments and the attacks' targets. Name the parts to run, or none for all.

Needs FEDSIM_DATA. `lfw_paper` takes 40 minutes on one core, and the others minutes each.
"""

import sys
from pathlib import Path

import numpy as np

import fedsim

EXPERIMENTS = Path(__file__).parents[1] / "experiments"
LFW_ROWS = [
    "gender-sunglasses",
    "smile-asian",
    "age-black",
    "race-sunglasses",
    "eyewear-asian",
    "hair-sunglasses",
]
SEEDS = range(5)


def experiment(name):
    return EXPERIMENTS / f"{name}.toml"


def spread(values):
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}"


def show_run(name, result):
    attacks = (
        "{} {} {:.3f} ({:.3f}–{:.3f})".format(a.method, a.mode, a.auc, *a.auc_interval)
        for a in result.attacks
    )
    utility = f"accuracy {result.utility.accuracy:.3f} ({result.utility.majority_baseline:.3f})"
    batch = f"batch {result.adversary.victim_examples}"
    print(name, *attacks, utility, batch, result.verdict, sep=" | ", flush=True)


def show_sweep(name, seeds, **settings):
    result = fedsim.sweep(experiment(name), seeds=seeds, jobs=1, **settings)
    for point in result.points:
        runs = [run for run in result.runs if run.varied == point.varied and not run.error]
        figures = [
            f"{method} {np.mean([run.aucs[method] for run in runs]):.3f}" for method in runs[0].aucs
        ]
        for field in ("precision", "recall", "epsilon_lower_bound"):
            if values := [getattr(run, field) for run in runs if getattr(run, field) is not None]:
                figures.append(
                    f"{field} {np.mean(values):.3f} ({min(values):.3f}–{max(values):.3f})"
                )
        best = "{} {:.3f} ({:.3f}–{:.3f})".format(point.method, point.auc, *point.auc_interval)
        rest = f"accuracy {point.accuracy:.3f}", f"ε {point.epsilon}", f"{point.leaks} leak"
        print(name, point.varied, best, *figures, *rest, sep=" | ", flush=True)
    print(*result.notes, sep="\n")


def lfw_paper():
    for row in LFW_ROWS:
        show_run(row, fedsim.run(experiment(f"lfw-{row}")))


def lfw_strict():
    for row in LFW_ROWS:
        strict = {"game": "strict", "group": "person", "rounds": 450}
        show_run(row, fedsim.run(experiment(f"lfw-{row}"), **strict))


def lfw_participants():
    show_sweep("lfw-participants", 1, quick=True)


def csi():
    show_sweep("csi-sharing", 3, quick=True)


def csi_strict():
    show_sweep(
        "csi-sharing",
        3,
        quick=True,
        game="strict",
        group="author",
        vary={"property": ["region=Antwerpen", "gender=Female", "veracity=truthful"]},
    )


def authorship():
    show_sweep("authorship", 1, quick=True)


def membership():
    show_sweep("foursquare-membership", 5, quick=True)
    show_sweep("location30-membership", 5, vary={"clients": [2, 10]})


def dp():
    show_sweep("dp-few-participants", 3, quick=True)
    show_sweep("location30-membership", 3, quick=True, vary={"dp-sgd.noise": [0.1, 0.5, 1, 4]})


def timing():
    job = {"label": "income", "property": "sex=Female", "clients": 5, "rounds": 300}
    for name, seeds, change in [("joins", SEEDS, {"joins": 190}), ("no change", range(20), {})]:
        found = [fedsim.timing("adult", **job, **change, seed=seed).changes for seed in seeds]
        print(name, [[change.round for change in changes] for changes in found], flush=True)


def gan():
    results = [fedsim.gan(experiment("mnist-gan"), target=digit) for digit in range(10)]
    for field in ("recognised", "control", "judge_accuracy"):
        shares = [getattr(result, field) for result in results]
        print("gan", field, spread(shares), shares, flush=True)


PARTS = [lfw_paper, lfw_strict, lfw_participants, csi, csi_strict, authorship]
PARTS += [membership, dp, timing, gan]

if __name__ == "__main__":
    by_name = {part.__name__: part for part in PARTS}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
