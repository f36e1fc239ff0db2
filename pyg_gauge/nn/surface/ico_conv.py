from typing import Any

from .gauge_conv import GaugeConv


class IcoConv(GaugeConv):
    """The convolution of the Icosahedral CNN (arXiv 1902.04615): :class:`GaugeConv` for C6.

    It runs on :func:`~pyg_gauge.geometry.icosphere`. For a stride of 2, call it on the graph
    between two levels of a :class:`~pyg_gauge.geometry.Hierarchy`: ``conv(x, *spheres.down(0))``.

    Args:
        in_fields: The input type, such as ``"1xscalar+1xvector"``.
        out_fields: The output type, such as ``"16xregular"``.
        kwargs: See :class:`GaugeConv`. ``rings=2`` widens the kernel from 7 nodes to 19.
    """

    def __init__(self, in_fields: Any, out_fields: Any, **kwargs: Any) -> None:
        super().__init__(in_fields, out_fields, "C6", **kwargs)
