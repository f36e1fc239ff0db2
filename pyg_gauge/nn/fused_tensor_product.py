import torch
from e3nn import o3
from torch import Tensor
from torch_geometric.typing import OptTensor, Size

from ..kernels import EdgeProduct, Index, Operand, Path, Segment, Slot, contract
from ..kernels.forms import Polynomial
from ._layout import coupling_terms, irreps_segments, single
from .fused_message_passing import Features, FusedMessagePassing
from .fused_message_passing import Path as LayerPath


class FusedTensorProduct(FusedMessagePassing):
    """``scatter(tp(x[src], edge_sh, edge_weight), dst)``, without a tensor of messages.

    A product whose instructions are all ``uvu`` runs as one kernel. Any other runs through e3nn.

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

    def __init__(self, tp: o3.TensorProduct, path: LayerPath = "auto", **kwargs: object) -> None:
        self._fusable = all(each.connection_mode == "uvu" for each in tp.instructions)
        super().__init__(path, **kwargs)  # type: ignore[arg-type]
        self.tp = tp
        self._forms: list[EdgeProduct] = []
        self._weight_order: Tensor | None
        self.register_buffer("_weight_order", None, persistent=False)
        if self._fusable:
            forms = _describe(tp, weighted=True), _describe(tp, weighted=False)
            self._forms = [form for form in forms if form.paths] or [forms[1]]
            self._weight_order = _weight_order(tp)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for parameter in self.tp.parameters():
            torch.nn.init.normal_(parameter)

    def why_no_kernel(self) -> str | None:
        return None if self._fusable else "Only 'uvu' instructions have a kernel"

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
        graph = self.resolve(x, edge_index, size)
        return self.gather(*graph, edge_sh=edge_sh, edge_weight=edge_weight)

    def message(self, x_j: Tensor, edge_sh: Tensor, edge_weight: OptTensor) -> Tensor:
        return self.tp(x_j, edge_sh, edge_weight)

    def fused_aggregate(  # type: ignore[override]
        self, x: Tensor, edge_index: Tensor, receivers: int, edge_sh: Tensor, edge_weight: Tensor
    ) -> Tensor:
        out = None
        for form in self._forms:
            operands = [x, None, edge_sh.to(x.dtype)]
            if len(form.operands) == 4:
                operands.append(self._arrange(edge_weight, len(edge_sh)).to(x.dtype))
            part = contract(form, operands, edge_index, receivers=receivers)
            out = part if out is None else out + part
        assert out is not None
        return out

    def _arrange(self, weight: Tensor, edges: int) -> Tensor:
        if self._weight_order is not None and weight.size(-1) == self.tp.weight_numel:
            weight = weight.index_select(-1, self._weight_order)
        if not self.tp.shared_weights and weight.shape[:-1] == (1,):  # e3nn broadcasts it
            weight = weight.expand(edges, -1)
        return weight

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.tp})"


def _describe(tp: o3.TensorProduct, weighted: bool) -> EdgeProduct:
    """The instructions with weights, or those without: a form is linear in all its operands."""
    weights: list[Segment] = []
    paths = []
    starts = [part.start for part in tp.irreps_in2.slices()]
    for each in tp.instructions:
        (channels, first), (copies, second) = tp.irreps_in1[each.i_in1], tp.irreps_in2[each.i_in2]
        if each.has_weight != weighted or channels * copies == 0:
            continue
        degrees = first.l, second.l, tp.irreps_out[each.i_out].ir.l
        for copy in range(copies):
            harmonic = Slot(2, 0, starts[each.i_in2] + copy * second.dim)
            firsts = Slot(0, each.i_in1, 0), harmonic, Slot(1, each.i_out, 0)
            terms = coupling_terms(degrees, firsts, each.path_weight)
            factors: tuple[Polynomial, ...] = (terms,)
            if weighted:
                factors += (single(Slot(3, len(weights), 0)),)
                weights.append(Segment(channels))
            if each.path_weight:
                paths.append(Path(channels, factors))
    operands = [
        Operand("x", Index.SENDER, irreps_segments(tp.irreps_in1)),
        Operand("out", Index.RECEIVER, irreps_segments(tp.irreps_out)),
        Operand.scalars("edge_sh", Index.EDGE, tp.irreps_in2.dim),
    ]
    if weighted:
        index = Index.SHARED if tp.shared_weights else Index.EDGE
        operands.append(Operand("edge_weight", index, tuple(weights)))
    return EdgeProduct(tuple(operands), tuple(paths))


def _weight_order(tp: o3.TensorProduct) -> Tensor | None:
    """How to put channels innermost where e3nn's ``[u, v]`` weights have several ``v``."""
    shapes = [each.path_shape for each in tp.instructions if each.has_weight]
    if all(copies == 1 for _, copies in shapes):
        return None
    parts = torch.arange(tp.weight_numel).split([u * v for u, v in shapes])
    return torch.cat([p.view(shape).T.flatten() for p, shape in zip(parts, shapes, strict=True)])
