"""Check and time everything on a GPU. It needs torch, PyG, e3nn, Triton, Numba and pytest only.

Molecules are random clouds with QM9's atoms per molecule and edges per atom, so no data is needed.
With --device cpu it runs small sizes on the CPU kernels, which checks this script itself.
"""

import argparse
import importlib.util
import itertools
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import torch
from e3nn import o3
from e3nn_layers import E3nnConv, channelwise_product, gather_product_scatter, in_e3nn
from measure import describe_machine, milliseconds, print_header, print_row, training_step
from torch_geometric.data import Data

from pyg_gauge import geometry, nn
from pyg_gauge.kernels import Replay, Schedule, backend_name, use_schedule
from pyg_gauge.models import ForceField, MoleculeNet
from pyg_gauge.train._defaults import FORCE_MODEL
from pyg_gauge.transforms import RadiusGraph

IRREPS = "64x0e+64x1o+64x2e"
CHOICES = {
    "warps": (1, 2, 4),
    "rows": (1, 2, 4),
    "channels": (32, 64, 128),
    "sums_per_warp": (16, 32, 64),
    "edges": (8, 32, 128),
    "dense_warps": (2, 4, 8),
    "dense_rows": (32, 64, 128),
    "dense_channels": (16, 32, 64),
}
CALLS_UNTIL_STEADY = 8  # for each size: a replay records, runs its steps, and then captures them
time_of = partial(milliseconds, seconds=0.5)


def molecules(count):
    z = torch.tensor([1, 1, 6, 7, 8])[torch.randint(5, (18 * count,))]
    batch = torch.arange(count).repeat_interleave(18)
    return Data(z=z, pos=1.45 * torch.randn(len(z), 3), batch=batch, num_graphs=count)


def open_equivariance(tp, edge_index):
    """Both of OpenEquivariance's fused convolutions for the same product, where it is installed."""
    if edge_index.is_cpu or importlib.util.find_spec("openequivariance") is None:
        return {}
    import openequivariance as oeq

    irreps = map(str, (tp.irreps_in1, tp.irreps_in2, tp.irreps_out))
    instructions = [each[:5] for each in tp.instructions]
    problem = oeq.TPProblem(
        *map(oeq.Irreps, irreps), instructions, shared_weights=False, internal_weights=False
    )
    by_sender = edge_index[0].argsort(stable=True)  # outside the timing, as our own sort is

    def call(conv, x, edge_index, harmonics, weight):
        return conv(x, harmonics, weight, edge_index[1], edge_index[0], by_sender)

    return {
        f"OpenEquivariance, {name}": partial(call, oeq.TensorProductConv(problem, **options))
        for name, options in {"atomic": {}, "deterministic": {"deterministic": True}}.items()
    }


def sorted_graph(count):
    """By receiver and then by sender, which OpenEquivariance's deterministic kernels need."""
    graph = RadiusGraph(5.0)(molecules(count))
    order = (graph.edge_index[1] * graph.num_nodes + graph.edge_index[0]).argsort()
    graph.edge_index, graph.edge_geom = graph.edge_index[:, order], graph.edge_geom[order]
    return graph


def products(device, count):
    graph, tp = sorted_graph(count).to(device), channelwise_product(IRREPS, 2).to(device)
    harmonics = o3.spherical_harmonics(tp.irreps_in2, graph.edge_geom, True, "component")
    x = torch.randn(graph.num_nodes, tp.irreps_in1.dim, device=device, requires_grad=True)
    weight = torch.randn(graph.num_edges, tp.weight_numel, device=device, requires_grad=True)
    functions = {"Ours": nn.FusedTensorProduct(tp), "e3nn": partial(gather_product_scatter, tp)}
    layers = {"Ours": nn.TensorProductConv(IRREPS, IRREPS), "e3nn": E3nnConv(IRREPS, IRREPS, 2)}
    if importlib.util.find_spec("torch_scatter"):
        functions["message(), torch-scatter"] = nn.FusedTensorProduct(
            tp, "message", torch_scatter=True
        )
        layers["message(), torch-scatter"] = nn.TensorProductConv(IRREPS, IRREPS, path="message")
    for name, peer in open_equivariance(tp, graph.edge_index).items():
        functions[name], layers[name] = peer, E3nnConv(IRREPS, IRREPS, 2, product=peer)

    print_header(
        f"{IRREPS}, {graph.num_edges:,} edges", "Product, ms", "Over ours", "Layer, ms", "Over ours"
    )
    times = {}
    for name, function in functions.items():
        layer = layers[name].to(device)
        times[name] = time_of(
            training_step(partial(function, x, graph.edge_index, harmonics, weight), x, weight),
            training_step(
                partial(layer, x, graph.edge_index, graph.edge_geom), x, *layer.parameters()
            ),
        )
        (product, whole), ours = times[name], times["Ours"]
        print_row(name, product, product / ours[0], whole, whole / ours[1])

    copy = torch.empty_like(weight)
    bandwidth = 2 * weight.nbytes / time_of(partial(copy.copy_, weight.detach()))[0]
    # The least that forward and backward must read and write.
    traffic = 3 * (weight.nbytes + x.nbytes) + 2 * (
        harmonics.nbytes + 4 * len(x) * tp.irreps_out.dim
    )
    share = traffic / bandwidth / times["Ours"][0]
    print(f"\nA copy moves {bandwidth / 1e6:,.0f} GB/s; the product reaches {share:.0%} of that.")


def search_schedules(device, count):
    """Try each number of the schedule in turn, and keep what is clearly faster."""
    graph = RadiusGraph(5.0)(molecules(count)).to(device)
    layer = nn.TensorProductConv(IRREPS, IRREPS).to(device)
    x = torch.randn(graph.num_nodes, layer.in_fields.dim, device=device, requires_grad=True)
    forward = partial(layer, x, graph.edge_index, graph.edge_geom)
    step = training_step(forward, x, *layer.parameters())

    def step_by(schedule):
        with use_schedule(schedule):
            step()

    print_header(f"Schedule, {graph.num_edges:,} edges", "Layer, ms", "Over the best so far")
    best = Schedule()
    for name, choices in CHOICES.items():
        tried = [best, *(replace(best, **{name: n}) for n in choices if n != getattr(best, name))]
        times = time_of(*(partial(step_by, schedule) for schedule in tried), seconds=0.1)
        for schedule, taken in zip(tried, times, strict=True):
            print_row(f"{name}={getattr(schedule, name)}", taken, taken / times[0])
        if min(times) < 0.97 * times[0]:
            best = tried[times.index(min(times))]
    print(f"\nThe fastest was {best}.")


def icosahedron(device, level, batch):
    print_header(
        f"IcoConv, level {level}, batch {batch}", "TF32", "conv2d, ms", "Ours, ms", "Ratio"
    )
    sphere = geometry.icosphere(level).to(device)
    for count, precision in itertools.product((32, 64), ("ieee", "tf32")):
        torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.conv.fp32_precision = (
            precision
        )
        ours = nn.IcoConv(f"{count}xregular", f"{count}xregular").to(device)
        peer = torch.nn.Conv2d(6 * count, 6 * count, 3, bias=False).to(
            device, memory_format=torch.channels_last
        )
        x = torch.randn(batch, sphere.num_nodes, 6 * count, device=device, requires_grad=True)
        charts = geometry.to_charts(x.detach()).flatten(0, 1).movedim(-1, 1).requires_grad_()
        times = time_of(
            training_step(partial(peer, charts), charts, peer.weight),
            training_step(
                partial(ours, x, sphere.edge_index, sphere.edge_geom), x, *ours.parameters()
            ),
        )
        print_row(f"{count} fields", precision == "tf32", *times, times[0] / times[1])
    torch.backends.cuda.matmul.fp32_precision = "ieee"


def optimizer_step(function, model, batches, loss=lambda out: out.abs().mean()):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    batches = itertools.cycle(batches)

    def step():
        optimizer.zero_grad()
        loss(function(next(batches).clone())).backward()
        optimizer.step()

    return step


def prepared_batches(model, size, device):
    return [model.prepare(molecules(size)).to(device) for _ in range(3)]


def qm9_steps(device, sizes):
    print_header("A whole training step", "e3nn, ms", "Eager, ms", "Replayed, ms", "e3nn over that")
    for size in sizes:
        peer, model = in_e3nn(MoleculeNet()).to(device), MoleculeNet().to(device)
        batches, replay = prepared_batches(model, size, device), Replay(model)
        times = time_of(optimizer_step(peer, peer, batches)) + time_of(
            *(optimizer_step(each, model, batches) for each in (model, replay)),
            warm_up=CALLS_UNTIL_STEADY * len(batches),
        )
        print_row(f"Batch {size}", *times, replay.why_eager or times[0] / times[2])


def force_steps(device, sizes):
    print_header("Forces", "Eager, ms", "Replayed, ms", "Ratio")
    field = ForceField(MoleculeNet(**FORCE_MODEL)).to(device)

    @torch.no_grad()
    def force_call(function, molecule):
        """From the host and back to it, as in dynamics."""
        return function(molecule.clone().to(device)).forces.cpu()

    replay, molecule = Replay(field), field.model.prepare(molecules(1))
    calls = (partial(force_call, each, molecule) for each in (field, replay))
    times = time_of(*calls, warm_up=CALLS_UNTIL_STEADY)
    print_row("A call on 18 atoms", *times, replay.why_eager or times[0] / times[1])

    def loss(out):
        return out.energy.abs().mean() + out.forces.abs().mean()

    for size in sizes:
        batches, replay = prepared_batches(field.model, size, device), Replay(field)
        steps = (optimizer_step(each, field, batches, loss) for each in (field, replay))
        times = time_of(*steps, warm_up=CALLS_UNTIL_STEADY * len(batches))
        print_row(f"A training step, batch {size}", *times, replay.why_eager or times[0] / times[1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--skip-tests", action="store_true")
    parser.add_argument("--skip-search", action="store_true", help="for the fastest schedule")
    options, start = parser.parse_args(), time.monotonic()
    large = options.device == "cuda"
    if large and not torch.cuda.is_available():
        sys.exit("torch sees no GPU")
    status = 0
    if large and not options.skip_tests:
        status = subprocess.run([sys.executable, "-m", "pytest", "-m", "cuda", "-q"]).returncode
    torch.backends.cudnn.benchmark = True
    backend = backend_name(torch.zeros(1, device=options.device))
    print(f"{describe_machine(options.device)}, back end {backend}")
    products(options.device, 1850 if large else 8)
    icosahedron(options.device, *((5, 16) if large else (3, 2)))
    qm9_steps(options.device, (256, 32) if large else (8,))
    force_steps(options.device, (5, 32) if large else (2,))
    if not options.skip_search:  # last, since it compiles the layer's kernels for every schedule
        search_schedules(options.device, 1850 if large else 2)
    print(f"\n{time.monotonic() - start:.0f} s in all")
    sys.exit(status)
