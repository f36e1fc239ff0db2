"""SevenNet's checkpoints: a ``config`` and a ``model_state_dict``."""

import math
import re
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ... import nn
from ...groups._e3nn import o3
from . import reading
from .nequip import Layer, NequIP
from .reading import Tensors, expect_option, refuse_unknown

_DEFAULTS: dict[str, Any] = {
    "_model_type": "E3_equivariant_model",
    "interaction_type": "nequip",
    "cutoff": 4.5,
    "channel": 32,
    "irreps_manual": False,
    "lmax": 1,
    "lmax_edge": -1,
    "lmax_node": -1,
    "is_parity": True,
    "num_convolution_layer": 3,
    "radial_basis": {"radial_basis_name": "bessel"},
    "cutoff_function": {"cutoff_function_name": "poly_cut"},
    "act_radial": "silu",
    "act_scalar": {"e": "silu", "o": "tanh"},
    "act_gate": {"e": "silu", "o": "tanh"},
    "weight_nn_hidden_neurons": [64, 64],
    "self_connection_type": "nequip",
    "readout_as_fcn": False,
    "readout_fcn_hidden_neurons": [30, 30],
    "readout_fcn_activation": "relu",
    "use_bias_in_linear": False,
    "use_modality": False,
    "use_modal_node_embedding": False,
    "use_modal_self_inter_intro": False,
    "use_modal_self_inter_outro": False,
    "use_modal_output_block": False,
    "use_modal_wise_shift": False,
    "use_modal_wise_scale": False,
}
# The rest of what sevenn 0.13 puts into a config: what tensors say again, and how it was trained.
_OTHER_OPTIONS = """
    _chemical_species_by_atomic_number _flash_lammps _is_trace_stress _modal_map _normalize_sph
    _num_workers _number_of_modalities _number_of_species _type_map avg_num_neigh batch_size
    best_metric chemical_species compute_statistics continue conv_denominator csv_log
    cuequivariance_config data_divide_ratio data_format data_format_args data_shuffle data_weight
    dataset_type ddp_backend default_modal device dtype epoch error_record ewc_lambda
    fisher_information force_loss_weight format_outputs_for_ase grad_clip is_ddp is_train_stress
    local_rank loss loss_param mem_batch_size mem_ratio modal_list num_workers opt_params
    optim_param optimize_by_reduce optimizer per_epoch preprocess_num_cores random_seed rank
    rehearsal save_by_label save_by_train_valid save_dataset_path scale scheduler scheduler_param
    shift stress_loss_weight structure_list train_avg_num_neigh train_denominator train_shift_scale
    train_shuffle use_flash_tp use_mliap use_oeq use_species_wise_shift_scale use_testset use_weight
    version world_size
""".split()  # noqa: SIM905
_OLD_NAMES = {
    "EdgeEmbedding": "edge_embedding",
    "reducing nn input to hidden": "reduce_input_to_hidden",
    "reducing nn hidden to energy": "reduce_hidden_to_energy",
    "denumerator": "denominator",
    " ": "_",
}
_SKIPS = {"linear": "shared", "nequip": "elements"}


def is_sevennet(saved: Any) -> bool:
    return isinstance(saved, dict) and {"config", "model_state_dict"} <= saved.keys()


def read_sevennet(saved: dict[str, Any], head: str | None) -> NequIP:
    config = _DEFAULTS | saved["config"]
    _check_options(config)
    tensors = Tensors({_new_name(name): each for name, each in saved["model_state_dict"].items()})
    reader = _Reader(config, tensors, head)
    model = reader.build()
    reader.fill(model)
    tensors.finish()
    return model


def _check_options(config: dict[str, Any]) -> None:
    # Data sets have any name, and what a run took over from an earlier one ends in _cp.
    names = [name for name in config if not re.fullmatch(r"load_\w+_path|\w+_cp", name)]
    refuse_unknown(names, [*_DEFAULTS, *_OTHER_OPTIONS])
    for name in ("_model_type", "interaction_type"):
        expect_option(name, config[name], [_DEFAULTS[name]])
    expect_option("optimize_by_reduce", config.get("optimize_by_reduce", True), [True])
    basis, envelope = config["radial_basis"], config["cutoff_function"]
    expect_option("radial_basis_name", basis["radial_basis_name"], ["bessel"])
    refuse_unknown(basis, ["radial_basis_name", "bessel_basis_num", "trainable_coeff"])
    expect_option("cutoff_function_name", envelope["cutoff_function_name"], ["poly_cut", "XPLOR"])
    refuse_unknown(envelope, ["cutoff_function_name", "poly_cut_p_value", "cutoff_on"])


def _new_name(name: str) -> str:
    for old, new in _OLD_NAMES.items():
        name = name.replace(old, new)
    return name


def _perceptron(inputs: int, hidden: list[int], act: str) -> dict[str, Any]:
    """e3nn's ``FullyConnectedNet``. Each activation's factor goes into the next gain."""
    gain = reading.unit_variance_gain(act)
    gains = [inputs**-0.5, *(gain * width**-0.5 for width in hidden)]
    return {"hidden": list(hidden), "gains": gains, "act": act}


class _Reader:
    def __init__(self, config: dict[str, Any], tensors: Tensors, head: str | None) -> None:
        self.config, self.tensors = config, tensors
        self.version = tuple(map(int, config["version"].split(".")[:3]))
        heads = config["_modal_map"] if config["use_modality"] else {}
        self.heads = sorted(heads, key=heads.__getitem__)
        self.head = reading.choose_head(self.heads, head)
        self.elements = sorted(config["_type_map"])
        self.rows = [config["_type_map"][z] for z in self.elements]  # the file's order is its own
        self.bessels = config["radial_basis"].get("bessel_basis_num", 8)
        lmax = config["lmax_edge"] if config["lmax_edge"] > 0 else config["lmax"]
        self.harmonics = o3.Irreps.spherical_harmonics(lmax, -1 if config["is_parity"] else 1)

    def build(self) -> NequIP:
        config, types, function = self.config, self._types(), self.config["cutoff_function"]
        envelope = ["polynomial", function.get("poly_cut_p_value", 6)]
        if function["cutoff_function_name"] == "XPLOR":
            envelope = ["xplor", function["cutoff_on"]]
        readout = _perceptron(types[-1].dim, [], "silu")
        if config["readout_as_fcn"]:
            shape = config["readout_fcn_hidden_neurons"], config["readout_fcn_activation"]
            readout = _perceptron(types[-1].dim, *shape)
        return NequIP(
            self.elements,
            config["cutoff"],
            self.harmonics.lmax,
            types[0].dim,
            self.bessels,
            envelope,
            [self._layer_options(n, *pair) for n, pair in enumerate(pairwise(types))],
            readout,
            solid_harmonics=not config.get("_normalize_sph", self.version >= (0, 10)),
        )

    def _types(self) -> list[o3.Irreps]:
        config = self.config
        if config["irreps_manual"]:
            return [o3.Irreps(each) for each in config["irreps_manual"]]
        lmax = config["lmax_node"] if config["lmax_node"] > 0 else config["lmax"]
        types = [scalars := o3.Irreps(f"{config['channel']}x0e")]
        for _ in range(config["num_convolution_layer"] - 1):
            found = reading.reachable(types[-1], self.harmonics)
            types.append(o3.Irreps([(config["channel"], ir) for ir in found if ir.l <= lmax]))
        return [*types, scalars]

    def _layer_options(self, n: int, irreps: o3.Irreps, out: o3.Irreps) -> dict[str, Any]:
        config, is_last = self.config, n == self.config["num_convolution_layer"] - 1
        found = reading.reachable(irreps, self.harmonics)
        wanted = [ir for ir in found if ir.l <= out.lmax and (ir.p == 1 or not is_last)]
        paths = reading.find_paths(irreps, self.harmonics, wanted)
        if self.version >= (0, 11) and config["version"] != "0.11.0.dev0":
            paths.sort(key=lambda path: reading.rank(path[2]))
        skips = config["self_connection_type"]
        skip = skips if isinstance(skips, str) else skips[n]
        modal = config["use_modal_self_inter_intro"] or config["use_modal_self_inter_outro"]
        return {
            "inner": str(reading.gate_input(out)),
            "out": str(out),
            "paths": reading.with_signs(paths, irreps, self.tensors, f"{n}_convolution."),
            "radial": _perceptron(
                self.bessels, config["weight_nn_hidden_neurons"], config["act_radial"]
            ),
            "acts": reading.gate_activations(config["act_scalar"], config["act_gate"]),
            "gain": 1 / float(self.tensors.take(f"{n}_convolution.denominator", 1)),
            "skip": _SKIPS[expect_option("self_connection_type", skip, _SKIPS)],
            "bias": bool(config["use_bias_in_linear"] or (modal and len(self.heads) > 1)),
        }

    def fill(self, model: NequIP) -> None:
        tensors, count, width = self.tensors, len(self.elements), model.embedding.embedding_dim
        if self.config["radial_basis"].get("trainable_coeff", True):
            name = "edge_embedding.basis_function.coeffs"
            model.basis.frequencies.copy_(tensors.take(name, self.bessels))
        matrix, bias = self._dense("onehot_to_feature_x", count, width, "use_modal_node_embedding")
        model.embedding.weight.copy_(matrix[self.rows] + bias)
        for n, layer in enumerate(model.layers):
            self._fill_layer(n, layer)
        offset = self._fill_readout(model.readout)
        scale, shift = self._for_elements("scale"), self._for_elements("shift")
        model.scale.copy_(scale)
        model.reference[self.elements] = shift + scale * offset
        if self.heads:
            model.info["head"] = self.heads[self.head]

    def _fill_layer(self, n: int, layer: Layer) -> None:
        tensors, skip = self.tensors, f"{n}_self_connection_intro"
        self._fill_perceptron(layer.radial, f"{n}_convolution.weight_nn")
        for linear, bias, name, option in (
            (layer.before, layer.before_bias, "1", "use_modal_self_inter_intro"),
            (layer.after, layer.after_bias, "2", "use_modal_self_inter_outro"),
        ):
            shapes, even = reading.matrix_shapes(linear), o3.Irrep("0e")
            order = sorted(shapes, key=reading.rank) if linear is layer.after else list(shapes)
            flat, shrink, constant = self._linear(
                f"{n}_self_interaction_{name}", len(linear.weight), *shapes[even], option
            )
            matrices = reading.split_matrices(flat, {irrep: shapes[irrep] for irrep in order})
            reading.set_matrices(linear, matrices | {even: matrices[even] * shrink})
            if bias is not None:
                bias.weight.copy_(constant)
        assert layer.skip is not None
        if layer.skip.elements is None:
            layer.skip.weight.copy_(tensors.take(f"{skip}.linear.weight", len(layer.skip.weight)))
        else:
            one_hot = torch.eye(len(self.rows), dtype=torch.float64)[self.rows]
            reading.set_product(layer.skip, tensors, f"{skip}.fc_tensor_product.weight", one_hot)

    def _fill_readout(self, readout: nn.RadialNetwork) -> Tensor | float:
        """Returns the constant that it adds. Two linear maps in a row become one."""
        if self.config["readout_as_fcn"]:
            self._fill_perceptron(readout, "readout_FCN.fcn")
            return 0.0
        width = len(readout.weights[0])
        first, bias = self._dense(
            "reduce_input_to_hidden", width, width // 2, "use_modal_output_block"
        )
        second, last_bias = self._dense("reduce_hidden_to_energy", width // 2, 1, "")
        readout.weights[0].copy_(first @ second / readout.gains[0])
        return bias @ second + last_bias

    def _fill_perceptron(self, network: nn.RadialNetwork, name: str) -> None:
        for n, weight in enumerate(network.weights):
            weight.copy_(self.tensors.take(f"{name}.layer{n}.weight", *weight.shape))

    def _linear(
        self, name: str, size: int, rows: int, columns: int, option: str
    ) -> tuple[Tensor, float, Tensor]:
        """A linear map whose even scalars have ``rows`` and ``columns``, for the chosen fidelity.

        Fidelities are more scalar inputs, one of which is 1. That makes a bias, and shrinks the
        other scalars' normalisation. Returns the other weights, that factor, and the whole bias.
        """
        extra = len(self.heads) if self.config.get(option) and len(self.heads) > 1 else 0
        flat = self.tensors.take(f"{name}.linear.weight", size + extra * columns)
        bias = torch.zeros(columns, dtype=torch.float64)
        if extra:
            bias += flat[size:].view(extra, columns)[self.head] / math.sqrt(rows + extra)
        if self.config["use_bias_in_linear"]:
            bias += self.tensors.take(f"{name}.linear.bias", columns)
        return flat[:size], math.sqrt(rows / (rows + extra)), bias

    def _dense(self, name: str, rows: int, columns: int, option: str) -> tuple[Tensor, Tensor]:
        """A map of scalars as a normalised matrix and a bias."""
        flat, shrink, bias = self._linear(name, rows * columns, rows, columns, option)
        return flat.view(rows, columns) * (shrink / math.sqrt(rows)), bias

    def _for_elements(self, name: str) -> Tensor:
        values = self.tensors.take(f"rescale_atomic_energy.{name}")
        if self.heads and self.config[f"use_modal_wise_{name}"]:
            values = values[self.head]
        return values.expand(len(self.rows))[self.rows]
