"""Forms that the random ones leave out."""

from dataclasses import replace

from pyg_gauge.kernels import Segment


def with_empty_segments(builder):
    """Its forms, where nodes also have a segment without channels and one without components."""
    empty = Segment(0, 2, basis=((0.0, 1.0), (1.0, 0.0))), Segment(3, 0)

    def build(rng):
        form = builder(rng)
        operands = (
            replace(each, segments=each.segments + empty) if each.index.is_node else each
            for each in form.operands
        )
        return replace(form, operands=tuple(operands))

    return build
