import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from torch.testing import assert_close
from torch_geometric.data import Batch

from pyg_gauge.datasets import AtomsDataset, from_ase
from pyg_gauge.elements import COVALENT_RADII
from pyg_gauge.models import MoleculeNet
from pyg_gauge.testing import assert_physical
from pyg_gauge.train import atoms_task

SMALL = {"irreps": "8x0e+4x1o", "layers": 2}


def energies(model, structures):
    with torch.no_grad():
        return model(Batch.from_data_list(list(map(from_ase, structures))))


def dimer(symbols, distance):
    return Atoms(symbols, [[0, 0, 0], [distance, 0, 0]])


def crystals(symbol="Cu", squeeze=1.0):
    frames = [bulk(symbol, cubic=True) for _ in range(12)]
    for seed, frame in enumerate(frames):
        frame.set_cell(squeeze * frame.cell, scale_atoms=True)
        frame.rattle(0.05, seed)
        frame.calc = EMT()
        frame.get_forces()
    return frames


def test_radii_are_ases():
    from ase.data import covalent_radii

    assert COVALENT_RADII[1:97].tolist() == covalent_radii[1:97].tolist()


def test_close_nuclei_repel_as_coulomb_says():
    (energy,) = energies(MoleculeNet((6, 14), **SMALL).double(), [dimer("CSi", 1e-3)])
    assert float(energy) == pytest.approx(14.3996 * 6 * 14 / 1e-3, rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_no_weights_outgrow_the_repulsion(seed):
    model = atoms_task(crystals(), seed=seed, **SMALL).network
    for weight in model.parameters():
        weight.data *= 10
    cells = [bulk("Cu", a=3.6 * share) for share in np.linspace(0.8, 0.4, 9)]
    pairs = [dimer("Cu2", distance) for distance in np.linspace(1.5, 0.1, 9)]
    for structures in (cells, pairs):
        found = energies(model, structures)
        assert (found.diff() > 0).all()
        assert found[0] > len(structures[0]) * (model.reference[29] + 8)


def test_the_network_is_trusted_as_far_as_the_data_go():
    frames = crystals(squeeze=0.85)
    model = atoms_task(frames, **SMALL).network
    found = energies(model, frames)
    model.repulsion.most_seen.fill_(1e9)
    assert_close(energies(model, frames), found, rtol=0, atol=0)
    # The constants make up for the repulsion, which is several eV an atom here.
    labels = torch.tensor([each.get_potential_energy() for each in frames])
    model.scale.zero_()
    assert (energies(model, frames) - labels).mean().abs() < 0.2


def test_fine_tuning_keeps_what_was_trusted():
    source = atoms_task(crystals(squeeze=0.85), **SMALL).network
    source.info = {"forces": True, "target": "energy", "unit": "eV"}
    tuned = atoms_task(crystals() + crystals("Al"), fine_tune=source).network
    fresh = atoms_task(crystals() + crystals("Al"), **SMALL).network
    old, kept, new = (each.repulsion for each in (source, tuned, fresh))
    assert kept.radii[29] == old.radii[29] < new.radii[29]
    assert kept.most_seen[29] == old.most_seen[29] > new.most_seen[29]
    assert (kept.radii[13], kept.most_seen[13]) == (new.radii[13], new.most_seen[13])


def test_only_an_energy_has_one(tmp_path):
    (tmp_path / "a.xyz").write_text(
        "".join(f"2\nsize={n % 5}\nH 0 0 0\nH 0 0 0.{70 + n}\n" for n in range(20))
    )
    dataset = AtomsDataset(tmp_path / "a.xyz", targets="size")
    assert atoms_task(dataset, readout="sum", **SMALL).network.repulsion is None
    assert atoms_task(crystals(), repulsion=False, **SMALL).network.repulsion is None
    assert MoleculeNet(readout="mean", **SMALL).repulsion is None
    with pytest.raises(ValueError, match="that is a sum"):
        MoleculeNet(readout="mean", repulsion=True)


def test_a_model_that_places_one_composition_is_physical():
    frames = crystals()
    for frame in frames:
        frame.symbols[0] = "Au"
        frame.calc = EMT()
        frame.get_forces()
    task = atoms_task(frames, **SMALL)
    task.network.info = task.info
    assert_physical(task.network)
