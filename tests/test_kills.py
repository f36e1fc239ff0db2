"""Whatever we write, killed at each step that touches a file, and then run again."""

import itertools
import os
import signal
import sys
from pathlib import Path

import pytest
import torch
from line_task import line_task

from pyg_gauge.datasets import QM9, AtomsDataset
from pyg_gauge.kernels.jit import jit
from pyg_gauge.models import MoleculeNet, load_model, save_model
from pyg_gauge.train import fit
from pyg_gauge.transforms import RadiusGraph

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def die_at(step, folder):
    steps = itertools.count()

    def watch(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        changes = writes or event in ("os.rename", "os.remove")
        if changes and str(arguments[0]).startswith(str(folder)) and next(steps) == step:
            if writes and not os.path.isdir(arguments[0]):
                Path(arguments[0]).write_bytes(b"half")
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def leftovers(root, action, prepare=lambda folder: None):
    """A folder for each step that ``action(folder)`` can be killed at, and one where it ended."""
    for step in itertools.count():
        (folder := root / str(step)).mkdir()
        prepare(folder)
        if (child := os.fork()) == 0:
            try:
                torch.set_num_threads(1)
                die_at(step, folder)
                action(folder)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == -signal.SIGKILL or (status == 0 and step > 0)
        yield folder
        if status == 0:
            return


def test_processing_qm9(tmp_path, monkeypatch):
    rows = QM9._rows
    monkeypatch.setattr(QM9, "_rows", lambda *call: itertools.islice(rows(*call), 3))

    def edges(folder, transform=RadiusGraph(5.0)):  # noqa: B008
        return [data.num_edges for data in QM9(folder, pre_transform=transform)]

    assert edges(tmp_path) == [20, 12, 6]
    for folder in leftovers(tmp_path, edges):
        assert (edges(folder, None), edges(folder)) == ([0, 0, 0], [20, 12, 6])


def test_storing_atoms(tmp_path):
    (path := tmp_path / "a.xyz").write_text("2\nenergy=-1.5\nH 0 0 0\nH 0 0 0.74\n" * 3)
    expected = AtomsDataset(path)
    for folder in leftovers(tmp_path, lambda folder: AtomsDataset(path, root=folder)):
        found = AtomsDataset(path, root=folder)
        torch.testing.assert_close(*([d.to_dict() for d in each] for each in (found, expected)))


def test_caching_compiled_code(tmp_path, monkeypatch):
    def double(x):
        return 2 * x

    def compile_both(folder):
        monkeypatch.setenv("PYG_GAUGE_CACHE", str(folder))
        compiled = jit(double)
        return compiled(2), compiled(0.25), sum(compiled.stats.cache_hits.values())

    assert compile_both(tmp_path) == (4, 0.5, 0)
    hits = []
    for folder in leftovers(tmp_path, compile_both):
        *values, found = compile_both(folder)
        assert values == [4, 0.5]
        hits.append(found)
    assert hits == sorted(hits) and set(hits) == {0, 1, 2}


def test_saving_a_model(tmp_path):
    old, new = (MoleculeNet(irreps=f"{width}x0e", layers=1) for width in (2, 3))
    widths = set()
    for folder in leftovers(tmp_path, lambda f: save_model(new, f), lambda f: save_model(old, f)):
        loaded = load_model(folder)
        widths.add(width := loaded.embedding.embedding_dim)
        torch.testing.assert_close(loaded.state_dict(), (old, new)[width - 2].state_dict())
    assert widths == {2, 3}


def test_training(tmp_path):
    def train(folder):
        return fit(line_task()[0], out=folder, steps=8)["test"]

    expected = train(tmp_path / "whole")
    for folder in leftovers(tmp_path, train):
        assert train(folder) == expected
        assert torch.load(folder / "weights.pt").keys() == {"weight", "bias"}
