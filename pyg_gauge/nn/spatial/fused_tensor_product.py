from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor, Size

from ..._private import is_traced
from ...groups._e3nn import o3
from ...groups.spatial import coupling
from ...kernels import EdgeProduct, Index, Mixing, Operand, Path, Segment, Slot, Term, contract
from ...kernels.prepared import state_of
from ..base.fused_message_passing import Features, FusedMessagePassing, PathChoice
from .products import Instruction, Weights, mixing_of_sums, separate_sums, tensor_product


class _Route(NamedTuple):
    """One of e3nn's instructions, for one of the copies in its run of the second input."""

    instruction: Instruction
    weights: Tensor | None  # their places among tp's: [u], or [u, w] if they mix the channels


class _Part(NamedTuple):
    """The routes of one kind: a sum over edges, and then perhaps a map of each node's sums."""

    product: EdgeProduct
    at_nodes: Mixing | EdgeProduct | None = None
    weights: Tensor | None = None  # the places of those that it takes, unless it takes all in order
    columns: Tensor | None = None  # of x, if it reads them repeated


class FusedTensorProduct(FusedMessagePassing):
    """``scatter(tp(x[src], edge_sh, edge_weight), dst)``, without a tensor of messages.

    A product whose instructions are all ``uvu`` or ``uvw`` is fused. Any other runs through e3nn.
    The coupling coefficients are those that ``tp`` holds, also after loading a ``state_dict``.

    Args:
        tp: Any ``e3nn.o3.TensorProduct``. It becomes the submodule ``tp``, with its weights.
        path: See :class:`FusedMessagePassing`.

    Shapes:
        - ``x``: ``[..., N, tp.irreps_in1.dim]``
        - ``edge_sh``: ``[E, tp.irreps_in2.dim]``
        - ``edge_weight``: ``[E, tp.weight_numel]``; ``[tp.weight_numel]`` if the weights are
          shared; omitted if ``tp`` holds its own or has none
        - output: ``[..., N, tp.irreps_out.dim]``
    """

    def __init__(self, tp: o3.TensorProduct, path: PathChoice = "auto", **kwargs: Any) -> None:
        self._fusable = all(each.connection_mode in ("uvu", "uvw") for each in tp.instructions)
        super().__init__(path, **kwargs)
        self.tp = tp
        self._parts: list[_Part] = []
        self._described: Hashable = None
        self._follow_coefficients()
        # A compiler or a replay cannot look at the coefficients, so the forms must be current.
        tp.register_load_state_dict_post_hook(self._follow_coefficients)

    def _follow_coefficients(self, *_: Any) -> None:
        tables = {name.rpartition(".")[2]: each for name, each in self.tp.named_buffers()}
        tables = {name: table for name, table in tables.items() if name.startswith("_w3j_")}
        state = self.tp.output_mask.device, *map(state_of, tables.values())
        if self._fusable and state != self._described:
            self._parts, self._described = _describe(self.tp, tables), state

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for parameter in self.tp.parameters():
            torch.nn.init.normal_(parameter)

    def why_no_kernel(self) -> str | None:
        return None if self._fusable else "Only 'uvu' and 'uvw' instructions have a kernel"

    def forward(
        self,
        x: Features,
        edge_index: Tensor,
        edge_sh: Tensor,
        edge_weight: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        if edge_weight is None and self.tp.weight_numel > 0:
            if not self.tp.internal_weights:
                raise ValueError(
                    "This tensor product has no weights of its own: pass 'edge_weight'"
                )
            edge_weight = self.tp.weight
        if edge_weight is not None and edge_weight.shape[-1:] != (self.tp.weight_numel,):
            raise ValueError(
                f"Expected 'edge_weight' of shape [..., {self.tp.weight_numel}], "
                f"got {list(edge_weight.shape)}"
            )
        graph = self.resolve(x, edge_index, size)
        return self.gather(*graph, edge_sh=edge_sh, edge_weight=edge_weight)

    def message(self, x_j: Tensor, edge_sh: Tensor, edge_weight: OptTensor) -> Tensor:
        return self.tp(x_j, edge_sh, edge_weight)

    def fused_aggregate(  # type: ignore[override]
        self, x: Tensor, edge_index: Tensor, receivers: int, edge_sh: Tensor, edge_weight: Any
    ) -> Tensor:
        if not is_traced():
            self._follow_coefficients()
        if edge_weight is not None:
            edge_weight = edge_weight.to(x.dtype)
            if not self.tp.shared_weights and edge_weight.shape[:-1] == (1,):  # e3nn broadcasts it
                edge_weight = edge_weight.expand(len(edge_sh), -1)
        results = []
        for product, at_nodes, places, columns in self._parts:
            weight = edge_weight if places is None else edge_weight.index_select(-1, places)
            rows = x if columns is None else x.index_select(-1, columns)
            operands = [rows, None, edge_sh.to(x.dtype), weight][: len(product.operands)]
            out = contract(product, operands, edge_index, receivers=receivers)
            if isinstance(at_nodes, Mixing):
                out = contract(at_nodes, [out, None, weight])
            elif at_nodes is not None:
                out = contract(at_nodes, [out, None])
            results.append(out)
        return sum(results[1:], results[0])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.tp})"


def _segments(irreps: o3.Irreps) -> tuple[Segment, ...]:
    return tuple(Segment(count, irrep.dim) for count, irrep in irreps)


def _coefficients(degrees: tuple[int, ...], tables: dict[str, Tensor]) -> Tensor:
    """The module's own, since versions of e3nn differ in sign. It holds none for scalars."""
    exact = coupling(*degrees)
    held = tables.get("_w3j_" + "_".join(map(str, degrees)), exact)
    rounding, held = torch.finfo(held.dtype).eps + 1e-7, held.detach().cpu().double()
    unrounded = [each for each in (exact, -exact) if (each - held).abs().max() <= rounding]
    return unrounded[0] if unrounded else held


def _routes(tp: o3.TensorProduct, tables: dict[str, Tensor]) -> list[_Route]:
    routes, used = [], 0
    for each in tp.instructions:
        runs = tp.irreps_in1[each.i_in1], tp.irreps_in2[each.i_in2], tp.irreps_out[each.i_out]
        places = torch.arange(torch.Size(each.path_shape).numel()).view(each.path_shape) + used
        used += places.numel() if each.has_weight else 0
        if not all(run.mul for run in runs):
            continue
        table = each.path_weight * _coefficients(tuple(run.ir.l for run in runs), tables)
        first_copy = tp.irreps_in2[: each.i_in2].num_irreps
        for copy in range(runs[1].mul):
            instruction = Instruction(each.i_in1, first_copy + copy, each.i_out, table)
            routes.append(_Route(instruction, places[:, copy] if each.has_weight else None))
    return routes


def _describe(tp: o3.TensorProduct, tables: dict[str, Tensor]) -> list[_Part]:
    """A form is linear in all its operands, so each kind of weight needs one of its own."""
    x = Operand("x", Index.SENDER, _segments(tp.irreps_in1))
    out = Operand("out", Index.RECEIVER, _segments(tp.irreps_out))
    copies = tuple(Segment(1, irrep.dim) for count, irrep in tp.irreps_in2 for _ in range(count))
    harmonics = Operand("edge_sh", Index.EDGE, copies, scalar=True)
    source = Weights("edge_weight", Index.SHARED if tp.shared_weights else Index.EDGE)
    by_rank: list[list[Any]] = [[], [], []]
    for route in _routes(tp, tables):
        by_rank[0 if route.weights is None else route.weights.dim()].append(route)
    unweighted, channelwise, dense = by_rank

    def places(routes: list[Any]) -> Tensor | None:
        order = torch.cat([route.weights.flatten() for route in routes])
        in_order = torch.equal(order, torch.arange(tp.weight_numel))
        return None if in_order else order.to(tp.output_mask.device)

    parts = []
    if unweighted or not (channelwise or dense):
        parts.append(_Part(tensor_product(x, out, harmonics, [r.instruction for r in unweighted])))
    if channelwise:
        product = tensor_product(x, out, harmonics, [r.instruction for r in channelwise], [source])
        parts.append(_Part(product, weights=places(channelwise)))
    if dense and tp.shared_weights:  # which commute with the sum over edges
        sums, instructions = separate_sums(x, [route.instruction for route in dense])
        mixing = mixing_of_sums(sums, out.segments, [[r.instruction.out] for r in dense])
        parts.append(_Part(tensor_product(x, sums, harmonics, instructions), mixing, places(dense)))
    elif dense:
        product, total, columns = _pairs_as_channels(x, out, harmonics, dense, source)
        parts.append(_Part(product, total, places(dense), columns.to(tp.output_mask.device)))
    return parts


def _pairs_as_channels(
    x: Operand, out: Operand, harmonics: Operand, routes: list[Any], source: Weights
) -> tuple[EdgeProduct, EdgeProduct, Tensor]:
    """A matrix on each edge, as one weight for each pair of an input and an output channel.

    The results are that product, the sum over the input channels at each node, and the columns of
    ``x`` that give each pair its input.
    """
    columns, repeated, instructions, by_input, paths = [], [], [], [], []
    for n, (instruction, weights) in enumerate(routes):
        (inputs, outputs), dim = weights.shape, x.segments[instruction.first].dim
        own = x.offsets[instruction.first] + torch.arange(inputs * dim).view(inputs, dim)
        columns.append(own.T.repeat_interleave(outputs, dim=1).flatten())
        repeated.append(Segment(inputs * outputs, dim, interleaved=False))
        instructions.append(instruction._replace(first=n))
        # The sums are [dim, inputs, outputs], which the second form reads as more components.
        components = out.segments[instruction.out].dim
        by_input.append(Segment(outputs, components * inputs, interleaved=False))
        terms = tuple(
            Term(1.0, (Slot(0, n, m * inputs + u), Slot(1, instruction.out, m)))
            for m in range(components)
            for u in range(inputs)
        )
        paths.append(Path(outputs, (terms,)))
    pairs = replace(x, segments=tuple(repeated))
    sums, instructions = separate_sums(pairs, instructions)
    total = EdgeProduct((replace(sums, segments=tuple(by_input)), out), tuple(paths))
    return tensor_product(pairs, sums, harmonics, instructions, [source]), total, torch.cat(columns)
