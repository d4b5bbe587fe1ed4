"""Audits of Flower's own example apps, with local stand-ins for their data.

python -m benchmarks.apps [examples] [tabular] [placebo] [speed] [dp]

It needs FEDSIM_DATA, and FEDSIM_APPS, which is the folder examples/ of Flower's repository.
"""

import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ |= {"HF_DATASETS_OFFLINE": "1", "HF_HUB_OFFLINE": "1", "HF_EVALUATE_OFFLINE": "1"}

import numpy as np

import fedsim
from benchmarks.apps import stand_ins
from fedsim.federation.apps import loading, serving
from fedsim.federation.grid import InProcessGrid
from fedsim.models.seeding import repeatably

SEEDS = range(3)
CENSUS_APP = Path(__file__).parents[2] / "examples/census_app"
APPS = {
    "fl-tabular": (stand_ins.census, {"clients": 10}),
    "quickstart-sklearn": (stand_ins.iris, {"clients": 2}),
    "quickstart-pytorch": (stand_ins.pictures, {"clients": 5}),
    "opacus": (stand_ins.pictures, {"clients": 5}),
    "flower-secure-aggregation": (
        stand_ins.pictures,
        {"clients": 5, "run_config": "is-demo=false"},
    ),
    "quickstart-huggingface": (stand_ins.reviews, {"clients": 4}),
}


def prepared(name, **options):
    app = shutil.copytree(
        Path(os.environ["FEDSIM_APPS"], name), Path(work) / f"{time.time_ns()}" / name
    )
    APPS[name][0](app, **options)
    return app


def best_auc(result):
    return max(attack.auc for attack in result.attacks)


def examples():
    for name, (_, settings) in APPS.items():
        result = fedsim.run(prepared(name), **settings)
        control = f"{result.control.auc:.2f}" if result.control and result.control.auc else ""
        figures = result.rows.victim, f"{best_auc(result):.2f}", result.verdict, control
        print("|", name, "|", *(f"{each} |" for each in figures), result.cost.seconds, flush=True)


def tabular():
    app = prepared("fl-tabular")
    for candidates in (128, 400, None):
        results = [fedsim.run(app, clients=4, candidates=candidates, seed=seed) for seed in SEEDS]
        aucs, verdicts = list(map(best_auc, results)), Counter(each.verdict for each in results)
        figure = f"{np.mean(aucs):.3f} ± {np.std(aucs, ddof=1):.3f}"
        print(f"| {results[0].rows.victim:,} | {figure} | {dict(verdicts)} |", flush=True)


def placebo():
    job = {"clients": 2, "rounds": 2, "candidates": 200, "auxiliary_rows": 128, "placebo": True}
    print(Counter(fedsim.run(CENSUS_APP, **job, seed=seed).verdict for seed in range(100)))


def dp():
    """The app's accountant is new in each round, so the ε that it reports is that of one round."""
    from fedsim.defences.accounting import epsilon

    app, steps = prepared("opacus"), 10  # A client has 320 rows, in batches of 32.
    for victim, noise in enumerate((1.0, 1.5)):
        result = fedsim.audit(app, clients=5, victim=victim)
        spent = [epsilon(noise, 1e-5, steps=steps * each, sample_rate=1 / steps) for each in (1, 3)]
        print("|", victim, "|", noise, "|", *(f"{each:.2f} |" for each in spent), end=" ")
        print(
            f"{result.lower_bound:.2f} | {result.gaussian_lower_bound} |", result.unit, flush=True
        )


def timed(work):
    """In seconds of wall time, and of this process's CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return np.array([time.perf_counter() - wall, time.process_time() - cpu])


def alone(folder, clients):
    with (
        repeatably(0),
        loading.opened(folder, {}, None) as app,
        serving.quiet_and_in_order(clients),
    ):
        InProcessGrid(app.client, clients, app.run_config).serve(app.server)


def speed():
    app = prepared("quickstart-pytorch", rows=50_000)
    own, audit = timed(lambda: alone(app, 4)), timed(lambda: fedsim.run(app, clients=4))
    print("quickstart-pytorch alone", own.round(), "audited", audit.round(), (audit / own).round(2))
    command = [sys.executable, "-m", "fedsim", "run", CENSUS_APP]
    audit = timed(lambda: subprocess.run(command, check=True, capture_output=True))[0]
    copy = shutil.copytree(CENSUS_APP, Path(work) / "census_app")
    command = ["bash", CENSUS_APP.parent / "flower_app/run.sh", copy, "10"]
    flower = timed(lambda: subprocess.run(command, cwd=work, check=True, capture_output=True))[0]
    print(f"census_app under flwr run {flower:.0f} s, audited {audit:.0f} s, {audit / flower:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (examples, tabular, placebo, speed, dp)}
    with TemporaryDirectory() as work:
        for wanted in sys.argv[1:] or parts:
            parts[wanted]()
