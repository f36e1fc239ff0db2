"""The energies of lone atoms, and compositions that the data leave open."""

import ase.io
import pytest
import torch
from ase import Atoms, units
from ase.build import molecule
from frames import BINDING, FLAGS, LONE, SMALL, lone, sprung
from torch_geometric.data import Batch, Data

from pyg_gauge.cli import main
from pyg_gauge.datasets import AtomsDataset, from_ase
from pyg_gauge.kernels import Replay
from pyg_gauge.models import ForceField, load_model
from pyg_gauge.train import atoms_task, fit

ETHANOL = sprung(["CH3CH2OH"], 12)


def as_saved(task):
    task.network.info = task.info
    return task.network.eval()


def untrained(*arguments, **options):
    return as_saved(atoms_task(*arguments, **options, **({} if "fine_tune" in options else SMALL)))


def energy(model, name):
    return model(from_ase(Atoms(name) if name in LONE else molecule(name))).item()


def test_lone_atoms_have_exactly_their_energies_after_training(tmp_path):
    boxed = lone("HCON", config_type="IsolatedAtom")
    boxed[0].cell, boxed[0].pbc = [12, 12, 12], True
    ase.io.write(tmp_path / "a.xyz", boxed + ETHANOL)
    files = f"{tmp_path}/a.xyz", f"--out={tmp_path}/run"
    assert main(["train", "atoms", *files, "--steps=9", *FLAGS]) == 0
    model = load_model(tmp_path / "run")
    assert {name: energy(model, name) for name in LONE} == LONE
    apart = Data(z=torch.tensor([1, 8]), pos=torch.tensor([[0, 0, 0], [0, 0, 4.999]]).double())
    assert model(apart).item() == pytest.approx(LONE["H"] + LONE["O"], abs=1e-6)
    assert energy(model, "CH3OH") == pytest.approx(sprung(["CH3OH"], 1)[0].info["energy"], abs=4)
    with pytest.raises(ValueError, match="cannot place the energy of H3N"):
        energy(model, "NH3")  # nitrogen was never bound


def test_references_leave_the_learning_problem_as_it_is():
    plain, tied = untrained(ETHANOL), untrained(ETHANOL, e0s=LONE)
    outputs = [ForceField(model)(from_ase(ETHANOL[0]))[:2] for model in (plain, tied)]
    torch.testing.assert_close(*outputs)


def test_the_forms_of_given_references(tmp_path):
    ase.io.write(tmp_path / "e0s.xyz", lone("HCON"))
    expected = {name: LONE[name] for name in "HCO"}
    texts = "H=-13.5, C=-1025.25, O=-2035.5", "{1: -13.5, 6: -1025.25, 8: -2.0355e3}"
    for e0s in (*texts, f"{tmp_path}/e0s.xyz"):
        assert untrained(ETHANOL, e0s=e0s).config["lone_energies"] == expected
    model = untrained(AtomsDataset(ETHANOL, energy_unit="hartree"), e0s=LONE)
    assert energy(model, "H") == pytest.approx(LONE["H"] * units.Hartree)
    mistakes = {"H=-13.5": "lack C, O", "average": "neither a file", "Q=1": "no element"}
    for e0s, message in mistakes.items():
        with pytest.raises(ValueError, match=message):
            untrained(ETHANOL, e0s=e0s)


def test_an_open_composition_is_refused():
    task = atoms_task(ETHANOL, ETHANOL[:2] + sprung(["H2O"], 3), **SMALL)
    assert any("energy of 3 structures is not measured" in each for each in task.remarks)
    assert task.tests[""].collate(torch.arange(5)).y.isnan().sum() == 3
    model = as_saved(task)
    ether, water = (from_ase(molecule(name)) for name in ("CH3OCH3", "H2O"))
    model.check_composition(ether.z.repeat(2))
    batch = Batch.from_data_list([ether, water])
    for call in (lambda: model.check_composition(batch.z, batch.batch), lambda: model(batch)):
        with pytest.raises(ValueError, match=r"energy of H2O: .* C2H6O\. .*--e0s"):
            call()
    replay, batch = Replay(ForceField(model)), model.prepare(batch)
    with torch.no_grad():
        *_, out = (replay(batch) for _ in range(5))
    assert (replay.why_eager, out.energy.isnan().tolist()) == (None, [False, True])
    del model.info["compositions"]
    torch.testing.assert_close(out.forces, ForceField(model)(batch).forces)


def test_each_summed_target_has_its_own_compositions():
    frames = sprung(["H2O", "CH4", "C2H6"], 4)
    for atoms in frames[4:]:
        atoms.info["volume"] = len(atoms)
    model = untrained(AtomsDataset(frames, "energy", targets="volume"), readout="sum")
    model.check_composition(torch.tensor([6, 6, 1, 1]))
    with pytest.raises(ValueError, match="cannot place the volume of H2O"):
        model.check_composition(torch.tensor([8, 1, 1]))


def test_a_held_out_formula_is_placed():
    frames = sprung(["CH3CH2OH"], 12) + sprung(["H2O"], 2)
    task = atoms_task(frames, valid_share=0.15, **SMALL)
    assert task.valid.collate(torch.arange(2)).z.tolist() == [8, 1, 1] * 2
    assert energy(as_saved(task), "H2O") == pytest.approx(frames[-1].info["energy"], abs=3)


@pytest.mark.parametrize("shift", [0, 500])
def test_fine_tuning_keeps_what_is_still_true(shift):
    source = untrained(sprung(["H2O", "CH4", "C2H6", "CH3OH"], 3), e0s=LONE, repulsion=False)
    source.scale.fill_(0.01)  # as if it had learned
    frames = sprung(["CH3CH2OH"], 12)
    for atoms in frames:
        atoms.info["energy"] = source(from_ase(atoms)).item() + shift
    tuned = untrained(frames, fine_tune=source)
    if shift:
        with pytest.raises(ValueError, match="cannot place the energy of H2O"):
            energy(tuned, "H2O")
        moved = {name: value + shift * (name == "O") for name, value in LONE.items()}
        tuned = untrained(frames, fine_tune=source, e0s=moved)
    assert energy(tuned, "H") == LONE["H"]
    expected = sum(LONE[each] + BINDING[each] for each in "HHO") + shift
    assert energy(tuned, "H2O") == pytest.approx(expected, abs=0.2)


def test_a_run_on_forces_leaves_no_offset_in_its_energies(tmp_path):
    task = atoms_task(ETHANOL, valid=ETHANOL[:2], **SMALL)
    task.network.reference[6] += 5.0
    fit(task, steps=2, out=tmp_path)
    batch = task.train.collate(torch.arange(task.train.size))
    assert (task.network(batch) - batch.y[:, 0]).mean().item() == pytest.approx(0, abs=1e-4)
