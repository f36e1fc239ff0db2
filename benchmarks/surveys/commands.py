"""Each command, from a new process to its end, with warm kernel caches."""

import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import ase.io
from ase.build import bulk
from ase.calculators.emt import EMT
from measure import print_header, print_row

from .data import write_meshes


def seconds(*arguments, repeats=3):
    times = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, *(each.replace("RUN", folder) for each in arguments)]
            start = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            times.append(time.perf_counter() - start)
    return min(times)


def write_inputs(folder):
    frames = [bulk("Cu", cubic=True) for _ in range(100)]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.1, seed=seed)
        atoms.calc = EMT()
        atoms.get_forces()
    ase.io.write(folder / "copper.xyz", frames)
    names = [f"{c}/{'train' if n else 'test'}/{n}.obj" for c in "ab" for n in range(10)]
    write_meshes([folder / "shapes" / name for name in names])
    with tarfile.open(folder / "shrec_16.tar.gz", "w:gz") as archive:
        archive.add(folder / "shapes", "shapes")


def report():
    print_header("Command", "Seconds")
    timed = "import time, torch_geometric; t = time.time(); import pyg_gauge.nn"
    command = sys.executable, "-c", f"{timed}; print(time.time() - t)"
    print_row("`import pyg_gauge.nn`, after PyG", float(subprocess.check_output(command)))
    for module in ("torch_geometric", "torch_geometric, lightning"):
        print_row(f"`import {module}`", seconds("-c", f"import {module}"))
    for command in ("--help", "predict CCO"):
        print_row(f"`pyg-gauge {command}`", seconds("-m", "pyg_gauge.cli", *command.split()))
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        for task, *inputs in (
            ("qm9",),
            ("ico-mnist",),
            ("atoms", f"{folder}/copper.xyz"),
            ("meshes", f"{folder}/shapes"),
            ("shrec11", f"--root={folder}"),
        ):
            command = "-m", "pyg_gauge.cli", "train", task, *inputs, "--steps=1", "--out=RUN"
            print_row(f"`pyg-gauge train {task} --steps 1`", seconds(*command, repeats=2))
