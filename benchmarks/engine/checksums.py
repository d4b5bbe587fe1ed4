"""What zlib-ng's CRC-32 saves over the standard library's, in CPU time of whole rounds."""

import time
import zlib
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.engine.speed import ours
from fedsim import protocols
from fedsim.aggregation import wire

REPEATS = 7
JOBS = {
    "Plain rounds of 10 clients": partial(ours, 10, 100),
    "Plain rounds of 100 clients": partial(ours, 100, 10),
    "A masked round of 20 clients": partial(protocols.bench, "masked", clients=20, size=10**6),
}


def cpu_seconds(job, crc32):
    with patch.object(wire, "crc32", crc32):
        start = time.process_time()
        job()
        return time.process_time() - start


if __name__ == "__main__":
    torch.set_num_threads(1)
    threadpool_limits(1)
    for name, job in JOBS.items():
        pairs = [
            (cpu_seconds(job, wire.crc32), cpu_seconds(job, zlib.crc32)) for _ in range(REPEATS)
        ]
        fast, standard = np.median(pairs, axis=0)
        print(
            f"{name}: {fast:.3f} s with zlib-ng, {standard:.3f} s with zlib, {standard / fast:.2f}×"
        )
