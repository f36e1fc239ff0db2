"""Figures. Needs the extra ``all``."""

from .._extras import require

require("matplotlib")

from .fields import plot_charts, plot_globe, plot_mesh  # noqa: E402
from .learning_curve import plot_learning_curve  # noqa: E402
from .maps import plot_grid_report, plot_map  # noqa: E402
from .parity import plot_parity  # noqa: E402

__all__ = [
    "plot_charts",
    "plot_globe",
    "plot_grid_report",
    "plot_learning_curve",
    "plot_map",
    "plot_mesh",
    "plot_parity",
]
