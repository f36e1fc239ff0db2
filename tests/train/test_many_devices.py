import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch


def test_two_processes_equal_one(tmp_path):
    program = Path(__file__).with_name("two_processes.py")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    for devices in "12":
        command = [sys.executable, program, devices, tmp_path / devices]
        # The pipe closes once the process that Lightning started has ended too.
        subprocess.run(command, env=environment, check=True, timeout=300, stdout=subprocess.PIPE)
    gradient, batches, _ = torch.load(tmp_path / "1/rank0.pt")
    first, second = (torch.load(tmp_path / f"2/rank{rank}.pt") for rank in (0, 1))

    for rank_gradient, rank_batches, results in (first, second):
        torch.testing.assert_close(rank_gradient, gradient)
        assert len(rank_batches) == results["steps"] == first[2]["steps"]
        assert results["test"]["square"] == pytest.approx(sum(n**2 for n in range(37)) / 37)
        assert results["test"] == first[2]["test"]
    assert sorted(first[1][0] + second[1][0]) == sorted(batches[0])
