"""Models of one element, far from their training data: squeezed, at random, and in a collision."""

import argparse

import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.geometry import cellpar_to_cell
from ase.md.verlet import VelocityVerlet
from measure import print_header, print_row

from pyg_gauge import models, simulation

RECOIL = 200.0  # eV


def energies(calculator, structures):
    return np.array([calculator.get_potential_energy(each) for each in structures])


def scaled(crystal, share):
    crystal = crystal.copy()
    crystal.set_cell(share * crystal.cell, scale_atoms=True)
    return crystal


def pushed(atoms, distance):
    """With the nearest neighbour of the first atom moved towards it."""
    atoms = atoms.copy()
    nearest = 1 + atoms.get_distances(0, range(1, len(atoms)), mic=True).argmin()
    atoms.set_distance(0, nearest, distance, fix=0, mic=True)
    return atoms


def falls(values):
    """How much energy is given back on the way in, which is zero for a monotonic rise."""
    return float(np.maximum(-np.diff(values), 0).sum())


def random_cells(crystal, count, generator):
    """Two to eight atoms anywhere in a skewed cell, at 0.6 to 1.4 times the crystal's volume."""
    for _ in range(count):
        size = generator.integers(2, 9)
        cell = cellpar_to_cell([*generator.uniform(1, 1.5, 3), *generator.uniform(70, 110, 3)])
        volume = generator.uniform(0.6, 1.4) * size * crystal.get_volume() / len(crystal)
        cell *= (volume / np.linalg.det(cell)) ** (1 / 3)
        places = generator.random((size, 3))
        yield Atoms(crystal.numbers[:1].repeat(size), scaled_positions=places, cell=cell, pbc=True)


def recoil(calculator, box):
    """The largest change of the total energy in 100 fs, after one atom is fired at a neighbour."""
    atoms = box.copy()
    towards = atoms.get_distances(0, range(1, len(atoms)), mic=True, vector=True)
    direction = towards[np.linalg.norm(towards, axis=1).argmin()] + [0.05, 0.02, 0]
    momenta = np.zeros((len(atoms), 3))
    momenta[0] = direction * (2 * atoms.get_masses()[0] * RECOIL / (direction @ direction)) ** 0.5
    atoms.set_momenta(momenta)
    atoms.calc, totals = calculator, []
    dynamics = VelocityVerlet(atoms, 0.1 * units.fs)
    dynamics.attach(lambda: totals.append(atoms.get_total_energy()))
    dynamics.run(1000)
    return float(np.abs(np.array(totals) - totals[0]).max())


def report(run, options):
    model = models.load_model(run)
    calculator, element = models.Calculator(model), options.element
    (relaxed,) = simulation.relax(model, [bulk(element, cubic=True)], fmax=1e-3)
    crystal = relaxed.atoms
    box, bond = crystal.repeat(2), crystal.get_distances(0, range(1, len(crystal)), mic=True).min()
    dimer = Atoms(2 * element, [[0, 0, 0], [bond, 0, 0]])
    paths = (
        [scaled(crystal, share) for share in np.linspace(0.995, 0.5, 100)],
        [pushed(box, distance) for distance in np.linspace(0.99 * bond, 0.3, 100)],
        # A dimer's bond is shorter than the crystal's.
        [pushed(dimer, distance) for distance in np.linspace(0.85 * bond, 0.3, 100)],
    )
    cells = list(random_cells(crystal, options.cells, np.random.default_rng(0)))
    minima = [each.atoms for each in simulation.relax(model, cells)]
    ground, *found = energies(calculator, [crystal, *minima]) / list(map(len, [crystal, *minima]))
    print_row(
        run,
        *(falls(energies(calculator, path)) for path in paths),
        int(np.isfinite(found).sum()),
        float(1000 * (min(found) - ground)),
        recoil(calculator, box),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="the folders of models that learned forces")
    parser.add_argument("--element", default="Si", help="with a cubic crystal")
    parser.add_argument("--cells", type=int, default=100)
    options = parser.parse_args()
    print_header(
        "Run",
        *(f"Energy lost, eV: {path}" for path in ("squeezing", "a pair in the crystal", "a dimer")),
        "Finite minima",
        "Lowest, meV an atom above the crystal",
        "Drift in a recoil, eV",
    )
    for run in options.runs:
        report(run, options)
