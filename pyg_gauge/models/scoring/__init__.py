"""A model's errors on labelled data."""

from .evaluate import evaluate
from .grid_report import GridReport
from .grids import evaluate_grid
from .report import Report

__all__ = ["GridReport", "Report", "evaluate", "evaluate_grid"]
