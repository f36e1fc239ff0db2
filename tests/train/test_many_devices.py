import json
import os
import socket
import subprocess
import sys

import pytest
import torch
import two_processes
from line_task import begin, line_task

from pyg_gauge.train import fit

# As inside the second of three tasks, none of which is ours to follow
SLURM = {
    "SLURM_JOB_ID": "1",
    "SLURM_JOB_NAME": "job",
    "SLURM_NTASKS": "3",
    "SLURM_NTASKS_PER_NODE": "3",
    "SLURM_PROCID": "1",
    "SLURM_LOCALID": "1",
    "SLURM_NODEID": "0",
    "SLURM_NODELIST": "127.0.0.1",
}
LOOPBACK = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}


def start(folder, options, stop_at=0, **variables):
    command = [sys.executable, two_processes.__file__, json.dumps(options), str(stop_at)]
    environment = os.environ | LOOPBACK | SLURM | variables
    return subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True)


def finish(process, status=0):
    # The pipe closes once the process that Lightning started has ended too.
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == status, errors
    assert "Traceback" not in errors
    return errors


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return two_processes.train({"steps": 12, "out": tmp_path_factory.mktemp("alone")})


def test_a_signal_stops_two_processes_and_two_machines_resume(tmp_path, alone):
    errors = finish(start(tmp_path, {"steps": 12, "devices": 2}, stop_at=5), status=143)
    assert errors.count("Stopped by SIGTERM") == 1

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    options = {"steps": 12, "nodes": 2}
    nodes = [start(tmp_path, options, MASTER_PORT=port, NODE_RANK=rank) for rank in "01"]
    try:
        for node in nodes:
            finish(node)
    finally:
        for node in nodes:
            node.kill()

    assert os.listdir(tmp_path / "runs") == ["tiny"]
    gradients, batches, expected = alone
    first, second = (torch.load(tmp_path / f"runs/tiny/rank{rank}.pt") for rank in (0, 1))
    assert [sorted(a + b) for a, b in zip(first[1], second[1], strict=True)] == [
        sorted(batch) for batch in batches[5:]
    ]
    for rank_gradients, _, results in (first, second):
        torch.testing.assert_close(rank_gradients, gradients[5:], rtol=1e-3, atol=1e-5)
        assert results["processes"] == 2
        assert results["test"] == pytest.approx(expected["test"], rel=1e-5)


def test_two_processes_follow_one_clock(tmp_path, alone):
    finish(start(tmp_path, {"minutes": 0.02, "devices": 2, "out": "."}))
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    for gradients, batches, results in (first, second):
        torch.testing.assert_close(gradients[0], alone[0][0])
        assert len(batches) == results["steps"] == first[2]["steps"]
        assert results["test"]["square"] == pytest.approx(sum(n**2 for n in range(37)) / 37)
        assert results["test"] == first[2]["test"]


@pytest.mark.parametrize(
    "variables",
    [SLURM, {"TORCHELASTIC_RUN_ID": "1", "LOCAL_RANK": "1", "RANK": "1", "WORLD_SIZE": "2"}],
    ids=["slurm", "torchrun"],
)
def test_a_scheduler_changes_nothing(tmp_path, monkeypatch, variables):
    expected = fit(line_task()[0], out=tmp_path / "plain", steps=8)["test"]
    begin(line_task()[0], tmp_path / "other", seed=1)
    (tmp_path / "other/last.ckpt").rename(tmp_path / "hpc_ckpt_1.ckpt")
    monkeypatch.chdir(tmp_path)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    task, seen = line_task()
    assert (fit(task, out=".", steps=8)["test"], len(seen)) == (expected, 8)
    assert (tmp_path / "metrics.json").exists()


def test_several_machines_need_a_place_to_meet(tmp_path, monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    for name in ("MASTER_PORT", "NODE_RANK", "GROUP_RANK"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ValueError, match="set MASTER_PORT, NODE_RANK"):
        fit(line_task()[0], out=tmp_path, nodes=2)
