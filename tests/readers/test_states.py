import pytest
from ase.build import bulk, molecule

from pyg_gauge.datasets import read_molecules
from pyg_gauge.readers.states import charge_and_spin


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        ({}, (0, 1)),
        ({"charge": 1}, (1, 2)),
        ({"Total_Charge": "-2.0", "multiplicity": 3}, (-2, 3)),
        ({"charge": 0, "total_charge": 0.0, "total_spin": 3}, (0, 3)),
    ],
)
def test_atoms_and_their_file_agree(tmp_path, info, expected):
    water = molecule("H2O")
    water.info = info
    water.write(tmp_path / "a.xyz")
    for source in (water, *read_molecules(tmp_path / "a.xyz")):
        assert tuple(charge_and_spin(source).values()) == expected


def test_charges_of_atoms_add_up():
    assert charge_and_spin(next(read_molecules("CC(=O)[O-]"))) == {"charge": -1, "spin": 1}
    hydroxide = molecule("OH")
    hydroxide.set_initial_charges([-1.41, 0.4])
    assert charge_and_spin(hydroxide, ["charge"]) == {"charge": -1}
    assert charge_and_spin(bulk("Cu")) == {"charge": 0, "spin": 1}


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"charge": 0.5}, "'charge' is 0.5, which is no whole number"),
        ({"charge": 1, "total_charge": 0}, "'charge' is 1, but 'total_charge' is 0"),
        ({"spin": 0}, "must be a multiplicity"),
    ],
)
def test_unclear_states_are_refused(info, message):
    water = molecule("H2O")
    water.info = info
    with pytest.raises(ValueError, match=message):
        charge_and_spin(water)
