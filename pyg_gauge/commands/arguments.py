"""Kinds of argument that several commands take."""

import argparse
import math
from typing import Any

MODEL = "a run folder or a pretrained potential's file"
MODELS: Any = {
    "action": "append",
    "metavar": "MODEL",
    "help": f"{MODEL}, or a shipped model such as qm9-mu; repeat it for a committee",
}
HEAD: Any = {"metavar": "NAME", "help": "the head or fidelity, if the model's file has several"}
DEVICE: Any = {"default": "cpu", "help": "such as cuda or cuda:1 (default: cpu)"}
DATES: Any = {"nargs": "+", "metavar": "DATE"}
LABELS: Any = {
    "action": "extend",
    "nargs": "+",
    "metavar": "FILE",
    "help": "the targets' NetCDF files, if they are apart from the inputs'",
}


def add_model_options(parser: argparse.ArgumentParser, help: str = MODELS["help"]) -> None:
    option = parser.add_argument
    option("--model", required=True, **MODELS | {"help": help})
    option("--head", **HEAD)
    option("--device", **DEVICE)
    option("--dtype", choices=["float32", "float64"], help="default: the model's own")


def loading(options: argparse.Namespace) -> dict[str, Any]:
    """How the options of :func:`add_model_options` say to open the model."""
    return {name: getattr(options, name) for name in ("head", "device", "dtype")}


def given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of the options that the user gave."""
    return {name: value for name in names if (value := getattr(options, name, None))}


def refuse_for_other_models(options: dict[str, Any]) -> None:
    if names := [name for name, value in options.items() if value]:
        raise ValueError(f"--{names[0]} is for models from 'train sphere'")


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a positive number, got {text}")
    return float(text)


def count(text: str) -> int:
    return int(positive(str(int(text))))
