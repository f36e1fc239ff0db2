"""One force call of the default force model through ASE, beside another checkout of this package.

Each side runs in a process of its own, on one thread, and they take turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from measure import describe_machine, print_header, print_row

MOLECULES = "CH3CH2OH", "C6H6", "trans-butane"
PROGRAM = """
import json, statistics, sys, time
import numpy as np
from ase.build import molecule
from ase.calculators.emt import EMT
from pyg_gauge import models, train

frames = [molecule("CH3CH2OH") for _ in range(20)]
for seed, frame in enumerate(frames):
    frame.rattle(0.05, seed)
    frame.calc = EMT()
    frame.get_forces()
model = train.atoms_task(frames).model  # each checkout's own default
calculator, generator = models.Calculator(model), np.random.default_rng(0)
for name in map(str.strip, sys.stdin):
    atoms, times = molecule(name), []
    start, atoms.calc = atoms.get_positions(), calculator
    for _ in range(200):
        atoms.positions = start + generator.normal(0, 0.03, start.shape)
        before = time.perf_counter()
        atoms.get_forces()
        times.append(time.perf_counter() - before)
    print(json.dumps([len(atoms), 1000 * statistics.median(times)]), flush=True)
"""


def start(checkout):
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=checkout, env=environment, **pipes)


def time_calls(process, name):
    print(name, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="such as from 'git worktree add DIR 95a869e'")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(describe_machine())
    print_header("Molecule", "Atoms", "Baseline, ms", "Ours, ms", "Ratio")
    with (
        start(options.baseline.resolve()) as theirs,
        start(Path(__file__).resolve().parents[1]) as ours,
    ):
        for name in MOLECULES:
            rounds = []
            for _ in range(options.rounds):
                (atoms, before), (_, now) = (time_calls(each, name) for each in (theirs, ours))
                rounds.append((before, now, before / now))
            print_row(name, atoms, *map(statistics.median, zip(*rounds, strict=True)))
