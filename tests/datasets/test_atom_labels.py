import numpy as np
import pytest
import torch
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from rdkit import Chem
from torch_geometric.data import Data

from pyg_gauge.datasets import AtomsDataset

CELL = 'Lattice="0 2 0 2 0 0 0 0 2.5"'  # left-handed, with a volume of 10
KCAL = units.kcal / units.mol


@pytest.fixture
def load(tmp_path):
    def load(*comments, columns="", values="", **keys):
        """A lone atom for each comment."""
        layout = f" Properties=species:S:1:pos:R:3:{columns}" if columns else ""
        frames = (f"1\n{comment}{layout}\nAr 0 0 0 {values}\n" for comment in comments)
        (tmp_path / "a.xyz").write_text("".join(frames))
        return AtomsDataset(tmp_path / "a.xyz", **keys)

    return load


@pytest.mark.parametrize(
    ("comment", "keys"),
    [
        ('energy=1 stress="1 2 3 4 5 6"', {}),
        ('energy=1 virial="-10 -60 -50 -60 -20 -40 -50 -40 -30"', {}),
        ('energy=1 dft_virial="-10 -20 -30 -40 -50 -60"', {"stress": "dft_virial"}),
        ('REF_energy=1 REF_virials="-10 -20 -30 -40 -50 -60"', {}),
        ("REF_energy=1 REF_stress=[[1, 6, 5], [6, 2, 4], [5, 4, 3]]", {}),
    ],
)
def test_stress_and_virials(load, comment, keys):
    dataset = load(f"{CELL} {comment}", **keys)
    expected = SinglePointCalculator(atoms := bulk("Cu"), stress=np.arange(1.0, 7))
    atoms.calc = expected
    assert dataset[0].stress[0].numpy() == pytest.approx(atoms.get_stress(voigt=False))
    assert dataset.remarks == []


@pytest.mark.parametrize(
    ("comment", "keys", "expected", "unused"),
    [
        ("REF_energy=1", {}, (1, 4), "forces"),
        ("REF_energy=1 energy=2", {}, (2, 7), "REF_forces, REF_energy"),
        ("REF_energy=1 energy=2", {"energy": "ref_energy"}, (1, 4), "forces, energy"),
        ("free_energy=3", {"energy": "free_energy"}, (3, 7), "REF_forces"),
    ],
)
def test_forces_follow_their_energy(load, comment, keys, expected, unused):
    dataset = load(comment, columns="REF_forces:R:3:forces:R:3", values="4 0 0 7 0 0", **keys)
    assert (dataset[0].y.item(), dataset[0].forces[0, 0].item()) == expected
    assert dataset.remarks == [f"a.xyz: labels left unused: {unused}"]


def test_stress_without_a_cell_is_named_as_unused(load):
    assert load('energy=1 stress="1 2 3 4 5 6"').remarks == ["a.xyz: labels left unused: stress"]


@pytest.mark.parametrize(
    ("comment", "keys", "unit"),
    [
        ("energy = -2 Hartree", {}, units.Hartree),
        ("Energy=-2 (a.u.) step=3", {"energy_unit": "Hartree"}, units.Hartree),
        (" energy: -2.0 gnorm: 0.0003 xtb: 6.6.1 (8d0f1dd)", {}, units.Hartree),
        ("energy=-2kcal/mol", {}, KCAL),
        ('energy="-2 kJ/mol"', {}, units.kJ / units.mol),
        ("REF_energy=-2 energy_unit=Ry", {}, units.Ry),
        ("energy=-2 units=kcal/mol", {}, KCAL),
        ("E_kcal=-2", {"energy": "E_kcal"}, KCAL),
        ("energy=-2 meV=3 units=angstrom", {}, 1),
        ("energy_Au=-2", {"energy": "energy_Au"}, 1),
        ("energy=-2 Hartree", {"targets": "energy"}, 1),
    ],
)
def test_units_that_a_file_states(load, comment, keys, unit):
    assert load(comment, **keys)[0].y.item() == pytest.approx(-2 * unit, rel=1e-6)


def test_forces_share_the_energys_unit_unless_they_state_one(load):
    options = {"columns": "forces:R:3", "values": "1 0 0"}
    assert load("energy=1 Ha", **options)[0].forces[0, 0] == pytest.approx(units.Hartree)
    assert load("energy=1 Ha force_unit=eV/Ang", **options)[0].forces[0, 0] == 1
    for stated in ("forces_unit=Ha/Bohr", "units=a.u."):
        with pytest.raises(ValueError, match="lengths in Å"):
            load(f"energy=1 Ha {stated}", **options)


@pytest.mark.parametrize(
    ("comments", "keys", "message"),
    [
        (["energy=1 Ha"], {"energy_unit": "eV"}, "is in hartree, but its unit was given as eV"),
        (["energy=1 Ha", "energy=1"], {}, "record 2: 'energy' is in no unit here"),
        (["gap=1 Ha", "gap=1 eV"], {"targets": "gap"}, "is in eV here, but in hartree before"),
        (["Total energy=-7 Kinetic energy=6"], {}, "'energy' is repeated"),
        (["energy=1 energy_unit=cm-1"], {}, "is in cm-1, which is none of eV"),
        (['energy="" gap=1'], {}, "no values for 'energy'"),
        (["gap=0.37"], {"classes": "gap"}, "a real number and no class"),
    ],
)
def test_ambiguous_labels(load, comments, keys, message):
    with pytest.raises(ValueError, match=message):
        load(*comments, **keys)


def test_a_repeated_key_that_is_not_used_does_no_harm(load):
    assert load("energy=1 step=1 step=2 energy=1.0")[0].y.item() == 1


def test_repeated_fields_and_columns(tmp_path):
    block = Chem.MolToMolBlock(Chem.MolFromSmiles("C"))
    (tmp_path / "a.sdf").write_text(f"{block}> <y>\n1\n\n> <y>\n2\n\n$$$$\n")
    (tmp_path / "a.csv").write_text("smiles,y,y\nC,1,2\n")
    for name in ("a.sdf", "a.csv"):
        with pytest.raises(ValueError, match="'y' is repeated"):
            AtomsDataset(tmp_path / name, targets="y")


def test_a_target_named_energy_is_no_energy(load):
    dataset = load("energy=1", columns="forces:R:3", values="1 0 0", targets="energy")
    assert (dataset.labels.energy, "forces" in dataset[0]) == (None, False)
    assert dataset.remarks == ["a.xyz: labels left unused: forces"]


@pytest.mark.parametrize("count", [1, 3, 4, 9])
@pytest.mark.parametrize("width", [1, 3])
def test_a_label_for_each_atom(tmp_path, count, width):
    atoms, values = bulk("Cu").repeat((count, 1, 1)), np.arange(count * width).reshape(count, -1)
    atoms.arrays["q"], atoms.info["gap"] = values.squeeze(1) if width == 1 else values, 1
    atoms.write(tmp_path / "a.xyz")
    for source in ([atoms], tmp_path / "a.xyz"):
        (data,) = AtomsDataset(source, targets="q")
        assert data.atom_y.tolist() == values.tolist() and data.y.isnan().all()
        (data,) = AtomsDataset(source, targets=["q", "gap"])
        assert (data.atom_y.tolist(), data.y.tolist()) == (values.tolist(), [[1]])
        with pytest.raises(ValueError, match="label for each atom"):
            AtomsDataset(source, energy="q")


def test_labels_of_a_data_object():
    data = Data(z=torch.ones(3, dtype=int), pos=torch.eye(3), q=torch.ones(3, 1), mu=torch.ones(3))
    assert AtomsDataset([data], targets="q")[0].atom_y.shape == (3, 1)
    assert AtomsDataset([data], targets="mu")[0].y.shape == (1, 3)


def test_atoms_that_share_a_calculator():
    frames, calculator, energies = [bulk("Cu", a=a) for a in (3.4, 3.6, 3.8)], EMT(), []
    for atoms in frames:
        atoms.calc = calculator
        energies.append(atoms.get_potential_energy())
    with pytest.raises(ValueError, match="record 1: Its calculator holds the results of other"):
        AtomsDataset(frames)
    for atoms, energy in zip(frames, energies, strict=True):
        atoms.info["energy"] = energy
    assert [data.y.item() for data in AtomsDataset(frames, forces="", stress="")] == energies
