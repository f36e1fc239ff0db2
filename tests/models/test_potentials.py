"""The files of SevenNet, Nequix and NequIP.

Those in ``potential_files`` were written by the scripts there, with the packages themselves. Each
JSON file holds what the package gives, as ``benchmarks/agreement.py --store`` wrote it.
"""

import io
import json
import os
import runpy
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from torch_geometric.data import Data

from pyg_gauge import models, nn, testing
from pyg_gauge.kernels import Replay, use_backend

pytest.importorskip("ase")

FILES = Path(__file__).with_name("potential_files")
agreement = SimpleNamespace(**runpy.run_path(str(FILES.parents[2] / "benchmarks/agreement.py")))
HEADS = {"sevennet-fidelities.pth": "PBE"}
NAMES = ["sevennet.pth", *HEADS, "nequix.nqx", "nequip.ckpt", "nequip.nequip.zip"]


@pytest.fixture
def portable():
    """For what does not depend on the kernels, which take long to compile."""
    with use_backend("torch"):
        yield


def load(name):
    return models.load_model(FILES / name, HEADS.get(name))


def water():
    return Data(z=torch.tensor([8, 1, 1]), pos=torch.tensor([[0, 0, 0], [1, 0, 0], [0, 0.9, 0.1]]))


def edited(tmp_path, name, edit):
    saved = torch.load(FILES / name, weights_only=False)
    edit(saved)
    torch.save(saved, tmp_path / name)
    return tmp_path / name


@pytest.mark.parametrize("name", NAMES)
def test_it_agrees_with_its_package_and_is_saved_whole(name, tmp_path, portable):
    model, stored = load(name), FILES / f"{name.partition('.')[0]}.json"
    ours = agreement.evaluate(models.Calculator(model, replay=False))
    for structure, errors in agreement.errors(ours, json.loads(stored.read_text())).items():
        assert all(error < agreement.LIMITS[key] for key, error in errors.items()), structure
    models.save_model(model, tmp_path)
    again = models.load_model(tmp_path)
    assert torch.equal(again(water()), model(water()))
    assert again.info == model.info and again.info["dataset"] == name


@pytest.mark.parametrize("name", ["sevennet-fidelities.pth", "nequix.nqx", "nequip.ckpt"])
def test_it_is_physical(name, portable):
    testing.assert_physical(
        load(name), reflections=not name.startswith("sevennet"), repulsive=False
    )


def test_forces_are_replayed_and_keep_no_sums_for_the_weights():
    model, widths = load("sevennet-fidelities.pth"), []
    field, data = models.ForceField(model), model.prepare(water())

    def note(tensor):
        widths.append(tensor.size(-1) if tensor.dim() == 2 and tensor.stride(0) else 0)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        expected = field(data)
    assert model.layers[1].conv.out_fields.dim not in widths
    replay = Replay(field)
    with torch.no_grad():
        found = [replay(data) for _ in range(4)]
    assert replay.why_eager is None
    torch.testing.assert_close(found[-1].forces, expected.forces)
    # Three more atoms bring four more edges, which is no whole multiple.
    larger = model.prepare(
        Data(z=torch.ones(6, dtype=torch.long), pos=2 * torch.arange(6.0)[:, None] * torch.ones(3))
    )
    with torch.no_grad():
        found = [replay(larger) for _ in range(4)]
    assert replay.why_eager is None
    torch.testing.assert_close(found[-1].forces, field(larger).forces)


@pytest.mark.parametrize("name", ["nequix.nqx", "nequip.ckpt"])
def test_a_loss_on_forces_reaches_every_weight(name, portable):
    model = load(name).train()
    models.ForceField(model)(water()).forces.square().sum().backward()
    assert all(each.grad.abs().max() > 0 for each in model.parameters())


def test_the_user_chooses_the_fidelity(portable):
    path = FILES / "sevennet-fidelities.pth"
    for head in (None, "LDA"):
        with pytest.raises(ValueError, match="Choose one of R2SCAN, PBE"):
            models.load_model(path, head)
    with pytest.raises(ValueError, match="no heads"):
        models.load_model(FILES / "nequix.nqx", "PBE")
    assert models.load_model(path, "R2SCAN")(water()) != models.load_model(path, "PBE")(water())


def test_features_go_through_the_exchange_after_the_first_layer(portable):
    model, seen = load("nequix.nqx"), []
    model.atom_energies(water().z, *model.edges(water()), lambda x: seen.append(x) or x)
    assert len(seen) == len(model.layers) - 1


def test_too_many_atoms_are_refused_before_the_search(monkeypatch):
    model = load("nequix.nqx")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=0))
    monkeypatch.setattr(model, "bytes_per_atom", lambda: 10**9)
    with pytest.raises(ValueError, match=r"2,000 atoms need about 2e\+03 GB"):
        model(Data(z=torch.ones(2000, dtype=torch.long), pos=torch.zeros(2000, 3)))


def setting(*keys, to):
    def edit(saved):
        for key in keys[:-1]:
            saved = saved[key]
        saved[keys[-1]] = to

    return edit


ARGUMENTS, WEIGHTS, ONE = ("hyper_parameters", "model"), "model_state_dict", torch.ones(1)
SYMBOLS = "1_convolution.convolution._compiled_main_left_right._w3j_1_1_1"


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("sevennet.pth", setting("config", "long_range", to=True), "option 'long_range'"),
        ("sevennet.pth", setting("config", "interaction_type", to="mace"), "interaction_type"),
        ("sevennet.pth", setting("config", "act_radial", to="snake"), "snake"),
        ("sevennet.pth", setting("config", "channel", to=3), "has the shape"),
        ("sevennet.pth", setting("config", "_type_map", to=None), "not as expected"),
        ("sevennet.pth", setting(WEIGHTS, "d3.c6", to=ONE), "tensor 'd3.c6'"),
        ("sevennet.pth", setting(WEIGHTS, "0_self_interaction_1.linear.bias", to=ONE), "bias"),
        ("sevennet.pth", setting(WEIGHTS, "0_convolution.denominator", to=ONE / 0), "infinity"),
        ("sevennet.pth", setting(WEIGHTS, SYMBOLS, to=torch.ones(3, 3, 3)), "another convention"),
        ("sevennet.pth", lambda saved: saved[WEIGHTS].popitem(), "is missing"),
        ("sevennet.pth", lambda saved: saved.pop("config"), "no model of SevenNet"),
        ("nequip.ckpt", setting(*ARGUMENTS, "spin", to=True), "option 'spin'"),
        ("nequip.ckpt", setting(*ARGUMENTS, "convnet_nonlinearity_type", to="norm"), "'norm'"),
        ("nequip.ckpt", setting(*ARGUMENTS, "_target_", to="allegro.Model"), "allegro.Model"),
        ("nequip.ckpt", setting(*ARGUMENTS, "pair_potential", "_target_", to="a.LJ"), "'LJ'"),
    ],
)
def test_what_is_not_reproduced_is_refused_by_name(name, edit, message, tmp_path):
    with pytest.raises(ValueError, match=f"^Cannot read .*{name}: .*{message}.*$"):
        models.load_model(edited(tmp_path, name, edit))


def test_nequix_refuses_unknown_options_and_arrays(tmp_path):
    content, path, array = (FILES / "nequix.nqx").read_bytes(), tmp_path / "a.nqx", io.BytesIO()
    np.save(array, np.ones(3))
    for changed, message in [
        (b'{"repulsion": true, ' + content[1:], "option 'repulsion'"),
        (content + array.getvalue(), "left-over array"),
    ]:
        path.write_bytes(changed)
        with pytest.raises(ValueError, match=message):
            models.load_model(path)


@pytest.mark.parametrize("name", NAMES[1:])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_file_that_is_cut_short_gets_one_line(name, share, tmp_path):
    content = (FILES / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match=r"^Cannot read .*$"):
        models.load_model(tmp_path / name, HEADS.get(name))


def test_compiled_models_are_refused_with_advice(tmp_path):
    torch.jit.script(torch.nn.Linear(1, 1)).save(tmp_path / "deployed.pt")
    with zipfile.ZipFile(tmp_path / "a.nequip.pt2", "w") as archive:
        archive.writestr("a/data/aotinductor/model/code.so", "")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=r"compiled or TorchScript.*Give the checkpoint"):
            models.load_model(path)


def test_loading_runs_no_code_and_draws_no_random_numbers(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path = edited(tmp_path, "sevennet.pth", setting("optimizer_state_dict", to=Call()))
    state = torch.get_rng_state()
    assert isinstance(models.load_model(path).table, nn.RadialTable)
    assert torch.equal(state, torch.get_rng_state()) and not (tmp_path / "made").exists()
