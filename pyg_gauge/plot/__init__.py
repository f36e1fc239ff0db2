"""Figures. Needs the extra ``all``."""

from .._extras import require

require("matplotlib")

from .learning_curve import plot_learning_curve  # noqa: E402

__all__ = ["plot_learning_curve"]
