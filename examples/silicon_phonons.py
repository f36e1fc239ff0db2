"""Silicon with a pretrained potential: relax it, find its phonons, and heat it.

The spectrum of the atoms' velocities in dynamics should show the harmonic density of states.
"""

import argparse

import numpy as np
from ase import units
from ase.build import bulk
from ase.dft.kpoints import monkhorst_pack
from ase.geometry import find_mic
from ase.md.velocitydistribution import Stationary, thermalize_momenta
from ase.md.verlet import VelocityVerlet
from matplotlib.figure import Figure
from scipy import signal

from pyg_gauge.models import Calculator, load_model
from pyg_gauge.simulation import relax

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a run folder, or a pretrained potential's file")
parser.add_argument("--head", help="if the file has several")
parser.add_argument("--repeats", type=int, default=4, help="of the cell along each axis")
parser.add_argument("--steps", type=int, default=1000, help="of dynamics")
parser.add_argument("--picture", default="silicon.png")
options = parser.parse_args()
model = load_model(options.model, options.head)
TERAHERTZ = units.s / (2e12 * np.pi)  # for an angular frequency in ASE's units
FEMTOSECONDS = 2

# Relax a poor guess.
guess = bulk("Si", a=5.7)
guess.rattle(0.05, seed=0)
(result,) = relax(model, [guess], fmax=1e-4)
if not result.converged:
    raise SystemExit(result.error)
a = (4 * result.atoms.get_volume()) ** (1 / 3)
print(f"The lattice constant is {a:.3f} Å after {result.steps} steps.")

# Force constants: move each atom of one cell within a supercell.
crystal = bulk("Si", a=a)
supercell, precise = crystal * options.repeats, Calculator(model, dtype="float64")


def force_constants(atom, axis, step=1e-3):
    forward, backward = supercell.copy(), supercell.copy()
    forward.positions[atom, axis] += step
    backward.positions[atom, axis] -= step
    return (precise.get_forces(backward) - precise.get_forces(forward)) / (2 * step)


constants = np.array([[force_constants(atom, axis) for axis in range(3)] for atom in range(2)])
offsets = [find_mic(supercell.positions - each, supercell.cell)[0] for each in crystal.positions]


def frequencies(points):
    """In THz, at points of the reciprocal cell. Negative ones are imaginary."""
    waves = np.exp(2j * np.pi * np.array(offsets) @ (points @ crystal.cell.reciprocal()).T)
    terms = constants.reshape(2, 3, -1, 2, 3), waves.reshape(2, -1, 2, len(points))
    matrices = np.einsum("iacjb,icjq->qiajb", *terms).reshape(-1, 6, 6)
    squares = np.linalg.eigvalsh(matrices + matrices.conj().swapaxes(1, 2)) / 2
    return np.sign(squares) * np.sqrt(abs(squares) / crystal.get_masses()[0]) * TERAHERTZ


path = crystal.cell.bandpath("GXKGL", npoints=200)
bands, states = frequencies(path.kpts), frequencies(monkhorst_pack([20, 20, 20])).ravel()
print(f"The optical phonon at Γ has {bands[0].max():.2f} THz.")

# Dynamics at constant energy. Half of the first kinetic energy becomes potential energy.
supercell.calc = Calculator(model)
thermalize_momenta(supercell, temperature_K=600, rng=np.random.default_rng(0))
Stationary(supercell)
velocities, kinetic, potential = [], [], []
for _ in VelocityVerlet(supercell, FEMTOSECONDS * units.fs).irun(options.steps):
    velocities.append(supercell.get_velocities().ravel())
    kinetic.append(1000 * supercell.get_kinetic_energy() / len(supercell))
    potential.append(1000 * supercell.get_potential_energy() / len(supercell))
potential = np.array(potential) - potential[0]
kelvin = np.mean(kinetic[len(kinetic) // 2 :]) / (1500 * units.kB)
print(f"At {kelvin:.0f} K, the energy stays within {np.ptp(potential + kinetic):.2g} meV an atom.")
terahertz, power = signal.periodogram(velocities, 1000 / FEMTOSECONDS, "hann", axis=0)

figure = Figure(figsize=(10, 3.6), dpi=100, layout="constrained")
left, middle, right = figure.subplots(1, 3, width_ratios=(3, 1.7, 3))
along, corners, names = path.get_linear_kpoint_axis()
left.plot(along, bands, color="tab:blue")
left.set_xticks(corners, [name.replace("G", "Γ") for name in names])
left.grid(axis="x")
left.set(xlim=corners[[0, -1]], ylabel="Frequency, THz", title=f"Phonons at a = {a:.3f} Å")
middle.hist(states, 60, density=True, orientation="horizontal", alpha=0.4, label="Harmonic")
spectrum = power.sum(axis=1) / (power.sum() * terahertz[1])
middle.plot(spectrum, terahertz, color="tab:red", label=f"Dynamics, {kelvin:.0f} K")
middle.set(xticks=[], ylim=left.get_ylim(), title="Density of states")
middle.legend(loc="lower right", fontsize=8)
picoseconds = np.arange(len(kinetic)) * FEMTOSECONDS / 1000
for name, energy in (("Kinetic", kinetic), ("Potential", potential), ("Sum", potential + kinetic)):
    right.plot(picoseconds, energy, label=name, linewidth=1)
right.set(xlabel="Time, ps", ylabel="meV an atom", title=f"{len(supercell)} atoms in dynamics")
right.legend(loc="lower right", fontsize=8)
figure.savefig(options.picture)
