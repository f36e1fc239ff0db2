"""Compare an imported potential with its own package, through ASE.

    python benchmarks/agreement.py MODEL PEER_PYTHON [--head NAME] [--store FILE]

PEER_PYTHON is the Python of an environment with sevenn, nequix, nequip or mace-torch. It runs this
file too, and imports nothing of ours. With --store, the peer's values are kept in FILE as JSON,
or read from there if it exists. The exit status is 1 if any limit is passed.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from ase import Atoms, build, units

LIMITS = {"energy": 1e-5, "forces": 3e-4, "stress": 3e-5, "phonons": 0.02}
UNITS = "eV/atom", "eV/Å", "eV/Å³", "THz"
DISPLACEMENT = 0.01  # Å


def structures():
    sites = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)]
    perovskite = Atoms("SrTiO3", scaled_positions=sites, cell=[3.9] * 3, pbc=True)
    slab = build.fcc111("Cu", (2, 2, 3), vacuum=6.0)
    build.add_adsorbate(slab, "O", 1.3, "fcc")
    slab.info.clear()  # mace-torch fails on the arrays in it
    one_atom = build.bulk("Cu")
    one_atom.set_cell(one_atom.cell @ [[1.02, 0.03, 0], [0, 0.97, 0.01], [0, 0, 1]])
    found = {
        "silicon": build.bulk("Si", cubic=True),
        "SrTiO3": perovskite * (2, 1, 1),
        "diamond": build.bulk("C") * (2, 1, 1),
        "slab": slab,
        "ethanol": build.molecule("CH3CH2OH"),
        "water": build.molecule("H2O"),
        "one-atom cell": one_atom,
        "lone atom": Atoms("O"),
    }
    for seed, atoms in enumerate(found.values()):
        atoms.rattle(0.06, seed)
    return found


def phonons(calculator):
    """Silicon's frequencies in THz at the wave vectors of a 2 x 2 x 2 supercell."""
    atoms, rows = build.bulk("Si") * 2, []
    atoms.calc, start = calculator, atoms.get_positions()
    for step in DISPLACEMENT * np.eye(start.size).reshape(-1, *start.shape)[:6]:
        forces = []
        for sign in (-1, 1):
            atoms.positions = start + sign * step
            forces.append(atoms.get_forces().astype(float))
        rows.append((forces[0] - forces[1]) / (2 * DISPLACEMENT))
    constants = np.reshape(rows, (6, 2, 2, 2, 6))  # from the first cell to each cell
    matrices = np.moveaxis(np.fft.fftn(constants, axes=(1, 2, 3)).real, 0, -2).reshape(-1, 6, 6)
    squares = np.linalg.eigvalsh((matrices + matrices.mT) / 2).ravel() / atoms.get_masses()[0]
    return np.sign(squares) * np.sqrt(abs(squares)) * units.s / (2e12 * np.pi)


def evaluate(calculator, elements=range(119)):
    """The results for all structures that hold only these ``elements``."""
    results = {}
    for name, atoms in structures().items():
        if not set(atoms.numbers) <= set(elements):
            continue
        atoms.calc = calculator
        results[name] = {
            "energy": float(atoms.get_potential_energy()) / len(atoms),
            "forces": atoms.get_forces().tolist(),
        }
        if atoms.pbc.all():
            results[name]["stress"] = atoms.get_stress().tolist()
    if "silicon" in results:
        results["silicon's phonons"] = {"phonons": phonons(calculator).tolist()}
    return results


def sevenn(model, head):
    from sevenn.calculator import SevenNetCalculator

    return SevenNetCalculator(model, device="cpu", modal=head)


def nequix(model, head):
    from nequix.calculator import NequixCalculator

    class WithSlabs(NequixCalculator):
        """Its own drops the cell unless all three axes are periodic. The slab's vacuum is wide."""

        def calculate(self, atoms, *arguments):
            periodic = atoms.copy()
            periodic.pbc = atoms.pbc.any()
            super().calculate(periodic, *arguments)
            self.atoms = atoms.copy()

    return WithSlabs(model_path=model, use_kernel=False)


def nequip(model, head):
    from nequip.integrations.ase import NequIPCalculator

    return NequIPCalculator._from_saved_model(model, chemical_species_to_atom_type_map=True)


def mace(model, head):
    from mace.calculators import MACECalculator

    return MACECalculator(model, default_dtype="float32", **({"head": head} if head else {}))


PEERS = {"mace": mace, "sevenn": sevenn, "nequix": nequix, "nequip": nequip}


def peer_calculator(model, head):
    """That of the one package which this environment has."""
    (make,) = (make for name, make in PEERS.items() if importlib.util.find_spec(name))
    return make(model, head)


def peer_results(arguments, store, elements):
    if not store.exists():
        head = ["--head", arguments.head] if arguments.head else []
        command = [arguments.python, __file__, arguments.model, "-", "--store", store, *head]
        subprocess.run(command, input=json.dumps(elements).encode(), check=True, stdout=sys.stderr)
    return json.loads(store.read_text())


def errors(ours, theirs):
    """For each structure, the largest difference in each quantity."""
    return {
        name: {key: np.abs(np.subtract(ours[name][key], each[key])).max() for key in each}
        for name, each in theirs.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("python")
    parser.add_argument("--head")
    parser.add_argument("--store", type=Path)
    arguments = parser.parse_args()
    if arguments.python == "-":  # this is the peer
        results = evaluate(peer_calculator(arguments.model, arguments.head), json.load(sys.stdin))
        arguments.store.write_text(json.dumps(results) + "\n")
        return 0

    from pyg_gauge import models

    model = models.load_model(arguments.model, arguments.head)
    with tempfile.TemporaryDirectory() as folder:
        theirs = peer_results(
            arguments, arguments.store or Path(folder) / "peer.json", model.elements
        )
    ours = evaluate(models.Calculator(model), model.elements)
    found = errors(ours, theirs)
    worst = {key: np.max([each.get(key, 0) for each in found.values()]) for key in LIMITS}
    print(" " * 18, *(f"{unit:>9}" for unit in UNITS))
    for name, row in (found | {"largest": worst, "limit": LIMITS}).items():
        print(f"{name:18}", *(f"{row[key]:9.1e}" if key in row else " " * 9 for key in LIMITS))
    return int(not all(worst[key] <= LIMITS[key] for key in LIMITS))


if __name__ == "__main__":
    sys.exit(main())
