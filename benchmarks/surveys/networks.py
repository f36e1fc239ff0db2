"""Each model, as it is built by default."""

import copy
from functools import partial

import torch
from e3nn_layers import in_e3nn
from measure import training_step
from torch_geometric.data import Data

from pyg_gauge import models, nn


def on_message_path(model):
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, nn.FusedMessagePassing):
            layer.path = "message"
    return model


def cases(setting):
    batch = setting.molecules()
    data = Data(z=batch.z, pos=batch.pos, batch=batch.batch)
    pair = in_e3nn(models.MoleculeNet()).eval(), models.MoleculeNet().eval()
    yield "`MoleculeNet`, energy", "e3nn", lambda: [partial(torch.no_grad()(m), data) for m in pair]
    yield "`MoleculeNet`, training", "e3nn", lambda: [train(each, data) for each in pair]
    yield "`ForceField`", "e3nn", lambda: [partial(models.ForceField(each), data) for each in pair]

    def calculations():
        atoms = setting.crystal()[: (32, 256, 2560)[setting.size]]
        atoms.numbers[:], atoms.pbc = 6, False
        return [partial(models.Calculator(each).calculate, atoms) for each in pair]

    yield "`Calculator`", "e3nn", calculations
    level = (3, 4, 5)[setting.size]
    x = torch.randn((1, 4, 4)[setting.size], 10 * 4**level + 2, 1)
    for model in (models.IcoClassifier(level=level), models.IcoUNet("scalar", "vector", level)):
        yield f"`{type(model).__name__}`", "`message()`", partial(both_paths, model, x)
    for model in (models.MeshClassifier(10), models.MeshUNet("8xscalar")):
        mesh = model.prepare(setting.mesh())
        yield f"`{type(model).__name__}`", "`message()`", partial(both_paths, model, mesh)


def train(model, data):
    return training_step(partial(model, data), *model.parameters())


def both_paths(model, data):
    return train(on_message_path(model), data), train(model, data)
