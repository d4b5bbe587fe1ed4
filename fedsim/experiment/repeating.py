"""Runs torch and other libraries so that one seed gives one result."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits

from fedsim.experiment.streams import Stream
from fedsim.models.devices import in_full_precision
from fedsim.models.seeding import seeded


@contextmanager
def repeatably(seed: int, *, one_thread: bool = True) -> Iterator[None]:
    """One thread: faster on small matrices, and results repeat on any number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if one_thread else threads)
    try:
        with (
            threadpool_limits(1 if one_thread else None),
            torch.enable_grad(),
            in_full_precision(),
            seeded(Stream.LIBRARIES.seed(seed)),
        ):
            yield
    finally:
        torch.set_num_threads(threads)
