"""What is not a time: peak memory, whether the engines agree, and whether an install works."""

import resource
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

import fedsim
from benchmarks.engine.workload import CLASSES, HIDDEN, PIXELS, rng
from tests.ray_support import two_nodes

ROOT = Path(__file__).parents[2]
_BYTES_PER_UNIT = 1 if sys.platform == "darwin" else 1024
_ROWS, _STEPS = 60_000, 5_000
# The bundled digits are too few for 100 clients.
_AUDITS = {
    "mnist": {"label": "digit", "attack": "membership", "hidden": [HIDDEN], "model": "mlp"},
    "adult": {"label": "income", "property": "sex=Female"},
}


def _peak_of_many_clients():
    frame = pd.DataFrame(rng.random((_ROWS, PIXELS), np.float32)).add_prefix("x")
    frame["label"] = rng.integers(CLASSES, size=_ROWS)
    # The victim is in one round in a hundred, too few for the property game.
    job = {"label": "label", "hidden": [HIDDEN], "attack": "membership"}
    fedsim.run(frame, **job, clients=10_000, clients_per_round=100)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _BYTES_PER_UNIT


def memory():
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        peak = process.submit(_peak_of_many_clients).result()
    what = (
        f"Peak memory of 10,000 clients, 100 a round: a masked membership audit of {_ROWS:,} rows"
    )
    return what, f"{peak / 1e9:.2f} GB", "", ""


def _trained(data, clients, **where):
    with TemporaryDirectory() as folder:
        job = _AUDITS[data] | {"clients": clients, "rounds": _STEPS // clients}
        file = Path(folder, "model.safetensors")
        result = fedsim.run(data, **job, save_model=file, **where)
        return np.concatenate([each.ravel() for each in load_file(file).values()]), result.verdict


def agreement(data, clients):
    """The local engine batches the clients' steps, and so may round differently."""
    weights, verdict = _trained(data, clients)

    def compared(place, **where):
        other, other_verdict = _trained(data, clients, **where)
        gap = np.linalg.norm(other - weights) / np.linalg.norm(weights)
        what = f"An audit of `{data}` with {clients} clients on {place}, beside the local engine"
        return what, other_verdict, verdict, f"Models differ by {gap:.0e}"

    yield compared("Ray", engine="flower")
    with two_nodes() as address:
        yield compared("a two-node cluster", ray_address=address)


def installs():
    """Into a new environment, with the last commit."""
    with TemporaryDirectory() as folder:
        programs, empty = Path(folder, "env", "bin"), Path(folder, "empty")
        subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
        url = f"git+{ROOT.as_uri()}"

        def pip(*arguments):
            subprocess.run([programs / "pip", "--quiet", *arguments], check=True, cwd=folder)

        pip("wheel", "--no-deps", url)
        for name, source in [("a built wheel", *Path(folder).glob("*.whl")), ("a git URL", url)]:
            pip("install", "--constraint", ROOT / "constraints.txt", source)
            (place := empty / name).mkdir(parents=True)
            subprocess.run(
                [programs / "fedsim", "demo"], check=True, cwd=place, capture_output=True
            )
            verdict = fedsim.load(place / "fedsim-demo").verdict
            yield f"`fedsim demo` in an empty folder, installed from {name}", verdict, "", ""
            pip("uninstall", "--yes", "fedsim")


def rows():
    yield memory()
    yield from agreement("mnist", 10)
    yield from agreement("adult", 100)
    yield from installs()
