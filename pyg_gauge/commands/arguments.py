"""Kinds of argument that several commands take."""

import argparse
import math
from typing import Any

MODEL = "a run folder or a pretrained potential's file"
HEAD: Any = {"metavar": "NAME", "help": "the head or fidelity, if the model's file has several"}
DEVICE: Any = {"default": "cpu", "help": "such as cuda or cuda:1 (default: cpu)"}


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a positive number, got {text}")
    return float(text)


def count(text: str) -> int:
    return int(positive(str(int(text))))
