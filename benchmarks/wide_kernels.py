"""Kernels wider than one ring, forward and backward, beside torch-harmonics 1.0 and escnn."""

import math
import sys
from unittest import mock

import torch
from measure import describe_machine, milliseconds, print_header, print_row, training_step

from pyg_gauge import geometry, nn


def step_of(module, x, *arguments):
    x = x.requires_grad_()
    return training_step(lambda: module(x, *arguments), x, *module.parameters())


def report(title, peers, ours):
    """The faster of the peer's ways counts."""
    *theirs, own = milliseconds(*peers, ours, seconds=1.5, warm_up=1)
    print_row(title, min(theirs), own, min(theirs) / own)


def compare_disco(rows, batch, width, taps):
    """The same points, radius and real channels. With 5 ``taps``, both have 11 basis functions."""
    from torch_harmonics import DiscreteContinuousConvS2, as_grid

    grid, radius = as_grid("legendre-gauss", nlat=rows, nlon=2 * rows), 2.5 * math.pi / rows
    lat = 90 - grid.colats.rad2deg()
    sphere = geometry.sphere_graph(
        geometry.sphere_points(lat[:, None], grid.lons().rad2deg()), radius
    )
    fields = f"{2 * width}x0+{width}x1+{width}x2"
    conv, channels = nn.MeshConv(fields, fields), 6 * width
    peers = [
        step_of(
            DiscreteContinuousConvS2(
                grid, grid, channels, channels, (taps, taps), theta_cutoff=radius, fused=fused
            ),
            torch.randn(batch, channels, *grid.shape),
        )
        for fused in (False, True)
    ]
    x = torch.randn(batch, sphere.num_nodes, channels)
    ours = step_of(conv, x, sphere.edge_index, sphere.edge_geom)
    report(f"{rows} x {2 * rows}, batch {batch}, {channels} channels, {taps} x {taps}", peers, ours)


def compare_escnn(size, batch, width):
    # escnn imports this for its 3D groups alone, and it has no build for today's Python.
    sys.modules.setdefault("lie_learn.representations.SO3.wigner_d", mock.Mock())
    from escnn import gspaces
    from escnn import nn as enn

    space = gspaces.flipRot2dOnR2(4)
    fields = enn.FieldType(space, width * [space.regular_repr])
    peer = torch.nn.Module()
    peer.conv = enn.R2Conv(fields, fields, 5, padding=2)
    peer.forward = lambda x: peer.conv(fields(x)).tensor
    x = torch.randn(batch, fields.size, size, size)
    layouts = x, x.contiguous(memory_format=torch.channels_last)
    conv = nn.ImageConv(f"{width}xregular", f"{width}xregular", "D4", 5)
    title = f"{size} x {size}, batch {batch}, {width} regular fields"
    report(title, [step_of(peer, each.clone()) for each in layouts], step_of(conv, x))


print(describe_machine())
print_header("`MeshConv` on `sphere_graph`", "DISCO, ms", "Ours, ms", "Ratio")
for case in (48, 4, 4, 5), (48, 4, 16, 5), (128, 1, 8, 5), (48, 4, 16, 3):
    compare_disco(*case)
print_header("`ImageConv`, p4m, 5 x 5", "escnn, ms", "Ours, ms", "Ratio")
for case in (32, 16, 8), (32, 16, 16), (32, 8, 32), (128, 1, 16):
    compare_escnn(*case)
