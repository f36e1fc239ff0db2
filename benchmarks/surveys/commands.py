"""Each command, from a new process to its end, with warm kernel caches."""

import subprocess
import sys
import tempfile
import time

from measure import print_header, print_row


def seconds(*arguments):
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, *(each.replace("RUN", folder) for each in arguments)]
            start = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            times.append(time.perf_counter() - start)
    return min(times)


def report():
    print_header("Command", "Seconds")
    print_row("`import torch_geometric`", seconds("-c", "import torch_geometric"))
    print_row("`import pyg_gauge.nn`, which includes that", seconds("-c", "import pyg_gauge.nn"))
    for command in ("--help", "predict CCO"):
        print_row(f"`pyg-gauge {command}`", seconds("-m", "pyg_gauge.cli", *command.split()))
