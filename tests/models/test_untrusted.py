"""Someone else's run folder cannot run code."""

import json
import os

import pytest
import torch
from line_task import line_task

from pyg_gauge.models import MoleculeNet, load_model, save_model
from pyg_gauge.models.saved import _weights_name
from pyg_gauge.train import fit


class Trap:
    def __init__(self, folder):
        self.marker = folder / "sprung"

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


@pytest.mark.parametrize("place", ["architecture", "weights"])
def test_a_model(tmp_path, place):
    trap, path = Trap(tmp_path), tmp_path / "model.json"
    save_model(MoleculeNet(irreps="2x0e", layers=1), tmp_path)
    if place == "weights":
        torch.save(trap, pickled := tmp_path / "pickled")
        change = {"weights": pickled.rename(tmp_path / _weights_name(pickled.read_bytes())).name}
    else:
        change = {"architecture": "os.mkdir", "config": {"path": str(trap.marker)}}
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=r"does not describe a model|does not hold"):
        load_model(tmp_path)
    assert not trap.marker.exists()


def test_a_checkpoint(tmp_path):
    fit(line_task()[0], out=tmp_path, steps=2)
    (tmp_path / "metrics.json").unlink()
    torch.save(trap := Trap(tmp_path), tmp_path / "last.ckpt")
    with pytest.raises(ValueError, match="more than weights"):
        fit(line_task()[0], out=tmp_path, steps=2)
    assert not trap.marker.exists()
