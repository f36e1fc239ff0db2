"""Nequix's ``.nqx`` files: a line of JSON, then the model's arrays in NumPy's format."""

import json
import math
from io import BufferedReader
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import nn
from ...groups._e3nn import o3
from . import reading
from .nequip import NequIP

_MODEL_OPTIONS = """
    atomic_numbers avg_n_neighbors cutoff hidden_irreps index_weights layer_norm lmax n_layers
    radial_basis_size radial_mlp_layers radial_mlp_size radial_polynomial_p scale shift
""".split()  # noqa: SIM905
# What the arrays say again, and how it was trained.
_OTHER_OPTIONS = """
    atom_energies avg_n_edges avg_n_nodes batch_size cache_dir checkpoint_grad_energy displacement
    ema_decay energy_weight extra_energy_weight extra_force_weight extra_stress_weight
    extra_train_path extra_train_steps extra_val_frac extra_val_path finetune_from force_weight
    grad_clip_norm hessian_weight kernel learning_rate log_every loss_type max_n_edges max_n_nodes
    mlp_init_scale n_epochs n_graph optimizer readout_initialization resume_from state_path
    stress_weight train_path val_every val_path valid_frac valid_path wandb_run_id warmup_epochs
    warmup_factor weight_decay
""".split()  # noqa: SIM905
_LONGEST_HEADER = 1 << 20
_SILU = ["silu", 1.6765648]  # with the factor that e3nn-jax estimates for it, in float32


def is_nequix(path: Path) -> bool:
    with path.open("rb") as stream:
        line = stream.readline(_LONGEST_HEADER)
    return line.startswith(b"{") and b'"radial_mlp_size"' in line


def read_nequix(path: Path, head: str | None) -> NequIP:
    reading.choose_head([], head)
    with path.open("rb") as stream:
        config = json.loads(stream.readline())
        reading.refuse_unknown(config, [*_MODEL_OPTIONS, *_OTHER_OPTIONS])
        if stream.peek(2).startswith(b"PK"):
            raise ValueError("it is for Nequix's torch back end. Give the model's .nqx file")
        model = _build(config)
        _fill(model, config, stream)
        # Some files end with the numbers of their first line again.
        while stream.peek(1):
            if shape := np.load(stream).shape:
                raise reading.unsupported(f"a left-over array of shape {list(shape)}")
    return model


def _rank(irrep: o3.Irrep) -> tuple[int, int]:
    """e3nn-jax puts the parity of the harmonics first."""
    return irrep.l, -irrep.p * (-1) ** irrep.l


def _build(config: dict[str, Any]) -> NequIP:
    hidden, count = o3.Irreps(config["hidden_irreps"]), len(config["atomic_numbers"])
    kinds = [run.ir for run in hidden]
    if kinds != sorted(kinds, key=_rank) or o3.Irrep("0o") in kinds:
        raise reading.unsupported(f"hidden_irreps='{hidden}'")
    types = [o3.Irreps(f"{count}x0e"), *[hidden] * (config["n_layers"] - 1), hidden[:1]]
    harmonics, depth = o3.Irreps.spherical_harmonics(config["lmax"]), config["radial_mlp_layers"]
    layers = []
    for irreps, out in pairwise(types):
        paths = reading.find_paths(irreps, harmonics, [run.ir for run in out])
        paths.sort(key=lambda path: _rank(path[2]))
        inner = sorted(reading.gate_input(out), key=lambda run: _rank(run.ir))
        radial = {"hidden": [config["radial_mlp_size"]] * depth, "gains": [1.0] * (depth + 1)}
        layers.append(
            {
                "inner": str(o3.Irreps(inner)),
                "out": str(out),
                "paths": [[source, degree, str(result), 1] for source, degree, result in paths],
                "radial": radial | {"act": "silu"},
                "acts": {"0e": _SILU, "gates": _SILU},
                "gain": 1 / math.sqrt(config["avg_n_neighbors"]),
                "skip": "elements" if config["index_weights"] else "shared",
                "norm": bool(config["layer_norm"]),
            }
        )
    return NequIP(
        config["atomic_numbers"],
        config["cutoff"],
        config["lmax"],
        count,
        config["radial_basis_size"],
        ["polynomial", config["radial_polynomial_p"]],
        layers,
        {"hidden": [], "gains": [hidden[0].mul ** -0.5], "act": "silu"},
    )


def _fill(model: NequIP, config: dict[str, Any], stream: BufferedReader) -> None:
    """The arrays have no names. They come in the order of the fields of Nequix's classes."""

    def take(*shape: int) -> Tensor:
        if not stream.peek(1):
            raise ValueError("it is cut short")
        array = np.load(stream)
        if array.shape != shape or not np.isfinite(array).all():
            raise ValueError(f"it has {list(array.shape)} in place of {list(shape)} finite numbers")
        return torch.tensor(array, dtype=torch.float64)

    def fill_linear(linear: nn.ElementLinear) -> None:
        shapes, each = reading.matrix_shapes(linear), linear.weight.shape[:-1]
        reading.set_matrices(linear, {ir: take(*each, *shape) for ir, shape in shapes.items()})

    count = len(model.elements)
    model.reference[model.elements] = take(count) + config["shift"]
    model.scale.fill_(config["scale"])
    model.embedding.weight.copy_(torch.eye(count))
    for layer in model.layers:
        for weight in layer.radial.weights:
            weight.copy_(take(*weight.shape))
        for linear in (layer.before, layer.after, layer.skip):
            fill_linear(linear)
        if layer.norm is not None:
            layer.norm.weight.copy_(torch.cat([take(n) for n, _ in layer.gate.in_fields.runs]))
    model.readout.weights[0].copy_(take(*model.readout.weights[0].shape))
