import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._expect import expect_below
from ...kernels import EdgeProduct, Index, Operand, Path, Slot, Term, contract
from ...kernels.forms import monomial
from ...kernels.prepared import derive
from ..base.fused_message_passing import check_edge_geom, check_edge_weight
from .harmonics import harmonic_forms, harmonics

MAX_L = 11
DEFAULT_CUTOFF = 5.0
# Each knot's weight in sixths, by powers of the way left to the next: the cutoff gives exactly 0.
_SPLINE_WEIGHTS = (0, 0, 0, 1), (1, 3, 3, -3), (4, 0, -6, 3), (1, -3, 3, -1)
_ZERO_SQUARE = 1e-24
_SLACK = 1.001  # beyond the cutoff, for edges that were found in another precision


class EdgeTerms(NamedTuple):
    """What a :class:`TensorProductConv` needs of each edge, and the settings it was made with."""

    harmonics: Tensor  # [E, (lmax + 1)²]
    knot: Tensor  # [E], the first of the four knots
    spline: Tensor  # [E, 4], their weights
    settings: tuple[int, float, int]

    def weighted(self, edge_weight: Tensor | None) -> "EdgeTerms":
        """Terms whose messages are ``edge_weight`` times as large, being linear in the spline."""
        if edge_weight is None:
            return self
        factor = check_edge_weight(edge_weight, self.knot.size(0), self.spline.dtype)
        return EdgeTerms(self.harmonics, self.knot, self.spline * factor, self.settings)


def _polynomials(inputs: int, outputs: list[list[Term]]) -> EdgeProduct:
    """Each output as terms in the numbers of one input, which is operand 0."""
    operands = (
        Operand.scalars("edge_geom", Index.EDGE, inputs, polynomial=True),
        Operand.scalars("out", Index.EDGE, len(outputs)),
    )
    paths = (Path(1, (tuple(terms), monomial(Slot(1, 0, n)))) for n, terms in enumerate(outputs))
    return EdgeProduct(operands, tuple(paths))


_SQUARE = _polynomials(3, [[Term(1.0, (Slot(0, 0, axis),) * 2) for axis in range(3)]])
_SPLINE = _polynomials(
    1,
    [
        [Term(sixths / 6, (Slot(0, 0, 0),) * power) for power, sixths in enumerate(row) if sixths]
        for row in _SPLINE_WEIGHTS
    ],
)


class EdgeBasis(torch.nn.Module):
    """Spherical harmonics and cubic B-spline weights of edge vectors.

    The harmonics equal e3nn's with ``normalization="component"``. Those above l = 0 are zero for a
    zero vector, where all derivatives are finite. Layers with equal settings can share one result,
    which is never less precise than float32.

    Args:
        lmax: The highest degree.
        cutoff: The end of the spline.
        intervals: The number of equal spline pieces below the cutoff.
        refuse_longer: Raise for an edge beyond the cutoff, which otherwise carries nothing.
    """

    def __init__(
        self, lmax: int, cutoff: float, intervals: int, refuse_longer: bool = False
    ) -> None:
        super().__init__()
        if not 0 <= lmax <= MAX_L:
            raise ValueError(f"'lmax' must be from 0 to {MAX_L}, got {lmax}")
        if not 0 < cutoff < math.inf or intervals < 1:
            raise ValueError(
                f"'cutoff' and 'intervals' must be positive, got {cutoff}, {intervals}"
            )
        self.settings, self.refuse_longer = (lmax, float(cutoff), intervals), refuse_longer
        self.forms = harmonic_forms(lmax)

    def forward(self, vectors: Tensor) -> EdgeTerms:
        return expand_edges(vectors, self.forms, self.settings, self.refuse_longer)

    def for_graph(
        self, edge_index: Tensor, edge_geom: Tensor | EdgeTerms, dtype: torch.dtype
    ) -> EdgeTerms:
        """A layer's ``edge_geom`` as terms that fit its edges. Vectors are expanded once."""
        check_edge_geom(edge_geom, "transforms.RadiusGraph")
        terms, edges = edge_geom, edge_index.size(1)
        if isinstance(terms, Tensor):
            options = self.forms, self.settings, self.refuse_longer
            terms = derive(_edge_terms, edge_index, terms, dtype, options)
        if terms.settings != self.settings:
            raise ValueError(
                f"'edge_geom' was expanded for (lmax, cutoff, intervals) = {terms.settings}, "
                f"but this layer has {self.settings}"
            )
        if terms.knot.size(0) != edges:
            raise ValueError(f"'edge_geom' has {len(terms.knot)} rows for {edges} edges")
        return terms


def _edge_terms(edge_index: Tensor, vectors: Tensor, dtype: torch.dtype, options: Any) -> EdgeTerms:
    return expand_edges(vectors.to(torch.promote_types(dtype, torch.float32)), *options)


def expand_edges(
    vectors: Tensor,
    forms: tuple[EdgeProduct, ...],
    settings: tuple[int, float, int],
    refuse_longer: bool,
) -> EdgeTerms:
    lengths, directions = lengths_and_directions(vectors)
    knot, spline = locate_lengths(lengths, *settings[1:], refuse_longer)
    return EdgeTerms(harmonics(forms, directions), knot, spline, settings)


def locate_lengths(
    lengths: Tensor, cutoff: float, intervals: int, refuse_longer: bool
) -> tuple[Tensor, Tensor]:
    """The ``knot`` and ``spline`` of :class:`EdgeTerms`, for lengths ``[E, 1]``."""
    if refuse_longer:
        expect_below(
            lengths,
            _SLACK * cutoff,
            f"Messages fade to zero at the default cutoff of {cutoff:g}, and 'edge_geom' is longer",
            lambda edge: "Give the layer the graph's radius as its 'cutoff'.",
        )
    place = (lengths * (intervals / cutoff)).clamp(max=intervals)
    knot = place.detach().clamp(max=intervals - 1).floor()
    return knot.long()[:, 0], spline_weights(knot + 1 - place)


def lengths_and_directions(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """``[E, 1]`` and ``[E, 3]``, in float32 at least. Both are zero for a zero vector."""
    if vectors.dim() != 2 or vectors.size(1) != 3:
        raise ValueError(f"Expected 'edge_geom' of shape [num_edges, 3], got {list(vectors.shape)}")
    vectors = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    square = contract(_SQUARE, [vectors, None])
    expect_below(square, math.inf, "'edge_geom' is NaN or infinite")
    # A zero vector gets an inverse length of zero, whose derivatives are zero too.
    inverse = torch.threshold(square, _ZERO_SQUARE, math.inf).rsqrt()
    return square * inverse, vectors * inverse


def spline_weights(way_left: Tensor) -> Tensor:
    """Those of four knots, ``[E, 4]``, from the share of its interval that lies beyond an edge."""
    return contract(_SPLINE, [way_left, None])
