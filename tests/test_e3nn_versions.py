"""Results do not depend on the version of e3nn. ``make test-old-e3nn`` runs this under 0.4.4.

``e3nn_0_6.json`` holds the results under 0.6. To store those of a new case or a retrained model,
run this file as a program under that version.
"""

import json
import os
import subprocess
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data

from pyg_gauge import nn
from pyg_gauge.groups.spatial import coupling
from pyg_gauge.models import load_pretrained

STORED = Path(__file__).with_name("e3nn_0_6.json")
# These meet in tables whose signs differ between the versions, such as (1, 2, 2) and (3, 1, 3).
IRREPS, DIM = "2x0e+3x1o+3x1e+3x2e+3x2o+3x3o", 71


def waves(*shape):
    """Numbers that depend on no random generator and on no layer's initialisation."""
    return torch.arange(1, torch.Size(shape).numel() + 1).double().square().sin().view(shape)


def call(layer, *arguments):
    for parameter in layer.double().parameters():
        parameter.data = waves(*parameter.shape)
    return layer(*arguments)


def convolution():
    edge_index = torch.tensor([[0, 1, 2, 0], [1, 2, 0, 2]])
    return call(nn.TensorProductConv(IRREPS, IRREPS, 3), waves(3, DIM), edge_index, waves(4, 3))


def field_coupling():
    layer = nn.FieldCoupling(IRREPS)
    return call(layer, *waves(2, 3, DIM), waves(3, layer.num_weights))


def symmetric_contraction():
    layer = nn.SymmetricContraction("3x0e+3x1o+3x2e", "3x0e+3x1o+3x2o", 3, num_species=2)
    return call(layer, waves(3, 27), torch.tensor([0, 1, 1]))


def shipped_model(name):
    fluoromethanol = [[0, 0, 0], [1.4, 0, 0], [-0.5, 1.3, 0], [-0.4, -0.5, 0.9], [-0.4, -0.5, -0.9]]
    pos = torch.tensor([*fluoromethanol, [1.7, 0.5, 0.8]]).double().requires_grad_()
    out = load_pretrained(name).double()(Data(z=torch.tensor([6, 8, 9, 1, 1, 1]), pos=pos))
    return torch.cat([out.flatten(), torch.autograd.grad(out.sum(), pos)[0].flatten()])


CASES = {
    "couplings": lambda: torch.cat(
        [
            coupling(*degrees).flatten()
            for n in (2, 3, 4)
            for degrees in ((1, n, n), (n, 1, n), (n, n, 1))
        ]
    ),
    "TensorProductConv": convolution,
    "FieldCoupling": field_coupling,
    "SymmetricContraction": symmetric_contraction,
    "PseudoscalarReadout": lambda: call(nn.PseudoscalarReadout(IRREPS, 2), waves(3, DIM)),
    "TensorReadout": lambda: call(nn.TensorReadout(IRREPS), waves(3, DIM)),
    **{name: partial(shipped_model, name) for name in ("qm9-U0", "qm9-U0-rdkit", "qm9-mu")},
}


def summary(name):
    """Three sums, each of which every number of the result goes into."""
    result = CASES[name]().flatten()
    return (waves(3, len(result)) @ result).tolist()


@pytest.mark.parametrize("name", CASES)
def test_results_equal_those_under_e3nn_0_6(name):
    assert summary(name) == pytest.approx(json.loads(STORED.read_text())[name], rel=0, abs=1e-6)


@pytest.mark.skipif(not version("e3nn").startswith("0.4"), reason="needs make test-old-e3nn")
@pytest.mark.parametrize(
    ("first", "is_allowed"),
    [
        ("import pyg_gauge.nn", False),
        ("import e3nn, pyg_gauge.models, mace.modules", False),
        ("import mace.modules", False),
        ("torch.serialization.add_safe_globals([slice])", True),
    ],
)
def test_old_e3nn_loads_and_torch_load_stays_as_it_was(first, is_allowed):
    program = f"import torch; {first}; import pyg_gauge.nn, pyg_gauge.testing"
    program += f"; assert (slice in torch.serialization.get_safe_globals()) == {is_allowed}"
    # Importing mace sets this variable, which turns torch.load's check off.
    environment = {k: v for k, v in os.environ.items() if k != "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


if __name__ == "__main__":
    STORED.write_text(json.dumps({name: summary(name) for name in CASES}, indent=2) + "\n")
