"""What every model of the energy of atoms should get right."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from ..elements import symbol
from ..models import Energetics, ForceField
from ..models.refusals import refusing_nothing
from ._compare import seeded_float64
from .euclidean import assert_equivariant

_STEP = 1e-5
_CORE = 0.3, 0.15, 0.07, 0.03  # Å; at the first, any two nuclei repel by 10 eV or more
_MOST_ELEMENTS = 6  # whose pairs are pushed together


def assert_physical(
    model: torch.nn.Module,
    elements: Sequence[int] | None = None,
    cutoff: float | None = None,
    transform: Callable[[Data], Data] | None = None,
    extensive: bool = True,
    reflections: bool = True,
    periodic: bool = True,
    seed: int = 0,
    repulsive: bool | None = None,
) -> None:
    """Check a float64 copy of a model that maps a ``Batch`` to an energy for each graph.

    Forces and stress must match finite differences, and be smooth at the cutoff. Distant fragments
    and the cells of a supercell must add up. Lone atoms, empty graphs, linear molecules, slabs and
    atoms outside their cell must be right, and NaN or coincident atoms must be refused. The energy
    must rise without bound as two atoms approach, or as a cell shrinks.

    Args:
        model: It gets ``z``, ``pos`` and ``batch``, and ``cell`` and ``pbc`` for crystals.
        elements: Atomic numbers to build structures from; by default ``model.elements``.
        cutoff: The range of one layer; by default ``model.cutoff``.
        transform: Applied to each batch first, such as ``RadiusGraph(cutoff)``.
        extensive: Whether the output is a sum over atoms, as opposed to an average.
        reflections: Whether mirror images have the same output.
        periodic: Check crystals too.
        seed: Chooses the structures.
        repulsive: Check that rise, which suits only an energy. By default it is checked for an
            ``extensive`` output.
    """
    elements = elements or model.elements  # type: ignore[assignment]
    cutoff = cutoff or model.cutoff  # type: ignore[assignment]
    assert elements is not None and cutoff is not None
    with seeded_float64(seed):
        # The probes' compositions are arbitrary, and only differences of energy are checked.
        exact = refusing_nothing(copy.deepcopy(model).double().eval())
        probe = _Probe(exact, elements, cutoff, transform)
        _check_forces(probe, reflections)
        _check_cutoff(probe)
        _check_fragments(probe, extensive)
        _check_refusals(probe)
        if periodic:
            _check_stress(probe)
            _check_cells(probe, extensive)
        if extensive if repulsive is None else repulsive:
            _check_repulsion(probe, periodic)


class _Probe:
    def __init__(self, model: Any, elements: Sequence[int], cutoff: float, transform: Any) -> None:
        self.model, self.elements, self.cutoff = model, torch.tensor(list(elements)), cutoff
        self.transform = transform or (lambda data: data)
        self.bond = min(0.4 * cutoff, 1.5)

    def __call__(self, *graphs: Data, stress: bool = False) -> Energetics:
        batch = self.transform(Batch.from_data_list(list(graphs)))
        energy, *derivatives = ForceField(self.model, stress)(batch)
        return Energetics(energy.reshape(len(graphs), -1)[:, 0], *derivatives)

    def atoms(self, pos: Tensor) -> Data:
        return Data(z=self.elements[torch.arange(len(pos)) % len(self.elements)], pos=pos)

    def cluster(self) -> Data:
        corners = torch.tensor([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]])
        return self.atoms(self.bond * (corners + 0.1 * torch.randn(5, 3)))

    def crystal(self) -> Data:
        """Shorter than the cutoff, so that atoms see their own images."""
        cell = max(0.7 * self.cutoff, 2 * self.bond) * (torch.eye(3) + 0.05 * torch.randn(3, 3))
        data = self.atoms(torch.tensor([[0, 0, 0], [0.45, 0.35, 0.1], [0.1, 0.5, 0.6]]) @ cell)
        return _changed(data, cell=cell[None], pbc=torch.ones(1, 3, dtype=torch.bool))


def _changed(data: Data, **attributes: Any) -> Data:
    return Data(**data.to_dict() | attributes)


def _expect(found: Tensor, expected: Tensor, tolerance: float, rule: str) -> None:
    error = float((found - expected).detach().abs().max())
    if not error <= tolerance:
        raise AssertionError(f"{rule}: the error is {error:.2g}, and {tolerance:.2g} is allowed")


def _expect_slopes(
    probe: _Probe, slopes: Tensor, moved: Callable[[Tensor], Data], rule: str
) -> None:
    steps = _STEP * torch.eye(slopes.numel()).view(-1, *slopes.shape)
    ahead, behind = (probe(*map(moved, sign * steps)).energy for sign in (1, -1))
    rounding = 1e-14 * float(ahead.abs().max()) / _STEP
    tolerance = 1e-5 * float(slopes.abs().max()) + rounding
    _expect(slopes.flatten(), (ahead - behind) / (2 * _STEP), tolerance, rule)


def _expect_same(first: Tensor, second: Tensor, rule: str) -> None:
    _expect(first, second, 1e-9 * (1 + float(second.abs().max())), rule)


def _check_forces(probe: _Probe, reflections: bool) -> None:
    along_axes = [probe.atoms(probe.bond * torch.arange(3.0)[:, None] * e) for e in torch.eye(3)]
    for data in (probe.cluster(), *along_axes):
        _expect_slopes(
            probe,
            -probe(data).forces,
            lambda step, data=data: _changed(data, pos=data.pos + step),  # type: ignore[misc]
            "Forces differ from finite differences of the energy",
        )
    assert_equivariant(
        lambda data: probe(data)[:2],
        probe.cluster(),
        output=(None, "1o"),
        reflections=reflections,
        tolerance=1e-8,
    )


def _check_cutoff(probe: _Probe) -> None:
    cluster = probe.cluster()
    outermost = cluster.pos[cluster.pos[:, 0].argmax()]
    inside, outside = (
        probe(probe.atoms(torch.cat([cluster.pos, outermost + torch.eye(1, 3) * distance])))
        for distance in (probe.cutoff - 1e-7, probe.cutoff + 1e-7)
    )
    size = float(outside.forces.abs().max())
    _expect(inside.energy, outside.energy, 1e-6 * size, "The energy jumps at the cutoff")
    _expect(inside.forces, outside.forces, 1e-5 * size, "Forces jump at the cutoff")


def _check_fragments(probe: _Probe, extensive: bool) -> None:
    first = probe.cluster()
    second = probe.cluster() if extensive else first
    far = second.pos + 3 * probe.cutoff
    both = probe(Data(z=torch.cat([first.z, second.z]), pos=torch.cat([first.pos, far])))
    apart = probe(first, second)
    total = apart.energy.sum() if extensive else apart.energy.mean()
    _expect_same(both.energy, total, "Distant fragments do not add up")
    _expect_same(
        apart.energy[:1], probe(first).energy, "A graph depends on the others in its batch"
    )

    lone, empty = probe.atoms(torch.zeros(1, 3)), probe.atoms(torch.zeros(0, 3))
    beyond = probe.atoms(1.5 * probe.cutoff * torch.eye(2, 3))
    for graphs in ([lone], [beyond], [lone, empty, beyond, first]):
        batch = probe.transform(Batch.from_data_list(graphs)).requires_grad_("pos")
        out = ForceField(probe.model)(batch)
        (second_derivatives,) = torch.autograd.grad(out.forces.square().sum(), batch.pos)
        if not (out.energy.isfinite().all() and second_derivatives.isfinite().all()):
            raise AssertionError("An atom without neighbours gives NaN or infinity")
        _expect(out.forces[:3], torch.zeros(()), 0, "An atom without neighbours feels a force")


def _check_refusals(probe: _Probe) -> None:
    for name, value in (("two atoms at one place", 0.0), ("a position that is NaN", torch.nan)):
        try:
            probe(probe.atoms(torch.tensor([[0, 0, 0], [value, 0, 0], [probe.bond, 0, 0]])))
        except ValueError:
            continue
        raise AssertionError(f"The model takes {name} without a ValueError")


def _check_stress(probe: _Probe) -> None:
    crystal = probe.crystal()
    out = probe(crystal, stress=True)
    assert out.stress is not None

    def strained(strain: Tensor) -> Data:
        matrix = torch.eye(3) + strain
        return _changed(crystal, pos=crystal.pos @ matrix, cell=crystal.cell @ matrix)

    virial = out.stress[0] * crystal.cell.det().abs()
    _expect_slopes(probe, virial, strained, "Stress differs from finite differences of the energy")
    _expect_slopes(
        probe,
        -out.forces,
        lambda step: _changed(crystal, pos=crystal.pos + step),
        "Forces in a crystal differ from finite differences of the energy",
    )


def _check_cells(probe: _Probe, extensive: bool) -> None:
    crystal = probe.crystal()
    cell, energy = crystal.cell[0], probe(crystal).energy
    shifts = torch.tensor(list(itertools.product((0.0, 1.0), repeat=3))) @ cell
    pos = (shifts[:, None] + crystal.pos).flatten(0, 1)
    supercell = _changed(crystal, z=crystal.z.repeat(8), pos=pos, cell=2 * crystal.cell)
    rule = "A supercell differs from its primitive cell"
    _expect_same(probe(supercell).energy, energy * (8 if extensive else 1), rule)

    outside = _changed(crystal, pos=crystal.pos + torch.randint(-4, 5, (3, 3)).double() @ cell)
    _expect_same(probe(outside).energy, energy, "Atoms outside the cell differ from wrapped ones")
    slab = _changed(crystal, pbc=torch.tensor([[True, True, False]]))
    vacuum = _changed(crystal, cell=crystal.cell * torch.tensor([[1], [1], [20]]))
    rule = "A slab is periodic along an axis that is not flagged"
    _expect_same(probe(slab).energy, probe(vacuum).energy, rule)
    free, plain = _changed(crystal, pbc=~crystal.pbc), Data(z=crystal.z, pos=crystal.pos)
    _expect_same(probe(free).energy, probe(plain).energy, "A cell is used although 'pbc' is false")


def _expect_wall(energies: Tensor, what: str) -> None:
    """The steps between energies at distances that halve grow if there is a pole."""
    steps = energies.diff()
    if not ((steps > 0).all() and (steps.diff() > 0).all()):
        raise AssertionError(
            f"The energy does not rise without bound as {what}: it goes through "
            f"{', '.join(f'{each:.4g}' for each in energies.tolist())}. If the output is no "
            "energy, pass repulsive=False."
        )


def _check_repulsion(probe: _Probe, periodic: bool) -> None:
    cluster = probe.cluster()
    direction = torch.nn.functional.normalize(-torch.rand(1, 3))  # away from the other atoms
    chosen = probe.elements[torch.randperm(len(probe.elements))[:_MOST_ELEMENTS]]
    for pair in torch.combinations(chosen, with_replacement=True):
        z = torch.cat([pair, cluster.z[1:]])
        places = (torch.cat([cluster.pos[:1] + r * direction, cluster.pos]) for r in _CORE)
        crowded = [Data(z=z, pos=pos) for pos in places]
        names = " and ".join(map(symbol, pair.tolist()))
        for graphs in (crowded, [Data(z=pair, pos=each.pos[:2]) for each in crowded]):
            _expect_wall(probe(*graphs).energy, f"{names} approach")
    if periodic:
        crystal = probe.crystal()
        shrunk = [
            _changed(crystal, pos=share * crystal.pos, cell=share * crystal.cell)
            for share in (0.4, 0.3, 0.22, 0.16)
        ]
        _expect_wall(probe(*shrunk).energy, "a cell shrinks")
