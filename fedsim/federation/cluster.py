"""Starts Ray on this machine, or joins the user's cluster, and contacts no other host."""

import logging
import math
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from fedsim.core import telemetry
from fedsim.core.errors import InputError

PICKLE_FIX = "Let them hold no open file, lock or connection."

_CONNECT_SECONDS = 10
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
_FIX = "Give the HOST:PORT that `ray start --head` printed, from a machine in that cluster."


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """A session that the caller has opened with `ray.init` is used, and left open."""
    if find_spec("ray") is None:
        raise InputError(
            "--engine flower needs Ray. Install fedsim with its extra: pip install '.[ray]'."
        )
    import ray

    if ray.is_initialized():
        if address:
            raise InputError("This program has already joined a Ray cluster. Drop ray_address.")
        with _failures_as_input():
            yield
        return
    with TemporaryDirectory(prefix="fedsim-") as home:
        try:
            _join(address, Path(home))
            with _failures_as_input():
                yield
        finally:
            ray.shutdown()


def free_cores() -> int:
    """On a busy cluster one all the same, which then waits its turn."""
    import ray

    if not ray.cluster_resources().get("CPU"):
        raise InputError("The Ray cluster has no CPUs. Add a node, or start one with --num-cpus.")
    return max(1, int(ray.available_resources().get("CPU", 0)))


def gpu_share(workers: int) -> float:
    """What each of so many workers gets of one GPU."""
    import ray

    if not (gpus := ray.cluster_resources().get("GPU")):
        raise InputError("The Ray cluster has no GPU. Use --device cpu.")
    # Ray counts in ten-thousandths.
    return float(10_000 // math.ceil(workers / gpus) / 10_000)


def _join(address: str | None, home: Path) -> None:
    import ray
    from ray._private import ray_constants

    workers = {
        # They import the user's own modules from where this process finds them.
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in [*sys.path, "."]),
        **telemetry.SWITCHES,
    }
    changes = dict(_QUIET)
    if address is None:
        # Unless this file is in its home, Ray asks cloud metadata addresses who its provider is.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        changes["HOME"] = changes["USERPROFILE"] = str(home)
        workers["HOME"] = workers["USERPROFILE"] = str(Path.home())
    on_loopback = address is None or _reach(address).is_loopback
    # Despite its name, this makes Ray on any system listen on 127.0.0.1 alone, and stops it from
    # finding its own address by the route to a public name server.
    changes["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = str(int(not on_loopback))
    try:
        with (
            patch.dict(os.environ, changes),
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", not on_loopback),
        ):
            ray.init(
                address or "local",  # Without one, Ray would take RAY_ADDRESS or the last cluster.
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": workers},
            )
    except (OSError, RuntimeError, ValueError) as error:
        what, fix = (f"join {address}", _FIX) if address else ("start", "Use --engine local.")
        raise InputError(f"Ray could not {what}: {' '.join(str(error).split())} {fix}") from None


def _reach(address: str) -> IPv4Address | IPv6Address:
    """Refuses an address where no head node listens, which Ray would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS) as link:
            peer = ip_address(link.getpeername()[0])
    except (OSError, UnicodeError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}. {_FIX}") from None
    if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true") and not _is_head(address):
        raise InputError(f"What answers at {address} is not a Ray head node's main port. {_FIX}")
    return peer


def _is_head(address: str) -> bool:
    import grpc

    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId")(b"", _CONNECT_SECONDS)
        except grpc.RpcError as error:
            return bool(error.code() == grpc.StatusCode.UNAUTHENTICATED)
    return True


@contextmanager
def _failures_as_input() -> Iterator[None]:
    from ray.exceptions import RayError

    try:
        yield
    except RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise InputError(
            f"A Ray worker failed: {cause.rstrip('.')}. Each node needs enough memory, the same "
            "Python and fedsim, and your own modules under the same path."
        ) from None
