"""Stops a run part of the way through, in this process or with a real signal."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest


class KilledError(BaseException):
    pass


def killed_at(step):
    def progress(done, total):
        if done == step:
            raise KilledError

    return progress


def interrupted(command, data, job, file, step):
    with pytest.raises(KilledError):
        command(data, **job, checkpoint=file, checkpoint_every=0, progress=killed_at(step))


def start(folder, *arguments):
    command = [sys.executable, "-m", "fedsim", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell starts background jobs with Ctrl-C ignored. Children inherit that, but no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return psutil.Popen(command, cwd=folder, start_new_session=True, text=True, **pipes)


def wait_for(file, process):
    while not file.exists():
        with suppress(psutil.TimeoutExpired):
            assert process.wait(0.02) is None, process.stderr.read()


def stop(process, how):
    """Signals the whole group, as a terminal does. Gives stderr and the processes that are left."""
    family = process.children(recursive=True)
    os.killpg(process.pid, how)
    try:
        errors = process.communicate(timeout=120)[1]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    alive = psutil.wait_procs(family, timeout=30, callback=None)[1] if family else []
    return errors, [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]
