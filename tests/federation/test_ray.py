"""The flower engine. Starting Ray is slow, so each test asks several things of one start."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import fedsim
from fedsim.federation import cluster
from tests.interruptions import interrupted, start, stop, wait_for
from tests.leakage.examples import tiring_mod, with_dropout
from tests.manual.pages import DOCS, lines, needs_ray_or_gpu
from tests.manual.reader import Reader
from tests.ray_support import free_port, two_nodes
from tests.support import QUICK, QUICK_FLAGS, people, repeatable

SHORT = QUICK | {"rounds": 16, "clients": 5}
ROOT = Path(__file__).parents[2]


def without_engine(result):
    stored = repeatable(result)
    where = ("engine", "ray_address", "save_model")
    return stored | {"settings": {k: v for k, v in stored["settings"].items() if k not in where}}


def noting_nodes(file):
    def mod(message, context, call_next):
        import ray

        if ray.is_initialized() and ray.get_runtime_context().get_task_id():
            with file.open("a") as notes:
                print(ray.get_runtime_context().get_node_id(), file=notes)
        return call_next(message, context)

    return mod


def type_the_manuals_commands(cli, address):
    """Those that need Ray, with our cluster for the page's."""
    page = DOCS / "scaling.md"
    with Reader(page, cli) as reader:
        typed = [line for line in lines(page) if needs_ray_or_gpu(reader.prepare(line))]
        for line in typed:
            words = [address if re.fullmatch(r"[\d.]+:\d+", word) else word for word in line.words]
            assert "--ray-address" not in words or address in words
            reader.type(replace(line, words=words))
    return len(typed)


def test_the_manuals_commands_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with two_nodes() as address:
        assert type_the_manuals_commands(cli, address) == 3


def test_a_cluster_of_two_nodes_gives_the_local_engines_results(tmp_path):
    notes, models = tmp_path / "nodes", [tmp_path / f"{at}.safetensors" for at in range(2)]
    defences = ["dp:noise=0.01,clip=1,mode=distributed", "share:fraction=0.5"]
    job = SHORT | {"model": with_dropout, "mod": [tiring_mod, noting_nodes(notes)]}
    job |= {"defence": defences, "dropout": 0.1}
    sweep = SHORT | {"vary": {"clients": [2, 3, 2_000]}, "seeds": 2, "mod": noting_nodes(notes)}
    sweep.pop("clients")
    with two_nodes() as address:
        # It begins on the local engine, and ends on the cluster.
        interrupted(fedsim.run, people(), job, file := tmp_path / "run.safetensors", 5)
        remote = fedsim.run(
            people(), **job, ray_address=address, checkpoint=file, save_model=models[0]
        )
        assert len(set(notes.read_text().split())) == 2
        notes.unlink()
        spread = fedsim.sweep(people(), **sweep, ray_address=address, out=tmp_path / "sweep")
        assert len(set(notes.read_text().split())) == 2
        with pytest.raises(fedsim.InputError, match=r"^Training diverged"):
            fedsim.run(people(), **SHORT, lr=1e6, local_steps=4, ray_address=address)
    local = fedsim.run(people(), **job, save_model=models[1])
    assert (remote.settings["engine"], without_engine(remote)) == ("flower", without_engine(local))
    np.testing.assert_equal(*map(load_file, models))
    here = fedsim.sweep(people(), **sweep, jobs=1)
    assert [(run.aucs, run.error) for run in spread.runs] == [
        (run.aucs, run.error) for run in here.runs
    ]
    assert [bool(run.error) for run in spread.runs] == [False] * 4 + [True] * 2
    assert len(list((tmp_path / "sweep" / "runs").iterdir())) == 4


def test_a_ray_of_its_own_carries_a_strategys_replies_and_contacts_no_other_host(people_csv, cli):
    words = ["run", people_csv, *QUICK_FLAGS, "--set", "rounds=16", "--json"]
    words += ["--aggregation", "plain", "--strategy", "FedMedian"]
    trace, command = people_csv.with_name("trace"), [sys.executable, "-m", "fedsim", *words]
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,bind,sendto",
        "-o",
        trace,
    ]
    can_trace = shutil.which("strace") and subprocess.run([*strace, "true"]).returncode == 0
    done = subprocess.run(
        [*strace * bool(can_trace), *command, "--engine", "flower"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert without_engine(json.loads(done.stdout)) == without_engine(json.loads(cli(*words)[1]))
    if not can_trace:
        pytest.skip("strace is needed to see which hosts are contacted")
    hosts = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text()))
    assert "127.0.0.1" in hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_ctrl_c_leaves_no_process_of_rays_and_no_report(people_csv):
    file = people_csv.with_name("run.safetensors")
    words = ["run", people_csv, *QUICK_FLAGS, "--set", "rounds=9999", "--out", "out"]
    process = start(file.parent, *words, "--engine", "flower", "--checkpoint", file)
    wait_for(file, process)
    assert len(process.children(recursive=True)) > 3
    assert (stop(process, signal.SIGINT), process.returncode) == (("", []), 130)
    assert set(file.parent.iterdir()) == {file, people_csv}


def test_the_example_app_runs_under_flwr_run():
    settings = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PORT": str(free_port()),
    }
    script = ROOT / "examples" / "flower_app" / "run.sh"
    done = subprocess.run(
        [script], env=os.environ | settings, capture_output=True, text=True, timeout=300
    )
    assert "slopes [1.0, -2.0, 0.5], intercept 3.00" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ray_address": "head"}, "HOST:PORT"),
        ({"ray_address": "ray://127.0.0.1:10001"}, "HOST:PORT"),
        ({"ray_address": "127.0.0.1:99999"}, "HOST:PORT"),
        ({"ray_address": "127.0.0.1:1", "engine": "local"}, "is for --engine flower"),
        ({"engine": "ray"}, "'local' or 'flower'"),
    ],
)
def test_a_wrong_engine_or_address_is_refused(settings, message):
    with pytest.raises(fedsim.InputError, match=message):
        fedsim.run(people(), **SHORT, **settings)


def test_an_address_where_nothing_listens_is_refused_at_once():
    with pytest.raises(fedsim.InputError, match="No Ray cluster answers"):
        fedsim.run(people(), **SHORT, ray_address=f"127.0.0.1:{free_port()}")


def test_so_is_one_where_something_else_does(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        with pytest.raises(fedsim.InputError, match="not a Ray head"):
            fedsim.run(people(), **SHORT, ray_address=address)


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(cluster, "find_spec", lambda name: None)
    with pytest.raises(fedsim.InputError, match=r"\[ray\]"):
        fedsim.run(people(), **SHORT, engine="flower")
