from typing import Any

from ...groups import Group, planar_group
from ..base.fused_message_passing import PathChoice
from .continuous_kernel import ContinuousKernel
from .surface_conv import SurfaceConv


class MeshConv(SurfaceConv):
    r"""Gauge-equivariant convolution on a triangle mesh (arXiv 2003.05425).

    .. math::
        x'_p = W_0 x_p + \sum_q a_{pq} \sum_r b_r(d_{pq}) \,
            \rho_{out}(\theta_{pq}) \, W_r \, \rho_{in}(\theta_{pq})^{-1} \rho_{in}(T_{pq}) \, x_q

    :math:`\theta` and :math:`d` are the log map, :math:`T` the transporter and :math:`a` the share
    of area, all from :class:`~pyg_gauge.transforms.MeshGauge`. The :math:`b_r` are Bernstein
    polynomials. The weights span every anisotropic kernel between any frequencies.

    Args:
        in_fields: The input type, such as ``"16x0+16x1+16x2"``.
        out_fields: The output type.
        group: ``"SO2"``, or ``"O2"``, which needs no orientation.
        radial: The number of radial functions.
        bias: Add a learned constant to scalar fields.
        edge_dim: See :class:`GaugeConv`.
        path: See :class:`FusedMessagePassing`.
        continuous: Multiply the radial functions by :math:`2 d`, so that a kernel has no jump at
            its centre. Within a radius, the result then depends far less on where the nodes lie.

    Shapes:
        ``[..., N, in_fields.dim]`` to ``[..., N, out_fields.dim]``
    """

    def __init__(
        self,
        in_fields: Any,
        out_fields: Any,
        group: Group | str = "SO2",
        radial: int = 2,
        bias: bool = True,
        edge_dim: int | None = None,
        path: PathChoice = "auto",
        continuous: bool = False,
        **kwargs: Any,
    ) -> None:
        if planar_group(group).rotations or radial < 1:
            raise ValueError(
                f"MeshConv needs 'SO2' or 'O2', and radial >= 1; got {group} and {radial}"
            )
        super().__init__(in_fields, out_fields, group, edge_dim, path, **kwargs)
        kernel = ContinuousKernel(self.group, radial, continuous, self.in_fields, self.out_fields)
        self._build(kernel, bias)
