"""Total charge and spin as inputs."""

import pytest
import torch
from frames import LONE, SMALL, lone, sprung
from torch_geometric.data import Batch

from pyg_gauge.datasets import AtomsDataset, from_ase
from pyg_gauge.models import load_model
from pyg_gauge.train import atoms_task, fit

NAMES = ["H2O", "CH4", "CH3OH", "C2H6"]


def ions(count=4):
    """A cation lies 12 eV higher whatever its size, and its springs are half as stiff."""
    cations = sprung(NAMES, count, seed=100, shift=12, charge=1)
    for atoms in cations:
        atoms.arrays["forces"] /= 2
    return sprung(NAMES, count + 1) + cations


def with_charge(atoms, charge):
    return from_ase(atoms).update({"charge": torch.tensor([charge])})


def test_the_charge_is_learned_and_other_values_are_refused(tmp_path):
    frames = ions()
    task = atoms_task(frames + lone("HCO"), frames, valid=frames, repulsion=False, **SMALL)
    assert any("told the charge" in each for each in task.remarks)
    assert not any("does not see" in each or "unused" in each for each in task.remarks)
    assert task.network.offsets[1].item() == pytest.approx(12, abs=0.1)
    fit(task, out=tmp_path, steps=60)
    model = load_model(tmp_path)
    batch = Batch.from_data_list([with_charge(frames[0], 0), with_charge(frames[0], 1)])
    energies = model(batch)
    assert model.conditions == ("charge",)
    assert (energies[1] - energies[0]).item() == pytest.approx(12, abs=0.3)
    told = {"conditions": batch.charge[batch.batch, None], "batch": batch.batch}
    of_atoms = model.atom_energies(batch.z, *model.edges(batch), **told)
    torch.testing.assert_close(of_atoms.view(2, 3).sum(dim=1), energies)
    assert model(with_charge(lone("O")[0], 0)).item() == LONE["O"]
    with pytest.raises(ValueError, match=r"never saw charge -1\. It knows charge 0; charge 1"):
        model(with_charge(frames[0], -1))
    with pytest.raises(ValueError, match="needs the 'charge'"):
        model(from_ase(frames[0]))

    neutral = atoms_task(frames[:20], fine_tune=model).network  # which still knows the cations
    torch.testing.assert_close(neutral(batch), energies, atol=0.2, rtol=0)


def test_what_is_an_input():
    def conditions(source, **options):
        return atoms_task(source, **SMALL, **options).network.conditions

    singlets, triplets = sprung(NAMES, 2, spin=1), sprung(NAMES, 2, shift=3, spin=3)
    assert conditions(singlets + triplets) == ("spin",)
    assert conditions(singlets + triplets, conditions=[]) == ()
    assert conditions(singlets + lone("H", spin=2) + lone("CO", spin=3)) == ()
    assert conditions(AtomsDataset(singlets + triplets, classes="spin")) == ()
    with pytest.raises(ValueError, match="has a structure with charge -1"):
        conditions(ions(), test=sprung(["H2O"], 1, charge=-1))
    unclear = singlets + sprung(NAMES, 1, spin=0)
    assert any("not told the spin" in each for each in atoms_task(unclear, **SMALL).remarks)
    with pytest.raises(ValueError, match="record 9: 'spin' is 0"):
        conditions(unclear, conditions=["spin"])


def test_an_offset_that_is_confounded_with_a_formula():
    task = atoms_task(sprung(["H2O"], 8) + sprung(["OH"], 8, charge=-1), **SMALL)
    model = task.network.eval()
    model.info = task.info
    with pytest.raises(ValueError, match="energy of H2O with charge -1"):
        model(with_charge(sprung(["H2O"], 1)[0], -1))
