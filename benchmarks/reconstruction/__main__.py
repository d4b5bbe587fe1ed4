"""How much of a client's records comes back, with the labels unknown.

Name the parts to run: rows, limits, nulls, pictures, steps, text. It needs FEDSIM_DATA.
`pictures` needs the peer of peer.py, and takes a size after it, such as pictures=62x47.
"""

import os
import sys
from pathlib import Path

import numpy as np

import fedsim
from benchmarks.reconstruction.peer import InvertingGradients

SEEDS = range(3)
DATA = Path(os.environ["FEDSIM_DATA"])
EXPERIMENTS = Path(__file__).parents[2] / "experiments"
SERVER = {"attack": "reconstruction", "adversary": "server", "aggregation": "plain", "clients": 2}
ADULT = SERVER | {"data": "adult", "label": "income", "hidden": (100, 100)}
FACES = SERVER | {
    "data": DATA / "lfw/attributes.csv.gz",
    "images": DATA / "lfw/faces.zip",
    "label": "smiling",
    "group": "person",
    "auxiliary_rows": 512,
    "attacked_rounds": 1,
    "threads": 1,
}


def report(name, job, *figures, seeds=SEEDS):
    """Prints each method's means over the seeds, with the control's in brackets."""
    results = [fedsim.run(**job, seed=seed) for seed in seeds]
    print(name, [result.verdict for result in results])
    if blurred := [e for result in results if (e := result.reconstructions[0].mean_picture_psnr)]:
        print(f"  the mean picture: psnr {np.mean(blurred):.3f}")
    for runs in zip(*(result.reconstructions for result in results), strict=True):
        cells = []
        for figure in figures:
            own, control = (
                [getattr(each, figure) or 0 for each in side]
                for side in (runs, [run.control for run in runs])
            )
            spread = f" ± {np.std(own, ddof=1):.3f}" if len(own) > 1 else ""
            cells.append(f"{figure} {np.mean(own):.3f}{spread} ({np.mean(control):.3f})")
        certified, wrong = np.sum([(run.certified, run.certified_wrong) for run in runs], axis=0)
        seconds = np.mean([run.seconds / len(run.by_round) for run in runs])
        tail = f"{certified} certified, {wrong} wrongly, {seconds:.1f} s a batch"
        print(f"  {runs[0].method[:40]}: {', '.join(cells)}; {tail}", flush=True)


def rows():
    for batch in (16, 32, 64):
        report(f"batch {batch}", ADULT | {"batch_size": batch}, "exact", "cells", "labels")


def limits():
    job = ADULT | {"batch_size": 16, "attacked_rounds": 1, "method": ["span", "matching"]}
    masked = {"aggregation": "masked", "adversary": "participant"}
    changes = [
        *({"batch_size": batch} for batch in (128, 512)),
        *(masked | {"clients": clients} for clients in (2, 5, 10, 30)),
        *({"local_steps": steps} for steps in (2, 4, 16)),
        {"warmup": 300},
        {"optimizer": "adam"},
        {"aggregation": "sketch"},
        {"defence": "share:fraction=0.1"},
    ]
    for change in changes:
        report(str(change), job | change, "exact", "cells")


def nulls():
    job = ADULT | {"batch_size": 16}
    report("another batch's update", job | {"placebo": True}, "exact", "cells")
    noise = fedsim.calibrate(epsilon=1, delta=1e-5, steps=3).noise_multiplier
    private = {"aggregation": "masked", "defence": f"dp:noise={noise},clip=0.1,mode=distributed"}
    report("ε = 1", job | private, "exact", "cells")
    faces = FACES | {"batch_size": 8, "image_size": "32x24", "attacked_rounds": 3, "effort": 0.3}
    report("faces, another batch's update", faces | {"placebo": True}, "psnr", "ssim")
    report("faces, ε = 1", faces | private, "psnr", "ssim")


def pictures(size="32x24"):
    job = FACES | {"image_size": size, "method": ["features", "matching", InvertingGradients()]}
    for batch in (1, 4, 8):
        report(
            f"batch {batch}", job | {"batch_size": batch, "effort": 2}, "psnr", "ssim", seeds=[0]
        )


def steps():
    report("5 steps of 8", FACES | {"batch_size": 8, "local_steps": 5}, "psnr", "ssim")


def text():
    job = {"data": EXPERIMENTS / "pretrained-distilgpt2.toml", "threads": 1}
    report("one gradient", job, "exact", "rouge_l", "tokens")
    report("one step at a rate of 0.001", job | {"lr": 0.001}, "exact", "rouge_l", "tokens")
    with_dropout = {"model": "experiments.pretrained:Gpt2WithDropout"}
    report("with dropout", job | with_dropout, "exact", "rouge_l", "tokens")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rows, limits, nulls, pictures, steps, text)}
    for wanted in sys.argv[1:] or parts:
        name, *arguments = wanted.split("=")
        parts[name](*arguments)
