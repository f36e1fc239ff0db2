from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor, Size

from ...groups import field_type
from ...groups._e3nn import o3
from ...kernels import EdgeProduct, Index, Operand, contract
from ..base.constant import Constant
from ..base.fused_message_passing import (
    Ends,
    Features,
    FusedMessagePassing,
    PathChoice,
    check_edge_attr,
)
from ..base.layout import segments
from ..base.weights import block_views, matrices_by_output, reset_blocks
from .edge_basis import DEFAULT_CUTOFF, EdgeBasis, EdgeTerms
from .element_gains import ElementGains, Species, check_species
from .products import (
    SPLINE_SPAN,
    Instruction,
    Weights,
    gate_operands,
    harmonics_operand,
    mixing_of_sums,
    scaled_coupling,
    separate_sums,
    tensor_product,
)
from .radial_spline import RadialSpline


class _Route(NamedTuple):
    """One way from an input run, through a harmonic, to the output runs of one irrep."""

    source: int
    channels: int
    degrees: tuple[int, int, int]
    targets: tuple[int, ...]


class TensorProductConv(FusedMessagePassing):
    r"""The E(3)-equivariant convolution of Tensor Field Networks (arXiv 1802.08219).

    .. math::
        F'_a = \frac{1}{\sqrt{n}} \sum_b W \left[ R(|x_{ab}|) \, Y(x_{ab}) \otimes F_b \right]

    Every input channel has its own radial function :math:`R` for each allowed pair of a harmonic
    and an output irrep, and :math:`W` mixes the channels. A node's own features are not added.

    With ``elements``, each radial function depends on the species :math:`s` of both ends:

    .. math::
        R(r, s_a, s_b) = \sum_{k=1}^{K} u_k(s_a) \, v_k(s_b) \, R_k(r)

    Every function has its own shapes :math:`R_k` and its own gains :math:`u` and :math:`v`, which
    start near 1. No table of pairs is made, so the work on an edge is the same for any number of
    elements, and a pair that training never saw still has a function.

    Args:
        irreps_in: The input type, as e3nn's ``Irreps`` or a string.
        irreps_out: The output type.
        lmax: The highest degree of the harmonics.
        cutoff: The distance at which messages have faded to zero. By default it is 5, and a longer
            edge is an error. With a cutoff that was given, such an edge carries nothing.
        edge_dim: The width of invariant ``edge_attr``. Each radial function is then multiplied by
            its own learned ``1 + edge_attr @ a``.
        num_neighbors: The constant :math:`n`, a typical degree.
        intervals: The number of pieces of the radial splines.
        radial_hidden: The width of the radial network.
        path: See :class:`FusedMessagePassing`.
        bond_length: A typical distance to the nearest neighbour, such as 1.5 Å. The radial network
            then works on a logarithmic scale, which learns molecules from fewer samples.
        radial_features: How many smooth bumps that network reads: by default 16, or 24 with a
            ``bond_length``. Fewer give smoother functions, which overfit small sets less.
        radial_gain: The height of those bumps. Lower ones give smoother functions too.
        elements: The number of species, if the radial functions are to depend on them. Each call
            then needs ``species``.
        pair_rank: The number :math:`K` of shapes in each function, if there are ``elements``.
            With 1, a pair of elements sets only the size and sign of each function. With more it
            sets the shape too, and the time of a call grows in step.

    Shapes:
        - ``x``: ``[..., N, irreps_in.dim]``
        - ``edge_geom``: ``[E, 3]``, the sender's position minus the receiver's, or what
          ``conv.edge_basis`` makes of it
        - output: ``[..., N, irreps_out.dim]``
    """

    def __init__(
        self,
        irreps_in: o3.Irreps | str,
        irreps_out: o3.Irreps | str,
        lmax: int = 2,
        cutoff: float | None = None,
        edge_dim: int | None = None,
        num_neighbors: float = 16.0,
        intervals: int = 48,
        radial_hidden: int = 64,
        path: PathChoice = "auto",
        bond_length: float | None = None,
        radial_features: int | None = None,
        radial_gain: float = 1.0,
        elements: int | None = None,
        pair_rank: int = 2,
        **kwargs: Any,
    ) -> None:
        super().__init__(path, **kwargs)
        self.in_fields, self.out_fields = field_type(irreps_in, "O3"), field_type(irreps_out, "O3")
        self.irreps_in = o3.Irreps(str(self.in_fields))
        self.irreps_out = o3.Irreps(str(self.out_fields))
        refuse_longer, cutoff = cutoff is None, DEFAULT_CUTOFF if cutoff is None else cutoff
        self.lmax, self.cutoff, self.edge_dim = lmax, cutoff, edge_dim
        if pair_rank < 1 or (elements is not None and elements < 1):
            raise ValueError(
                f"'elements' and 'pair_rank' must be positive, got {elements} and {pair_rank}"
            )
        self.elements, self._rank = elements, pair_rank if elements else 1
        self.edge_basis = EdgeBasis(lmax, cutoff, intervals, refuse_longer)
        self._routes = _find_routes(self.irreps_in, self.irreps_out, lmax)
        self._couplings = torch.nn.ModuleList(
            Constant(scaled_coupling(*route.degrees)) for route in self._routes
        )
        self._product = self._describe_product()
        self._mixing = mixing_of_sums(
            self._product.operands[1],
            segments(self.out_fields),
            [route.targets for route in self._routes],
            scale=(self._rank * (1.0 if self.aggr == "mean" else num_neighbors)) ** -0.5,
        )

        functions = self._rank * sum(route.channels for route in self._routes)
        if bond_length is not None and not 0 < bond_length <= cutoff:
            raise ValueError(f"'bond_length' must be between 0 and the cutoff, got {bond_length}")
        bond = None if bond_length is None else bond_length / cutoff
        shape = radial_hidden, radial_features, bond, radial_gain
        self.radial = RadialSpline(functions, intervals, *shape)
        self.weight = torch.nn.Parameter(torch.empty(self._mixing.operands[2].width))
        self.edge_weight = (
            torch.nn.Parameter(torch.empty(edge_dim, functions)) if edge_dim else None
        )
        self.gains = ElementGains(elements, functions) if elements else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.radial.reset_parameters()
        fan_ins: list[float] = [
            sum(other.channels for other in self._routes if target in other.targets)
            for route in self._routes
            for target in route.targets
        ]
        reset_blocks(self.weight, self._mixing.blocks, fan_ins)
        if self.edge_weight is not None:
            torch.nn.init.normal_(self.edge_weight, std=0.5 * len(self.edge_weight) ** -0.5)
        if self.gains is not None:
            self.gains.reset_parameters()

    def weight_matrices(self, weight: Tensor) -> list[Tensor]:
        """The dense matrices in a tensor of the shape of ``self.weight``, for optimizers."""
        return matrices_by_output(weight, self._mixing)

    def forward(
        self,
        x: Features,
        edge_index: Tensor,
        edge_geom: Tensor | EdgeTerms,
        edge_attr: Tensor | None = None,
        size: Size = None,
        edge_weight: Tensor | None = None,
        species: Species | None = None,
    ) -> Tensor:
        """Sum the messages at each receiver.

        Args:
            x: The senders' features, or a pair of theirs and the receivers'.
            edge_index: ``[2, E]``, or any other form of edges that the layers take.
            edge_geom: ``[E, 3]``, or what ``conv.edge_basis`` makes of it.
            edge_attr: ``[E, edge_dim]``, for a layer that was built with ``edge_dim``.
            size: The numbers of senders and receivers.
            edge_weight: ``[E]``, a factor for each message.
            species: ``[N]``, from 0 to ``elements - 1``, or a pair of the senders' and the
                receivers'. It is for a layer that was built with ``elements``.
        """
        x, edge_index, receivers = self.resolve(x, edge_index, size)
        self.in_fields.check(x)
        dtype = self.weight.dtype  # under autocast, x may be too coarse for geometry
        terms = self.edge_basis.for_graph(edge_index, edge_geom, dtype)
        edge_attr = check_edge_attr(edge_attr, self.edge_dim, edge_index.size(1))
        edge_attr = None if edge_attr is None else edge_attr.to(dtype)
        ends = check_species(species, self.elements, x.size(-2), receivers)
        terms = terms.weighted(edge_weight)
        return self.gather(x, edge_index, receivers, terms=terms, edge_attr=edge_attr, species=ends)

    def message(
        self,
        x_j: Tensor,
        terms: EdgeTerms,
        edge_attr: OptTensor,
        species_j: OptTensor = None,
        species_i: OptTensor = None,
    ) -> Tensor:
        table = self.radial()
        radial = sum(terms.spline[:, k, None] * table[terms.knot + k] for k in range(SPLINE_SPAN))
        radial = radial.to(table.dtype)  # type: ignore[union-attr]
        if edge_attr is not None:
            radial = radial * (1 + edge_attr @ self.edge_weight)
        if self.gains is not None:
            if species_j is None or species_i is None:
                raise ValueError("With 'elements', message() needs 'species_j' and 'species_i'")
            radial = radial * self.gains(species_j[:, 0], species_i[:, 0])
        shapes = radial.split([self._rank * route.channels for route in self._routes], dim=-1)
        radials = [each.unflatten(-1, (self._rank, -1)).sum(dim=-2) for each in shapes]
        fields = self.in_fields.split(x_j)
        harmonics = terms.harmonics.to(table.dtype).split(
            [2 * n + 1 for n in range(self.lmax + 1)], dim=-1
        )
        blocks = self._mixing.blocks
        matrices = iter(block_views(self.weight * blocks[0].scale, blocks))

        out: list[Any] = [0] * len(self.out_fields.runs)
        for route, symbols, function in zip(self._routes, self._couplings, radials, strict=True):
            kernel = torch.einsum("ijk,ej->eik", symbols.value, harmonics[route.degrees[1]])
            product = function[..., None] * (fields[route.source] @ kernel)
            for target in route.targets:
                out[target] = out[target] + (product.mT @ next(matrices)).mT
        return self.out_fields.join(out)

    def fused_aggregate(  # type: ignore[override]
        self,
        x: Tensor,
        edge_index: Tensor,
        receivers: int,
        terms: EdgeTerms,
        edge_attr: Tensor | None,
        species: Ends | None,
    ) -> Tensor:
        operands = [x, None, terms.harmonics, terms.spline, self.radial()]
        if edge_attr is not None and self.edge_weight is not None:
            operands += gate_operands(edge_attr, self.edge_weight)
        own_species = None
        if species is not None and self.gains is not None:
            operands += self.gains.operands(species.senders[:, 0], x.shape[:-2])
            own_species = species.receivers[:, 0]
        sums = contract(self._product, operands, edge_index, terms.knot, receivers, own_species)
        return contract(self._mixing, [sums, None, self.weight])

    def _describe_product(self) -> EdgeProduct:
        x = Operand("x", Index.SENDER, segments(self.in_fields))
        harmonics = harmonics_operand(2 * degree + 1 for degree in range(self.lmax + 1))
        sums, instructions = separate_sums(
            x,
            [
                Instruction(r.source, r.degrees[1], 0, scaled_coupling(*r.degrees))
                for r in self._routes
            ],
        )
        weights = [Weights.spline("radial")]
        if self.edge_dim:
            weights.append(Weights.gate("edge_weight", self.edge_dim))
        if self.elements:
            weights += [Weights("sender", Index.SENDER), Weights("receiver", Index.SPECIES)]
        each_shape = [each for each in instructions for _ in range(self._rank)]
        return tensor_product(x, sums, harmonics, each_shape, weights)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.irreps_in} -> {self.irreps_out}, "
            f"lmax={self.lmax}, cutoff={self.cutoff}, path={self.active_path()})"
        )


def _find_routes(irreps_in: o3.Irreps, irreps_out: o3.Irreps, lmax: int) -> tuple[_Route, ...]:
    routes = []
    for source, (channels, irrep) in enumerate(irreps_in):
        for degree in range(lmax + 1):
            for result in irrep * o3.Irrep(degree, (-1) ** degree):
                targets = tuple(i for i, run in enumerate(irreps_out) if run.ir == result)
                if targets:
                    routes.append(_Route(source, channels, (irrep.l, degree, result.l), targets))
    reached = {target for route in routes for target in route.targets}
    missing = [str(run.ir) for i, run in enumerate(irreps_out) if i not in reached]
    if missing or not routes:
        raise ValueError(
            f"No product of {irreps_in} with harmonics up to l = {lmax} gives "
            f"{', '.join(missing) or 'an output'}. Raise 'lmax' or change the irreps."
        )
    return tuple(routes)
