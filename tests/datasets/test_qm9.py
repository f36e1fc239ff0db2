import itertools

import pytest
import torch

from pyg_gauge.datasets import QM9
from pyg_gauge.transforms import RadiusGraph


def test_size_and_split(qm9):
    assert (len(qm9), len(qm9.z)) == (130_831, 2_359_210)
    split = qm9.get_idx_split()
    assert [len(part) for part in split.values()] == [110_000, 10_000, 10_831]
    assert len(torch.cat(list(split.values())).unique()) == len(qm9)


def test_methane_in_pygs_order_and_units(qm9):
    methane = qm9[0]
    assert (methane.smiles, methane.z.tolist()) == ("C", [6, 1, 1, 1, 1])
    assert (methane.pos[0] - methane.pos[1]).norm() == pytest.approx(1.092, abs=1e-3)
    expected = [0, 13.21, -10.5499, 3.1865, 13.7363, 35.3641, 1.2177]
    expected += [-1101.4878, -1101.4098, -1101.3840, -1102.0230, 6.469]
    assert methane.y[0].tolist() == pytest.approx(expected, abs=1e-4)
    assert methane.y.dtype == torch.float64
    atomization = methane.y[0, 7] - qm9.atomref("u0")[methane.z].sum()
    assert atomization == pytest.approx(-17.1722, abs=1e-3)
    assert qm9.atomref("mu") is None


def test_pre_filter_and_pre_transform(tmp_path, monkeypatch):
    rows = QM9._rows
    monkeypatch.setattr(QM9, "_rows", lambda *call: itertools.islice(rows(*call), 4))
    dataset = QM9(tmp_path, pre_transform=RadiusGraph(5.0), pre_filter=lambda d: len(d.z) == 4)
    assert [(data.smiles, data.num_edges) for data in dataset] == [("N", 12), ("C#C", 12)]
    with pytest.raises(ValueError, match="needs all"):
        dataset.get_idx_split()


def test_principal_polarizabilities_line_up_with_alpha(qm9):
    values = qm9.principal_polarizabilities()
    assert values[3].tolist() == pytest.approx([10.491, 10.491, 27.863])  # acetylene
    assert (values.mean(dim=1) - qm9._data.y[:, 1]).abs().quantile(0.999) < 0.05
