"""A Ray cluster of two nodes on loopback, which contacts no other host."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

# Unless `ray.init` started it, Ray reports even that its reports are off. "none" is no address.
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "none",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
# `ray start` would not keep a second node on 127.0.0.1.
_CLUSTER = """
import sys
from ray.cluster_utils import Cluster

cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, include_dashboard=False)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def two_nodes():
    """Gives the head's address. Each node has one core."""
    with TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with subprocess.Popen(
            [sys.executable, "-c", _CLUSTER],
            env=os.environ | _QUIET | {"HOME": home, "RAY_TMPDIR": home},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as cluster:
            address = cluster.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address


def noting_nodes(file):
    """A mod that adds a line to the file for each Ray node that it runs on."""

    def mod(message, context, call_next):
        import ray

        if ray.is_initialized() and ray.get_runtime_context().get_task_id():
            with file.open("a") as notes:
                print(ray.get_runtime_context().get_node_id(), file=notes)
        return call_next(message, context)

    return mod
