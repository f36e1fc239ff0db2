"""A model's errors on labelled data."""

from .evaluate import evaluate
from .report import Report

__all__ = ["Report", "evaluate"]
