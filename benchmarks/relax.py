"""Relax many small crystals, beside a loop of ASE over sevenn on the first few of them."""

import argparse
import itertools
import json
import subprocess
import tempfile
import time
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.build import bulk
from measure import describe_machine, print_header, print_row

from pyg_gauge.models import load_model
from pyg_gauge.simulation import relax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("checkpoint", help="a file of SevenNet")
parser.add_argument("--sevenn", required=True, metavar="PYTHON", help="of sevenn's environment")
parser.add_argument("--crystals", type=int, default=1000)
parser.add_argument("--sample", type=int, default=16, help="16 has one of each compound")
parser.add_argument("--fmax", type=float, default=0.01)
parser.add_argument("--optimizer", choices=["LBFGS", "BFGS", "FIRE"], default="LBFGS")
options = parser.parse_args()


def perovskite(formula, a):
    sites = [[0, 0, 0], [0.5, 0.5, 0.5], *(0.5 - np.eye(3) / 2)]
    return Atoms(formula, scaled_positions=sites, cell=[a, a, a], pbc=True)


COMPOUNDS = [
    *(bulk(metal, cubic=True) for metal in ("Al", "Cu", "W")),
    *(bulk(metal, orthorhombic=True) for metal in ("Mg", "Ti")),
    bulk("Si", cubic=True),
    bulk("NaCl", "rocksalt", 5.64, cubic=True),
    bulk("MgO", "rocksalt", 4.21, cubic=True),
    bulk("GaAs", "zincblende", 5.65, cubic=True),
    bulk("SiC", "zincblende", 4.36),
    bulk("ZnO", "wurtzite", 3.25, c=5.21),
    bulk("AlN", "wurtzite", 3.11, c=4.98),
    bulk("CaF2", "fluorite", 5.46, cubic=True),
    bulk("NiAl", "cesiumchloride", 2.89),
    perovskite("KMgF3", 3.99),
    perovskite("BaZrO3", 4.19),
]


def disturbed(count):
    """Strained by 3% and rattled by 0.05 Å."""
    random = np.random.default_rng(0)
    for compound in itertools.islice(itertools.cycle(COMPOUNDS), count):
        atoms = compound.copy()
        atoms.set_cell(atoms.cell @ random.normal(np.eye(3), 0.03), scale_atoms=True)
        atoms.positions += random.normal(0, 0.05, atoms.positions.shape)
        yield atoms


crystals, model = list(disturbed(options.crystals)), load_model(options.checkpoint)
sample = crystals[: options.sample]
relax(model, sample, steps=3)  # which fills the cache of kernels
start, cpu_start = time.perf_counter(), time.process_time()
ours = relax(model, crystals, options.fmax)
our_seconds = np.array([time.perf_counter() - start, time.process_time() - cpu_start])

with tempfile.TemporaryDirectory() as folder:
    ase.io.write(path := f"{folder}/sample.xyz", sample)
    script = Path(__file__).with_name("peers") / "sevenn_relax.py"
    arguments = options.checkpoint, path, str(options.fmax), options.optimizer
    peer = json.loads(
        subprocess.check_output([options.sevenn, script, *arguments]).splitlines()[-1]
    )
peer_seconds = np.array(peer["seconds"]) * len(crystals) / len(sample)
steps, energies, volumes = np.array(peer["results"]).T
ends = [each.atoms for each in ours[: len(sample)]]
energy_gaps = ([a.get_potential_energy() for a in ends] - energies) / list(map(len, ends))
volume_gaps = [atoms.get_volume() for atoms in ends] / volumes - 1

print(describe_machine())
print_header(f"{len(crystals):,} crystals", "Steps for each", "Seconds", "CPU seconds")
print_row(f"sevenn with {options.optimizer}, from {len(sample)}", steps.mean(), *peer_seconds)
print_row("Ours", np.mean([each.steps for each in ours]), *our_seconds)
print_row("Ratio", "", *peer_seconds / our_seconds)
print(
    f"\n{sum(each.converged for each in ours):,} converged. In the sample, the minima differ by at "
    f"most {1000 * abs(energy_gaps).max():.2g} meV an atom and {abs(volume_gaps).max():.2%} in "
    "volume."
)
