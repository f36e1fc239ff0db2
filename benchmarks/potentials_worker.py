"""One calculator in a process of its own, which potentials.py drives with lines of JSON.

With a peer's Python it imports nothing of ours.
"""

import importlib.util
import json
import os
import resource
import sys
import time

import numpy as np
from agreement import peer_calculator
from ase import Atoms, build

ELEMENTS = [1, 6, 8, 14, 22, 38]  # of all the structures
AMPLITUDE, PERIOD = 0.12, 60  # Å along each axis, and steps: a hot solid in steps of 1 fs


def structure(name):
    """'ethanol', or a crystal and about how many atoms it has, such as 'Si:216'."""
    if name == "ethanol":
        return build.molecule("CH3CH2OH", vacuum=6)  # symmetrix needs a cell, if not a periodic one
    formula, count = name.split(":")
    sites = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)]
    cell = {
        "Si": build.bulk("Si", cubic=True),
        "SrTiO3": Atoms("SrTiO3", scaled_positions=sites, cell=[3.9] * 3, pbc=True),
    }[formula]
    cells = int(count) / len(cell)
    side = max(round(cells ** (1 / 3)), 1)
    return cell * (side, side, max(round(cells / side**2), 1))


def open_calculator(side, model, head):
    if side == "ours":
        from pyg_gauge.models import Calculator

        return Calculator(model, head=head)
    if importlib.util.find_spec("symmetrix"):  # its environment has mace-torch too, to read files
        os.environ.setdefault("SYMMETRIX_BACKEND", "cpu-avx512")
        from symmetrix import Symmetrix

        return Symmetrix(model, execution_profile="speed", species=ELEMENTS, head=head)
    return peer_calculator(model, head)


class Worker:
    def __init__(self, calculator):
        self.calculator = calculator

    def start(self, name):
        """Make the first call on a structure."""
        self.atoms, self.steps = structure(name), 0
        self.atoms.calc, self.sites = self.calculator, self.atoms.get_positions()
        self.phases = np.random.default_rng(0).uniform(0, 2 * np.pi, self.sites.shape)
        seconds = self.step()
        forces = self.atoms.get_forces()[:1000].tolist()
        return {"seconds": seconds, "atoms": len(self.atoms), "forces": forces}

    def step(self):
        amplitude = AMPLITUDE if self.atoms.pbc.all() else AMPLITUDE / 3
        swing = amplitude * np.sin(self.phases + 2 * np.pi * self.steps / PERIOD)
        self.atoms.positions, self.steps = self.sites + swing, self.steps + 1
        start = time.perf_counter()
        if self.atoms.pbc.all():
            self.atoms.get_stress()  # first, so that no calculator needs a second pass for it
        self.atoms.get_forces()
        self.atoms.get_potential_energy()
        return time.perf_counter() - start

    def run(self, seconds, most=10**6):
        """The mean time of a step, which includes any that rebuild a neighbour list."""
        times = [self.step()]
        while sum(times) < seconds and len(times) < most:
            times.append(self.step())
        return sum(times) / len(times)

    def name(self):
        packages = (each.__module__.partition(".")[0] for each in type(self.calculator).mro())
        return next(each for each in packages if each != "agreement")  # which wraps some

    def peak_bytes(self):
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main():
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the peers print, also from C++
    side, model, *head = sys.argv[1:]
    worker = Worker(open_calculator(side, model, head[0] if head else None))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), file=replies)


if __name__ == "__main__":
    main()
