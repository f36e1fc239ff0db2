"""Every part through its public interface, on inputs that nothing was tuned on, beside a peer."""

import argparse
import copy
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import ase.io
import torch
from ase.build import bulk, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from e3nn import nn as e3nn_nn
from e3nn import o3
from e3nn_layers import channelwise_product, in_e3nn
from measure import describe_machine, milliseconds, print_header, print_row, training_step
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

from pyg_gauge import datasets, geometry, models, nn, transforms

# Channels, the size as a multiple of the usual, the dtype, and threads. Size 0 is one sample.
SETTINGS = {
    "One small sample": (32, 0, torch.float32, None),
    "8 channels": (8, 1, torch.float32, None),
    "100 channels": (100, 1, torch.float32, None),
    "float64": (24, 1, torch.float64, None),
    "One thread": (24, 1, torch.float32, 1),
    "Ten times the size": (24, 10, torch.float32, None),
}


def molecules(size):
    one = datasets.from_ase(molecule("isobutane"))
    batch = Batch.from_data_list([Data(z=one.z, pos=one.pos.float())] * (32 * size or 1))
    return transforms.RadiusGraph(5.0)(batch)


def irreps(channels):
    return o3.Irreps(f"{channels}x0e+{channels}x1o+{channels}x2e")


def on_graph(layer, width, graph, *edges):
    """A convolution, and the same on its ``message()`` path."""
    peer = copy.deepcopy(layer)
    peer.path = "message"
    return layer, peer, (torch.randn(graph.num_nodes, width), graph.edge_index, *edges)


def convolutions(channels, size):
    atoms, hidden, regular = molecules(size), irreps(channels), f"{channels}xregular"
    level = {0: 1, 1: 4, 10: 5}[size]
    sphere, side = geometry.icosphere(level), {0: 8, 1: 50, 10: 160}[size]
    grid, mesh = geometry.grid((side, side), "C4"), geometry.mesh_gauge(sphere.pos, sphere.face)
    product, frequencies = channelwise_product(hidden, 2), f"{channels}x0+{channels}x1"
    on_edges = [torch.randn(atoms.num_edges, width) for width in (9, product.weight_numel)]
    yield on_graph(nn.TensorProductConv(hidden, hidden), hidden.dim, atoms, atoms.edge_geom)
    yield on_graph(nn.FusedTensorProduct(product), hidden.dim, atoms, *on_edges)
    yield on_graph(nn.IcoConv(regular, regular), 6 * channels, sphere, sphere.edge_geom)
    yield on_graph(nn.GaugeConv(regular, regular, "C4"), 4 * channels, grid, grid.edge_geom)
    yield on_graph(nn.MeshConv(frequencies, frequencies), 3 * channels, mesh, mesh.edge_geom)
    yield on_graph(nn.GaugePool(regular), 6 * channels, sphere, sphere.edge_geom)
    yield on_graph(nn.PermutationConv(channels, channels), channels, atoms)


def node_layers(channels, size):
    """Each with its counterpart in e3nn."""
    hidden, nodes = irreps(channels), molecules(size).num_nodes
    x, gates = torch.randn(nodes, hidden.dim), f"{hidden.num_irreps}x0e"
    yield nn.Linear(hidden, hidden), o3.Linear(hidden, hidden, biases=True), (x,)
    yield nn.BatchNorm(hidden), e3nn_nn.BatchNorm(hidden), (x,)
    yield nn.Dropout(hidden), e3nn_nn.Dropout(hidden, 0.5), (x,)
    yield nn.Activation(hidden), e3nn_nn.NormActivation(hidden, torch.sigmoid, bias=True), (x,)
    yield nn.OrientationPool(hidden), o3.Norm(hidden), (x,)
    gate = e3nn_nn.Gate("", [], gates, [torch.sigmoid], hidden)
    yield nn.Gate(hidden), gate, (torch.randn(nodes, gate.irreps_in.dim),)


def ratio(layer, peer, arguments, dtype):
    x, *rest = (each.to(dtype) if each.is_floating_point() else each for each in arguments)
    x = x.detach().requires_grad_()
    steps = [
        training_step(partial(each.to(dtype), x, *rest), x, *each.parameters())
        for each in (peer, layer)
    ]
    theirs, ours = milliseconds(*steps, seconds=0.15, rounds=2)
    return theirs / ours


def layers():
    threads = torch.get_num_threads()
    for cases, title in ((convolutions, "Beside `message()`"), (node_layers, "Beside e3nn")):
        rows = {}
        for channels, size, dtype, limit in SETTINGS.values():
            torch.set_num_threads(limit or threads)
            for layer, *rest in cases(channels, size):
                rows.setdefault(type(layer).__name__, []).append(ratio(layer, *rest, dtype))
        print_header(title, *SETTINGS)
        for name, ratios in rows.items():
            print_row(f"`{name}`", *ratios)


def networks():
    print_header("`MoleculeNet`", "In e3nn, ms", "Ours, ms", "Ratio")
    pair = in_e3nn(models.MoleculeNet()), models.MoleculeNet()
    for size in (0, 1, 10):
        batch = molecules(size)
        data = Data(z=batch.z, pos=batch.pos, batch=batch.batch)
        for task, wrap in (("Energy", torch.no_grad()), ("Forces", models.ForceField)):
            steps = [partial(wrap(each.eval()), data) for each in pair]
            theirs, ours = milliseconds(*steps, seconds=0.3)
            print_row(f"{task}, batch of {len(batch)}", theirs, ours, theirs / ours)


def files():
    print_header("2,000 frames of extended XYZ", "Peer, ms", "Ours, ms", "Ratio")
    for name, atoms in (("9 atoms", molecule("CH3CH2OH")), ("54 atoms", bulk("Si").repeat(3))):
        atoms.calc = SinglePointCalculator(atoms, energy=1.0, forces=atoms.positions)
        with tempfile.TemporaryDirectory() as folder:
            ase.io.write(path := Path(folder) / "a.xyz", [atoms] * 2000)
            reads = partial(ase.io.read, path, ":"), partial(datasets.AtomsDataset, path)
            theirs, ours = milliseconds(*reads, seconds=0, rounds=1)
            print_row(f"Reading, {name}; ASE", theirs, ours, theirs / ours)
            dataset = datasets.AtomsDataset(path)
        loaders = [DataLoader(each, 32) for each in (list(dataset), dataset)]
        theirs, ours = milliseconds(*(partial(list, each) for each in loaders), seconds=0, rounds=1)
        print_row(f"An epoch, {name}; a list of `Data`", theirs, ours, theirs / ours)


def commands():
    print_header("Command", "Seconds")
    timed = "import time, torch_geometric; t = time.time(); import pyg_gauge.nn"
    timed += "; print(time.time() - t)"
    added = min(float(subprocess.check_output([sys.executable, "-c", timed])) for _ in range(2))
    print_row("`import pyg_gauge.nn`, after PyG", added)
    for arguments in (["--help"], ["predict", "CCO"]):
        times = []
        for _ in range(2):
            start = time.perf_counter()
            subprocess.check_output([sys.executable, "-m", "pyg_gauge.cli", *arguments])
            times.append(time.perf_counter() - start)
        print_row(f"`pyg-gauge {' '.join(arguments)}`", min(times))


if __name__ == "__main__":
    parts = {each.__name__: each for each in (layers, networks, files, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    print(describe_machine())
    for part in parser.parse_args().only:
        parts[part]()
