"""Several processes, as torchrun starts them. Here each is given its place by hand, and so can be signalled."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.support import TINY, read_records, spawn, write_pairs
from zhuyi.storage.tensors import read_tensors

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It sends POSIX signals")
SAME = [*TINY, "--set=micro_batches=4", "--set=dropout=0.1", "--set=optimizer=adam"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@contextlib.contextmanager
def group(size, *arguments):
    shared = {"WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "OMP_NUM_THREADS": "1"}
    with contextlib.ExitStack() as stack:
        processes = [spawn(*arguments, env=os.environ | shared | {"RANK": str(rank)}) for rank in range(size)]
        for process in processes:
            stack.enter_context(process)
            stack.callback(process.kill)
        yield processes


def wait_for_step(processes, folder="model"):
    while not (Path(folder, "metrics.jsonl").exists() and len(Path(folder, "metrics.jsonl").read_bytes())):
        assert all(process.poll() is None for process in processes), processes[0].stderr.read()
        time.sleep(0.02)


def assert_same_weights(first, second):
    first, second = (read_tensors(Path(folder, "checkpoint/state.safetensors"))[0] for folder in (first, second))
    for name in first:
        np.testing.assert_allclose(first[name], second[name], atol=1e-4, err_msg=name)


@pytest.mark.slow
def test_two_nodes_with_no_shared_folder_give_the_model_of_one_process(train, pairs):
    """They differ in their threads, and the last step of an epoch has too few micro-batches for both."""
    train("--steps", 25, *SAME, out="alone")
    Path("other").mkdir()
    run = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    run += [f"--master-port={free_port()}"]
    command = ["-m", "zhuyi", "train", "translate", "train.zh", "train.en", "-o", "model", "--steps=25", *SAME]
    nodes = [{"OMP_NUM_THREADS": count, "ZHUYI_CACHE": str(Path(f"cache{count}").absolute())} for count in "21"]
    two, one = ({"env": os.environ | node, "text": True} for node in nodes)
    with subprocess.Popen([*run, "--node-rank=1", *command], cwd="other", stderr=subprocess.PIPE, **two) as other:
        try:
            first = subprocess.run([*run, "--node-rank=0", *command], capture_output=True, timeout=200, **one)
            assert first.returncode == 0 and "on 2 × CPU" in first.stderr, first.stderr
            assert "Plan" not in other.communicate(timeout=60)[1] and other.returncode == 0
        finally:
            other.terminate()
    assert not list(Path("other").iterdir())
    assert_same_weights("alone", "model")
    losses = [[record["loss"] for record in read_records(f"{it}/metrics.jsonl")] for it in ("alone", "model")]
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)


@pytest.mark.parametrize("number, status", [(signal.SIGKILL, 1), (signal.SIGTERM, 130)])
@pytest.mark.slow
def test_a_worker_that_is_stopped_ends_the_run_and_one_process_goes_on(cli, pairs, number, status):
    files = write_pairs("train", pairs[:120])
    with group(2, "train", "translate", *files, "-o", "model", "--steps", 150, "--save-every=0.01s", *SAME) as both:
        wait_for_step(both)
        both[1].send_signal(number)
        assert "zhuyi resume" in both[0].communicate(timeout=60)[1] and both[0].returncode == status
        assert both[1].wait(60) in (-signal.SIGKILL, 130)
    assert cli("resume", "model", "--device=cpu").status == 0
    assert read_records("model/metrics.jsonl")[-1]["step"] == 150
