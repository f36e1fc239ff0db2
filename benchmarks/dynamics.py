"""A trained potential in ASE: its drift in NVE dynamics, or its cost on large crystals."""

import argparse
import time
from functools import partial

import ase.build
import ase.io
import numpy as np
import psutil
from ase import units
from ase.md.velocitydistribution import thermalize_momenta
from ase.md.verlet import VelocityVerlet
from measure import describe_machine, milliseconds, peak_megabytes, print_header, print_row

from pyg_gauge.models import Calculator


def drift(calculator, structure):
    """10 ps in steps of 0.5 fs, from velocities at 300 K."""
    atoms, energies = ase.io.read(structure, 0), []
    atoms.calc = calculator
    thermalize_momenta(atoms, temperature_K=300, rng=np.random.default_rng(0))
    dynamics = VelocityVerlet(atoms, 0.5 * units.fs)
    dynamics.attach(lambda: energies.append(1000 * atoms.get_total_energy() / len(atoms)))
    start = time.perf_counter()
    dynamics.run(20_000)
    step = (time.perf_counter() - start) / 20
    print_header("Drift in 10 ps, meV an atom", "Largest departure", "ms a step")
    slope = np.polyfit(np.linspace(0, 1, len(energies)), energies, 1)[0]
    print_row(abs(slope), np.abs(np.array(energies) - energies[0]).max(), step)


def scaling(calculator):
    print_header("Atoms", "Seconds", "µs an atom", "Peak of the whole process, MB")
    for repeats in (5, 10, 15):
        atoms = ase.build.bulk("Si", cubic=True).repeat(repeats)
        atoms.rattle(0.05, seed=0)
        evaluate = partial(calculator.calculate, atoms, ["forces"])
        peak = psutil.Process().memory_info().rss / 1e6 + peak_megabytes(evaluate)
        # The first few calls record and compile the replayed step.
        seconds = milliseconds(evaluate, rounds=5, warm_up=5)[0] / 1000
        print_row(f"{len(atoms):,}", seconds, 1e6 * seconds / len(atoms), peak)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="the folder of a model that learned forces")
    parser.add_argument(
        "structure", nargs="?", help="to start dynamics from; else silicon is timed"
    )
    options = parser.parse_args()
    print(describe_machine())
    if options.structure:
        drift(Calculator(options.run), options.structure)
    else:
        scaling(Calculator(options.run))
