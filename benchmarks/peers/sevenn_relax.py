"""For sevenn's environment: relax each crystal of a file in a loop of ASE, and print JSON."""

import json
import sys
import time

import ase.io
import ase.optimize
from ase.filters import FrechetCellFilter
from sevenn.calculator import SevenNetCalculator

checkpoint, path, fmax, optimizer_name = sys.argv[1:]
calculator, crystals = SevenNetCalculator(checkpoint, device="cpu"), ase.io.read(path, ":")
for atoms in crystals[:3]:  # TorchScript optimises during its first calls
    calculator.get_forces(atoms)
results, start, cpu_start = [], time.perf_counter(), time.process_time()
for atoms in crystals:
    atoms.calc = calculator
    optimizer = getattr(ase.optimize, optimizer_name)(FrechetCellFilter(atoms), logfile=None)
    optimizer.run(float(fmax), 500)
    results.append([optimizer.nsteps, float(atoms.get_potential_energy()), atoms.get_volume()])
seconds = time.perf_counter() - start, time.process_time() - cpu_start
print(json.dumps({"seconds": seconds, "results": results}))
