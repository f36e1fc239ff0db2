"""Running ``pyg-gauge train`` for a benchmark."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import torch


def train_all(runs, jobs=1):
    """The metrics of each run, given as its folder and its arguments. Finished runs are kept."""
    environment = os.environ | {"OMP_NUM_THREADS": str(max(torch.get_num_threads() // jobs, 1))}

    def train(folder):
        command = [sys.executable, "-m", "pyg_gauge.cli", "train", *runs[folder], f"--out={folder}"]
        subprocess.run(command, check=True, env=environment, stdout=sys.stderr)
        return json.loads((folder / "metrics.json").read_text())

    with ThreadPoolExecutor(jobs) as pool:
        return list(pool.map(train, runs))
