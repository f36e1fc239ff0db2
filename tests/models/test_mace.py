"""MACE files against what the release of mace-torch that wrote them computed: see make.py."""

import json
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from ase import Atoms, build
from torch_geometric.data import Batch

from pyg_gauge import models, testing
from pyg_gauge.datasets import from_ase
from pyg_gauge.kernels import Replay
from pyg_gauge.models.potentials.mace_file import read_mace
from pyg_gauge.models.potentials.torch_file import children, load_torch_file
from pyg_gauge.train import Soap

FILES = Path(__file__).parent / "mace_files"
FAMILIES = "mp-0", "mp-0b", "mp-0b2-large", "mpa-0", "off23", "plain"
CASES = [*((name, None) for name in FAMILIES), ("heads", "pbe"), ("heads", "r2scan")]


@cache
def references(name, head=None):
    records = json.loads((FILES / f"{name}.json").read_text())[head or ""]
    keys = "numbers", "positions", "cell", "pbc"
    return [(Atoms(**{key: each[key] for key in keys}), each) for each in records]


def assert_agrees(model, name, head=None, strictness=1):
    calculator = models.Calculator(model, replay=False)
    for atoms, expected in references(name, head):
        energy = calculator.get_potential_energy(atoms)
        assert abs(energy - expected["energy"][0]) < 1e-5 * len(atoms) / strictness
        assert np.abs(calculator.get_forces(atoms) - expected["forces"]).max() < 3e-4 / strictness
        if "stress" in expected:
            stress = np.take(expected["stress"], [0, 4, 8, 5, 2, 1])
            assert np.abs(calculator.get_stress(atoms) - stress).max() < 3e-5 / strictness


@pytest.mark.parametrize(("name", "head"), CASES)
def test_agreement(name, head):
    model = models.load_model(FILES / f"{name}.model", head)
    assert model.embedding.dtype == torch.float32
    assert_agrees(model, name, head)


def test_the_architecture_is_exact_in_float64():
    model = read_mace(load_torch_file(FILES / "mpa-0.model"), None)
    model.refine_tables()
    assert_agrees(model, "mpa-0", strictness=1000)


def test_physics():
    testing.assert_physical(models.load_model(FILES / "mpa-0.model"))


def test_saving(tmp_path):
    model = models.load_model(FILES / "heads.model", "r2scan")
    models.save_model(model, tmp_path)
    again, data = models.load_model(tmp_path), from_ase(references("heads", "pbe")[1][0])
    assert torch.equal(again(data), model(data))
    assert again.info["head"] == "r2scan"


def test_every_weight_learns_from_forces():
    model = models.load_model(FILES / "mpa-0.model").train()
    out = models.ForceField(model)(from_ase(build.molecule("CH3CH2OH")))
    (out.energy.sum() + out.forces.square().sum()).backward()
    assert [name for name, each in model.named_parameters() if not each.grad.any()] == []
    skip = model.layers[0].skip.weight
    before = skip.detach().clone()
    Soap(model).step()
    assert (skip != before).any(dim=1).tolist() == [True, True, True, False]  # no silicon here


def test_tables_are_for_the_pairs_within_each_structure():
    model = models.load_model(FILES / "mpa-0.model")
    graphs = [from_ase(build.molecule(name)) for name in ("H2O", "CH4")]
    batch = model.prepare(Batch.from_data_list(graphs))
    assert len(batch.element_pairs) == 5  # all but C-O
    torch.testing.assert_close(model(batch), torch.cat([model(each) for each in graphs]))


def test_a_replay_follows_the_elements():
    model = models.load_model(FILES / "mpa-0.model")
    replay = Replay(model)
    with torch.no_grad():
        for name in ["H2O"] * 4 + ["CO2", "SiH2_s1A1d"]:
            data = model.prepare(from_ase(build.molecule(name)))
            torch.testing.assert_close(replay(data), model(data), rtol=0, atol=1e-6)
        assert replay.why_eager is None
        data.z = torch.tensor([8, 6, 6])  # which prepare has not seen
        torch.testing.assert_close(replay(data), model(model.prepare(data)), rtol=0, atol=1e-6)


def test_the_calculator_replays_as_the_elements_change():
    path = FILES / "mpa-0.model"
    replayed, eager = models.Calculator(path), models.Calculator(path, replay=False)
    for name in ["H2O"] * 4 + ["CO2", "SiH2_s1A1d", "CH3CH2OH", "H2O"]:
        atoms = build.molecule(name)
        atoms.rattle(0.01, rng=np.random)
        assert np.abs(replayed.get_forces(atoms) - eager.get_forces(atoms)).max() < 1e-4
        if name == "CO2":
            assert replayed._evaluator.step.why_eager is None


def test_the_user_chooses_the_head():
    with pytest.raises(ValueError, match=r"several heads.*pbe, r2scan"):
        models.load_model(FILES / "heads.model")
    with pytest.raises(ValueError, match="no head 'lda'"):
        models.load_model(FILES / "heads.model", "lda")
    with pytest.raises(ValueError, match="no heads"):
        models.load_model(FILES / "mp-0.model", "pbe")


@pytest.mark.parametrize(
    ("known", "other"),
    [
        ("ScaleShiftMACE", "AtomicDipolesMACE"),
        ("RealAgnosticDensityResidualInteractionBlock", "RealAgnosticAttResidualInteractionBlock"),
        ("NonLinearReadoutBlock", "NonLinearBiasReadoutBlock"),
        ("BesselBasis", "ChebychevBasis"),
        ("silu", "gelu"),
    ],
)
def test_other_classes_are_refused_by_name(tmp_path, known, other):
    path = tmp_path / "other.model"
    with zipfile.ZipFile(FILES / "mpa-0.model") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(
                name, old.read(name).replace(*(f"\n{n}\n".encode() for n in (known, other)))
            )
    with pytest.raises(ValueError, match=f"other.model.*{other}"):
        models.load_model(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.state["_modules"].update(joint_embedding=m.readouts), "joint_embedding"),
        (lambda m: m.radial_embedding.state.update(apply_cutoff=False), "apply_cutoff"),
        (lambda m: children(m.products)["0"].linear.weight.fill_(np.nan), "products.0.linear"),
    ],
)
def test_other_parts_are_refused_by_name(edit, message):
    edit(source := load_torch_file(FILES / "mpa-0.model"))
    with pytest.raises(ValueError, match=message):
        read_mace(source, None)


def test_a_training_checkpoint_is_explained(tmp_path):
    torch.save({"model": {"radial_embedding.cutoff_fn.r_max": torch.ones(())}}, tmp_path / "a.pt")
    with pytest.raises(ValueError, match=r"\.model file"):
        models.load_model(tmp_path / "a.pt")
