"""Networks on a latitude/longitude grid, which take the place of a forecaster's own."""

import itertools
from functools import partial

import torch
import torch.nn.functional as F
import xarray

from pyg_gauge.models import Forecaster
from pyg_gauge.models.gridded.climate import harmonics

LEARNED_MAPS = 8


class OnCells(Forecaster):
    """The same statistics, inputs, map within each cell and rollouts as ``ours``, on no sphere."""

    def __init__(self, ours, constants, make_network):
        super().__init__(**ours.config)
        self.load_state_dict(ours.state_dict())
        del self.fixed, self.learned
        self.shape = self.inputs.grid.shape
        with xarray.open_dataset(constants) as static:
            maps = [torch.tensor(each.values).flatten() for each in static.values()]
            lat, lon = (torch.tensor(static[name].values).deg2rad() for name in ("lat", "lon"))
        lat, lon = torch.cartesian_prod(lat, lon).float().unbind(1)
        fixed = torch.stack([*maps, *self.inputs.mean.unbind(1), lat.sin()], dim=1)
        self.fixed = (fixed - fixed.mean(dim=0)) / fixed.std(dim=0)
        self.place = torch.polar(lat.cos(), lon)
        self.learned = torch.nn.Parameter(torch.zeros(self.cells * LEARNED_MAPS))
        fields = len(self.inputs.scale)
        inputs = self.history * fields + 2 * len(self.cycles) + fixed.size(1) + LEARNED_MAPS
        self.network = make_network(inputs, fields, self.shape)

    def lift(self, anomalies):
        return anomalies

    def unusable_channel(self, state):
        return None

    def forward(self, states, *rest):
        return super().forward([state[:, : self.cells] for state in states], *rest)

    def change(self, features, phases):
        cos, sin = harmonics(phases, self.cycles)[:, None, 1:].float().tensor_split(2, dim=-1)
        local = [self.place if cycle == "day" else self.place**0 for cycle in self.cycles]
        clock = torch.view_as_real(torch.complex(cos, sin) * torch.stack(local, dim=1)).flatten(2)
        fixed = torch.cat([self.fixed, self.learned.view(self.cells, -1)], dim=1)
        cells = self._on_cells(features)
        x = torch.cat([cells, clock, fixed.expand(len(cells), -1, -1)], dim=-1)
        out = self.network(x.unflatten(1, self.shape).permute(0, 3, 1, 2))
        return out.flatten(2).mT + self.cellwise(cells)


class _Conv(torch.nn.Conv2d):
    """3 x 3, and periodic in longitude."""

    def __init__(self, inputs, outputs, stride=1):
        super().__init__(inputs, outputs, 3, stride, padding=(1, 0))

    def forward(self, x):
        return super().forward(torch.cat([x[..., -1:], x, x[..., :1]], dim=-1))


class _Residual(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv, self.mix = _Conv(width, 2 * width), torch.nn.Conv2d(width, width, 1, bias=False)

    def forward(self, x):
        return x + self.mix(F.glu(self.conv(x), dim=1))


class LatLonUNet(torch.nn.Module):
    """The plan of the forecaster's own gated U-Net, with ``conv2d``."""

    def __init__(self, inputs, outputs, shape, widths=(32, 48, 64)):
        super().__init__()
        modules, steps = torch.nn.ModuleList, list(itertools.pairwise(widths))
        self.enter, self.head = _Conv(inputs, widths[0]), _Conv(widths[0], outputs)
        self.falling, self.rising = (modules(map(_Residual, widths)) for _ in range(2))
        self.down = modules(_Conv(fine, coarse, 2) for fine, coarse in steps)
        self.narrow = modules(torch.nn.Conv2d(coarse, fine, 1) for fine, coarse in steps)
        self.head.weight.data *= 0.05
        torch.nn.init.zeros_(self.head.bias)

    def forward(self, x):
        x, skips = self.enter(x), []
        for k, block in enumerate(self.falling):
            x = block(self.down[k - 1](x) if k else x)
            skips.append(x)
        for k in reversed(range(len(skips))):
            if k < len(self.narrow):
                x = skips[k] + F.interpolate(self.narrow[k](x), scale_factor=2, mode="bilinear")
            x = self.rising[k](x)
        return self.head(x)


def sfno(inputs, outputs, shape, width=48, layers=4):
    from torch_harmonics import as_grid
    from torch_harmonics.examples.models import SphericalFourierNeuralOperator

    # The inner grid holds the 32 degrees that the simulation itself has.
    sizes = shape, (32, 64)
    grids = [as_grid("legendre-gauss", nlat=rows, nlon=columns) for rows, columns in sizes]
    network = SphericalFourierNeuralOperator(
        *grids, inputs, outputs, width, layers, block_inner_skip="linear"
    )
    for module in list(network.modules()):
        if torch.is_tensor(weight := getattr(module, "weight", None)) and weight.is_complex():
            del module.weight
            module.real_weight = torch.nn.Parameter(_as_matrix(weight.detach()))
            module.register_forward_pre_hook(partial(_restore, weight.shape))
    return network


def _as_matrix(weight):
    """SOAP takes real matrices: here the outputs, against the inputs of each degree."""
    return torch.view_as_real(weight[0]).permute(2, 0, 3, 1).flatten(0, 2).contiguous()


def _restore(shape, module, arguments):
    _, inputs, outputs, degrees = shape
    parts = module.real_weight.view(degrees, inputs, 2, outputs).permute(1, 3, 0, 2)
    module.weight = torch.view_as_complex(parts.contiguous())[None]
