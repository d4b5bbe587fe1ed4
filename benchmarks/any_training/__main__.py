"""Audits of training that the layer-wise attacks cannot read, each over three seeds.

Name the parts to run: blind, adam, zoo, placebo, pretrained. It needs FEDSIM_DATA.
"""

import os
import resource
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import fedsim
import fedsim.flower  # It switches off Flower's telemetry.
from benchmarks.any_training import models

SEEDS = range(3)
DATA = Path(os.environ["FEDSIM_DATA"])
EXPERIMENTS = Path(__file__).parents[2] / "experiments"
ADULT = {"data": "adult", "label": "income", "property": "sex=Female"}
LOCATION = {"data": DATA / "location30/location30.csv.gz", "label": "label", "attack": "membership"}
FACES = {
    "data": DATA / "lfw/attributes.csv.gz",
    "images": DATA / "lfw/faces.zip",
    "image_size": "32x24",
    "label": "smiling",
    "group": "person",
    "attack": "membership",
}
OPTIMIZERS = {"sgd": 0.1, "sgd:momentum=0.9": 0.02, "adam": 0.001}


def squashed_table():
    """Its one feature tells the sex, and six of that feature's cells are 1e300."""
    rng = np.random.default_rng(0)
    female = rng.random(3_000) < 0.5
    height = np.where(female, 160, 180) + rng.normal(0, 3, 3_000)
    height[rng.choice(3_000, 6, replace=False)] = 1e300
    sex = np.where(female, "Female", "Male")
    return pd.DataFrame({"height": height, "sex": sex, "income": rng.integers(2, size=3_000)})


def one_run(job, seed):
    try:
        result = fedsim.run(**job, seed=seed)
    except fedsim.InputError as error:
        return "refused", np.nan, str(error)
    best = max(result.attacks, key=lambda attack: attack.auc)
    return result.verdict, best.auc, best.method


def table(jobs):
    """Prints each job's mean best AUC, and then the count of each verdict."""
    calls = (delayed(one_run)(job, seed) for job in jobs.values() for seed in SEEDS)
    finished, counts = Parallel(-1, return_as="generator")(calls), Counter()
    for name in jobs:
        verdicts, aucs, methods = zip(*(next(finished) for _ in SEEDS), strict=True)
        counts.update(verdicts)
        said = ", ".join(f"{count} {verdict}" for verdict, count in Counter(verdicts).items())
        figure = f"{np.mean(aucs):.3f} ± {np.std(aucs, ddof=1):.3f}"
        print(f"| {name} | {figure} | {', '.join(dict.fromkeys(methods))} | {said} |", flush=True)
    print(dict(counts))


def blind():
    from flwr.serverapp.strategy import FedAdam, FedAvgM

    served = ADULT | {"clients": 5, "rounds": 130}
    pair = {"clients": 2, "rounds": 40, "candidates": 300}
    table(
        {
            "LSTM": ADULT | {"model": models.one_step_lstm},
            "LoRA": LOCATION | pair | {"model": models.Lora},
            "Pooled convolutions": FACES
            | {"model": models.pooled_convolutions, "clients": 2, "rounds": 30, "candidates": 200},
            "weight_norm": ADULT | {"model": models.weight_norm, "rounds": 150},
            "FedAvgM": served | {"strategy": FedAvgM(server_momentum=0.9)},
            "FedAdam": served | {"strategy": FedAdam(eta=0.01)},
            "Cells of 1e300": ADULT | {"data": squashed_table()},
            "lr 1e-9, property": ADULT | {"lr": 1e-9, "rounds": 100},
            "lr 1e-9, membership": ADULT | {"lr": 1e-9, "rounds": 100, "attack": "membership"},
        }
    )


def adam():
    job = LOCATION | {"optimizer": "adam", "local_epochs": 1, "candidates": 400}
    job |= {"auxiliary_rows": 800}
    table(
        {
            f"{model.__name__}, {clients} clients, {rounds} rounds": job
            | {"model": model, "clients": clients, "rounds": rounds}
            for clients, rounds in ((2, 10), (10, 10), (10, 40))
            for model in (models.mlp, models.Lora, models.Convolutions)
        }
    )


def zoo(**changes):
    job = LOCATION | {"clients": 2, "local_epochs": 1, "rounds": 4, "candidates": 128}
    job |= {"auxiliary_rows": 128, **changes}
    table(
        {
            f"{model.__name__}, {optimizer}": job
            | {"model": model, "optimizer": optimizer, "lr": lr}
            for model in models.ZOO
            for optimizer, lr in OPTIMIZERS.items()
        }
    )


def placebo():
    zoo(placebo=True)


def pretrained():
    for name in ("resnet", "distilbert"):
        for seed in SEEDS:
            wall, cpu = time.perf_counter(), time.process_time()
            outcome = one_run({"data": EXPERIMENTS / f"pretrained-{name}.toml"}, seed)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            times = f"{time.perf_counter() - wall:.0f} s, {time.process_time() - cpu:.0f} s of CPU"
            print(name, seed, *outcome, f"{times}, peak so far {peak:.1f} GB", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (blind, adam, zoo, placebo, pretrained)}
    for wanted in sys.argv[1:] or parts:
        parts[wanted]()
