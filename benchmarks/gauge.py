"""The layers on the icosphere and on grids, forward and backward, beside torch's image layers."""

import time
from functools import partial

import torch
from measure import (
    describe_machine,
    milliseconds,
    peak_megabytes,
    print_header,
    print_row,
    training_step,
)
from torch_geometric.nn import GraphConv

from pyg_gauge import geometry, nn


def step_of(module, shape, *arguments):
    x = torch.randn(shape)
    x = x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x
    x.requires_grad_()
    return training_step(lambda: module(x, *arguments), x, *module.parameters())


def charts(level, batch, channels, padding=2):
    return 5 * batch, channels, 2**level + padding, 2 ** (level + 1) + padding


def conv2d(inputs, outputs, **options):
    """The paper's method at its best: no padding step, kernel expansion or bias."""
    return torch.nn.Conv2d(inputs, outputs, 3, bias=False, **options).to(
        memory_format=torch.channels_last
    )


def report(title, peer, ours):
    times = milliseconds(peer, ours)
    print_row(title, *times, times[0] / times[1], peak_megabytes(peer), peak_megabytes(ours))


def header(title, peer):
    print_header(title, f"{peer}, ms", "Ours, ms", "Ratio", f"{peer}, MB", "Ours, MB")


def compare_ico_conv(title, level, batch, in_fields, out_fields, stride=1):
    conv, spheres = nn.IcoConv(in_fields, out_fields), geometry.icosphere_hierarchy(level, 2)
    inputs, graph = conv.in_fields.dim, spheres.within(0) if stride == 1 else spheres.down(0)
    peer = step_of(conv2d(inputs, conv.out_fields.dim, stride=stride), charts(level, batch, inputs))
    report(title, peer, step_of(conv, (batch, spheres.count(0), inputs), *graph))


def regular_fields():
    header("`IcoConv`, regular to regular", "`conv2d`")
    for level, batch in ((4, 16), (5, 4), (6, 1)):
        for count in (16, 32, 64):
            fields = f"{count}xregular"
            compare_ico_conv(
                f"Level {level}, batch {batch}, {count} fields", level, batch, fields, fields
            )


def other_layers():
    header("Level 4, batch 16", "torch")
    for source, target, stride in [
        ("8xregular", "8xregular", 1),
        ("24xregular", "24xregular", 1),
        ("1xscalar", "16xregular", 1),
        ("16xregular", "1xvector", 1),
        ("32xscalar+32xvector", "32xscalar+32xvector", 1),
        ("16xregular", "32xregular", 2),
    ]:
        compare_ico_conv(f"{source} to {target}, stride {stride}", 4, 16, source, target, stride)
    fields, spheres = "16xregular", geometry.icosphere_hierarchy(4, 2)
    for title, peer, ours, k, graph in [
        ("`BatchNorm`", torch.nn.BatchNorm2d(96), nn.BatchNorm(fields, "C6"), 0, ()),
        ("`Dropout`", torch.nn.Dropout(), nn.Dropout(fields, "C6"), 0, ()),
        ("`GaugePool`", torch.nn.AvgPool2d(3, 2, 1), nn.GaugePool(fields), 0, spheres.down(0)),
        (
            "`GaugePool`, max",
            torch.nn.MaxPool2d(3, 2, 1),
            nn.GaugePool(fields, aggr="max"),
            0,
            spheres.down(0),
        ),
        (
            "`GaugeUnpool`",
            torch.nn.Upsample(None, 2, "bilinear"),
            nn.GaugeUnpool(fields),
            1,
            spheres.up(0),
        ),
    ]:
        steps = (
            step_of(peer, charts(4 - k, 16, 96, 0)),
            step_of(ours, (16, spheres.count(k), 96), *graph),
        )
        report(f"{title}, {fields}", *steps)


def grids_and_graphs():
    header("64 x 64 grid, batch 4", "Peer")
    for group, count in (("C1", 64), ("C4", 32), ("D4", 16)):
        conv, plane = nn.GaugeConv(*[f"{count}xregular"] * 2, group), geometry.grid((64, 64), group)
        width = conv.in_fields.dim
        ours = step_of(conv, (4, 4096, width), plane.edge_index, plane.edge_geom)
        report(
            f"{group}, {count}xregular; `conv2d`",
            step_of(conv2d(width, width), (4, width, 66, 66)),
            ours,
        )
    layers = GraphConv(64, 64), nn.PermutationConv(64, 64)
    report(
        "`PermutationConv`, 64 channels; `GraphConv`",
        *(step_of(c, (4, 4096, 64), plane.edge_index) for c in layers),
    )


def set_up_times():
    print_header("Set-up", "Seconds")
    grid = geometry.panorama_coordinates(721, 1440)
    for title, build in [
        ("`icosphere(7)`", lambda: geometry.icosphere(7)),
        (
            "`LatLonToSphere`, 721 x 1440 to level 8",
            lambda: nn.LatLonToSphere(8, *grid, "scalar+vector"),
        ),
        (
            "`SphereToLatLon`, level 8 to 721 x 1440",
            lambda: nn.SphereToLatLon(8, *grid, "scalar+vector"),
        ),
    ]:
        start = time.perf_counter()
        built = build()
        print_row(title, time.perf_counter() - start)
        if isinstance(built, torch.nn.Module):
            x = torch.randn(
                (3, 721, 1440) if isinstance(built, nn.LatLonToSphere) else (655_362, 3)
            )
            (call,) = milliseconds(partial(built, x))
            print_row("and each call, a scalar and a vector", call / 1000)


if __name__ == "__main__":
    print(describe_machine())
    regular_fields()
    other_layers()
    grids_and_graphs()
    set_up_times()
