import math

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from small_tasks import MOLECULE_NET

from pyg_gauge.datasets import AtomsDataset
from pyg_gauge.train import atoms_task, evaluate, fit
from pyg_gauge.train._validation_split import hold_out

NAMES = ["CH4", "H2O", "CH3OH", "C2H6", "C2H4", "H2CO", "NH3", "CH3CH2OH", "CH3CN", "HCOOH"]
TOTALS = {1: -13.6, 6: -1030.0, 7: -1485.0, 8: -2042.0, 16: -10830.0}


def molecules(count, names=NAMES):
    """With a large total as ``energy`` and as ``total``, and a ``gap`` that does not grow."""
    frames, noise = [], np.random.default_rng(0).normal(size=(count, 2))
    for n in range(count):
        atoms = molecule(names[n % len(names)])
        atoms.rattle(0.02, seed=n)
        total = sum(TOTALS[z] for z in atoms.numbers) + 0.2 * noise[n, 0]
        atoms.info = {"energy": total, "total": total, "gap": 6 + 0.5 * noise[n, 1]}
        frames.append(atoms)
    return frames


def with_emt(atoms):
    keys = ["energy", "forces", *["stress"] * bool(atoms.pbc.all())]
    calculator = EMT()
    results = {key: calculator.get_property(key, atoms) for key in keys}
    results["energy"] -= 3.5 * len(atoms)
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


def crystal(rattle=0.03, scale=1.0, repeat=1, seed=0):
    atoms = bulk("Cu", a=3.6 * scale, cubic=True).repeat(repeat)
    atoms.rattle(rattle, seed=seed)
    return with_emt(atoms)


def copper():
    return [crystal(seed=n) for n in range(24)]


def task_of(frames, key="energy", **options):
    dataset = AtomsDataset(frames) if key == "energy" else AtomsDataset(frames, targets=key)
    return atoms_task(dataset, **MOLECULE_NET | options)


def doubts(task):
    return [line for line in task.remarks if "absurd" in line]


def records(task):
    return [int(line.split("record ")[1].split(":")[0]) for line in doubts(task)]


def assert_same_start(task, expected):
    assert task.network.readouts == expected.network.readouts
    torch.testing.assert_close(task.model.state_dict(), expected.model.state_dict())
    assert evaluate(task, task.valid) == pytest.approx(evaluate(expected, expected.valid))


@pytest.mark.parametrize("value", [-9999, 12345.6, 1e30, 0])
@pytest.mark.parametrize("key", ["energy", "total", "gap"])
@pytest.mark.parametrize(("count", "names"), [(8, ["CH3OH"]), (60, NAMES)], ids=["few", "many"])
def test_an_absurd_label_counts_as_missing(key, value, count, names):
    frames = molecules(count, names)
    if (key, value) == ("gap", 0):  # as a metal has
        frames[3].info[key] = 0
        assert not doubts(task_of(frames, key))
        return
    frames[3].info[key] = value
    task = task_of(frames, key)
    assert records(task) == [4]
    assert task.network.readouts == ["mean" if key == "gap" else "sum"] or len(names) == 1
    assert float(task.network.scale) < 1
    assert evaluate(task, task.valid)["mae"] < (2000 if key == "energy" else 2)


@pytest.mark.parametrize("part", [0, 1], ids=["training", "validation"])
@pytest.mark.parametrize("key", ["energy", "forces", "stress"])
def test_a_potential_is_as_without_the_label(tmp_path, part, key):
    frames = copper()
    row = int(hold_out(AtomsDataset(frames).flat, torch.arange(24), 0.2, 0)[part][0])
    results = frames[row].calc.results
    if key == "energy":
        results[key] = 0.0
    else:
        results[key].flat[1] = -400.0
    task = task_of(frames, valid_share=0.2)
    del results[key]
    expected = task_of(frames, valid_share=0.2)
    assert records(task) == [row + 1]
    assert f"'{key}'" in doubts(task)[0]
    assert_same_start(task, expected)
    if (key, part) == ("energy", 0):
        found = [fit(t, out=tmp_path / str(n), steps=6) for n, t in enumerate((task, expected))]
        assert found[0]["validation"] == found[1]["validation"]


def test_the_only_record_of_its_kind_is_dropped():
    frames = molecules(8, ["H2O"])
    (held,) = hold_out(AtomsDataset(frames).flat, torch.arange(8), 0.05, 0)[1].tolist()
    frames[held].info["energy"] = -9999
    assert_same_start(task_of(frames), task_of(frames[:held] + frames[held + 1 :]))

    frames = molecules(20) + molecules(1, ["SH2"])
    frames[-1].info["energy"] = 0
    assert_same_start(task_of(frames), task_of(frames[:-1]))


def test_the_wrong_one_of_a_rare_elements_two_records():
    frames = molecules(30) + molecules(2, ["SH2", "CH3SH"])
    frames[30].info["energy"] = -2000.5
    assert records(task_of(frames)) == [31]


def test_fine_tuning_and_other_columns_are_untouched():
    frames = molecules(40)
    source = task_of(frames, ["energy", "gap"]).network
    tasks = []
    for value in (1e30, math.nan):
        frames[5].info["gap"] = value
        tasks.append(atoms_task(AtomsDataset(frames, targets=["energy", "gap"]), fine_tune=source))
    assert_same_start(*tasks)


def test_one_component_of_a_vector():
    frames = molecules(20, ["H2O"])
    for atoms in frames:
        atoms.info["moment"] = atoms.positions[0] - atoms.positions[1]
    frames[7].info["moment"][0] = -500
    task = task_of(frames, "moment")
    assert (records(task), float(task.network.scale) < 1) == ([8], True)


def test_many_placeholders():
    frames = molecules(60)
    for atoms in frames[::6]:
        atoms.info["gap"] = -999
    assert records(task_of(frames, "gap")) == list(range(1, 61, 6))


def test_records_are_named_by_their_place_in_the_file(tmp_path):
    frames = molecules(20)
    frames[1].info, frames[4].info, frames[9].info["energy"] = {}, {}, -9999.0
    ase.io.write(tmp_path / "train.xyz", frames)
    ase.io.write(tmp_path / "test.xyz", frames[8:10])
    task = atoms_task(tmp_path / "train.xyz", tmp_path / "test.xyz", **MOLECULE_NET)
    assert [line.split(":")[0] for line in doubts(task)] == [
        "train.xyz, record 10",
        "test.xyz, record 2",
    ]
    honest = sum(TOTALS[z] for z in frames[9].numbers)
    measured = evaluate(task, task.tests[""])["mae"] / 1000
    assert measured == pytest.approx((9999 + honest) / 2, abs=2)
    kept = atoms_task(tmp_path / "train.xyz", keep_outliers=True, **MOLECULE_NET)
    assert (doubts(kept), float(kept.network.scale) > 10) == ([], True)


@pytest.mark.parametrize(
    "extreme",
    [
        lambda: with_emt(Atoms("Cu")),
        lambda: with_emt(Atoms("Cu2", [(0, 0, 0), (0, 0, 0.9)])),
        lambda: crystal(rattle=0.5),
        lambda: crystal(scale=0.75),
        lambda: crystal(scale=1.6),
        lambda: crystal(rattle=0.1, repeat=3),
    ],
    ids=["lone atom", "clash", "hot", "squeezed", "stretched", "large"],
)
def test_honest_extremes_stay(extreme):
    frames = [*copper(), extreme()]
    task = task_of(frames)
    assert not doubts(task)
    assert_same_start(task, task_of(frames, keep_outliers=True))
    for row in (2, 24):
        honest, frames[row].calc.results["energy"] = frames[row].calc.results["energy"], -12345.6
        assert records(task_of(frames)) == [row + 1]
        frames[row].calc.results["energy"] = honest


@pytest.mark.parametrize("key", ["energy", "total"])
def test_lone_atoms_beside_one_molecule_stay(key):
    frames = molecules(30, ["CH3CH2OH"])
    for z in (1, 6, 8):
        frames.append(Atoms([z], info={key: TOTALS[z] + 4}))
    assert not doubts(task_of(frames, key))


def test_long_tails_and_rare_kinds_stay():
    frames, random = molecules(60), np.random.default_rng(0)
    for n, atoms in enumerate(frames):
        atoms.info["rate"] = random.lognormal(0, 3)
        atoms.info["charge_state"] = float(n == 7)
        atoms.info["magnet"] = 2.0 if n % 12 == 0 else 1e-4 * random.normal()
    assert not doubts(task_of(frames, ["rate", "charge_state", "magnet"]))
