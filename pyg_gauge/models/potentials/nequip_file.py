"""NequIP's files: Lightning's checkpoints, and the ``.nequip.zip`` of ``nequip-package``.

Both hold tensors of the same names. The options come from a checkpoint's arguments, or from the
attributes of a package's pickled modules.
"""

import math
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import nn
from ...elements import atomic_number, symbol
from ...groups._e3nn import o3
from . import e3nn_records, reading
from .nequip import NequIP
from .reading import Tensors, expect_option, unsupported
from .torch_file import StandIn, children, class_name, load_torch_file, named_tensors

_PACKAGED_MODEL, _METADATA = "model/eager_model.pkl", "model/package_metadata.txt"
# Arguments have changed their meaning between releases, which modules have not.
_OLDEST_CHECKPOINT, _OLDEST_PACKAGE = (0, 19), (0, 14)
_ENERGY_MODULES = "model.func."
_HALF_COULOMB = 14.399645 / 2  # in eV Å
_DEFAULTS: dict[str, Any] = {
    "num_layers": 4,
    "l_max": 1,
    "parity": True,
    "num_features": 32,
    "polynomial_cutoff_p": 6,
    "pair_potential": None,
    "convnet_sc": True,
    "learnable_shift": False,
    "convnet_resnet": False,
    "convnet_nonlinearity_type": "gate",
    "convnet_nonlinearity_scalars": {"e": "silu", "o": "tanh"},
    "convnet_nonlinearity_gates": {"e": "silu", "o": "tanh"},
    "readout_mlp_nonlinearity": "silu",
    "categorical_graph_field_embed": None,
    "bessel_trainable": False,
    "per_type_energy_scales_trainable": False,
    "per_type_energy_shifts_trainable": False,
}
# Those without defaults, and those that the tensors say again.
_OTHER_ARGUMENTS = """
    _target_ avg_num_neighbors compile_mode do_derivatives feature_irreps_hidden irreps_edge_sh
    model_dtype num_bessels per_edge_type_cutoff per_type_energy_scales per_type_energy_shifts
    preset r_max radial_mlp_depth radial_mlp_width readout_mlp_hidden_layers_depth
    readout_mlp_hidden_layers_width seed type_embed_num_features type_names
""".split()  # noqa: SIM905
_PRESETS = {
    "S": (2, [128, 64]),
    "M": (4, [128, 64, 32]),
    "L": (6, [128, 64, 32, 32]),
    "XL": (6, [320, 96, 64, 32, 32]),
}
_STEPS = {
    "type_embed": "NodeTypeEmbed",
    "spharm": "SphericalHarmonicEdgeAttrs",
    "edge_norm": "EdgeLengthNormalizer",
    "bessel_encode": "BesselEdgeLengthEncoding",
    "factor": "ApplyFactor",
    "convnet": "ConvNetLayer",
    "per_atom_energy_readout": "ScalarMLP",
    "per_type_energy_scale_shift": "PerTypeScaleShift",
    "pair_potential": "ZBL",
    "total_energy_sum": "AtomwiseReduce",
}


class _LayerOptions(NamedTuple):
    wanted: o3.Irreps  # of which it gives those that it can reach
    acts: dict[str, Any]
    gains: Tensor  # one, or one for each type
    skip: bool
    residual: bool  # where its input and output are alike


class _Options(NamedTuple):
    type_names: Sequence[str]
    cutoff: float
    harmonics: o3.Irreps
    power: float
    layers: list[_LayerOptions]
    readout_act: str
    repulsion: float | None


def is_nequip_checkpoint(saved: Any) -> bool:
    return isinstance(saved, dict) and "info_dict" in saved.get("hyper_parameters", {})


def is_nequip_package(members: Sequence[str]) -> bool:
    return any(name.endswith(f"/{_METADATA}") for name in members)


def read_nequip_checkpoint(saved: dict[str, Any], head: str | None) -> NequIP:
    reading.choose_head([], head)
    settings, state = saved["hyper_parameters"], saved["state_dict"]
    arguments, version = settings["model"], settings["info_dict"]["versions"]["nequip"]
    builder = re.fullmatch(r"nequip\.model\.(?:\w+\.)?(\w*)NequIPGNNModel", arguments["_target_"])
    if builder is None or _release(version) < _OLDEST_CHECKPOINT:
        raise ValueError(
            f"it is a checkpoint of {arguments['_target_']} in nequip {version}, which only that "
            "code can build. Make a .nequip.zip of it with 'nequip-package build'"
        )
    reading.refuse_unknown(arguments, [*_DEFAULTS, *_OTHER_ARGUMENTS])
    if expect_option("builder", builder[1], ["", "Full", "Preset"]) == "Preset":
        layers, widths = _PRESETS[expect_option("preset", arguments["preset"].upper(), _PRESETS)]
        preset = {"num_layers": layers, "l_max": len(widths) - 1, "num_features": widths}
        arguments = preset | {"parity": False} | arguments
    arguments = _DEFAULTS | arguments
    options = _options_of_arguments(arguments)
    named = {
        name.removeprefix(f"model.sole_model.{_ENERGY_MODULES}"): tensor
        for name, tensor in state.items()
        if name.startswith("model.")
    }
    if "ema._extra_state" in state:
        named |= _averaged_weights(named, state, arguments)
    return _read(options, Tensors(named))


def read_nequip_package(path: Path, head: str | None) -> NequIP:
    with zipfile.ZipFile(path) as archive:
        (name,) = (each for each in archive.namelist() if each.endswith(f"/{_METADATA}"))
        (version,) = re.findall(r"(?m)^  nequip: '?([\w.]+)", archive.read(name).decode())
    if _release(version) < _OLDEST_PACKAGE:
        raise unsupported(f"the modules of nequip {version}, older than 0.14")
    models = children(load_torch_file(path, _PACKAGED_MODEL))
    model = list(models.values())[reading.choose_head(list(models), head)]
    expect_option("the module", class_name(model.model), ["ForceStressOutput"])
    options = _options_of_modules(model.type_names, children(model.model.func))
    # The constants that are no part of a checkpoint are in the options by now.
    named = {
        name.removeprefix(_ENERGY_MODULES): tensor
        for name, tensor in named_tensors(model)
        if not name.endswith((".alpha", ".norm_const"))
    }
    for name, layer in children(model.model.func).items():
        if class_name(layer) == "ConvNetLayer":
            constants = e3nn_records.compiled_constants(layer.conv.tp_scatter.tp)
            prefix = f"{name}.conv.tp_scatter.tp."
            named |= {prefix + key: each for key, each in constants.items() if "_w3j_" in key}
    return _read(options, Tensors(named))


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


def _averaged_weights(
    named: dict[str, Tensor], state: dict[str, Any], arguments: dict[str, Any]
) -> dict[str, Tensor]:
    """NequIP evaluates the moving averages, which are numbered as the parameters are."""
    if not state["ema._extra_state"]["is_holding_ema_weights"]:
        raise ValueError("it was saved while its averaged weights were swapped in")
    optional = {
        "bessel_weights": arguments["bessel_trainable"],
        "scales": arguments["per_type_energy_scales_trainable"],
        "shifts": arguments["per_type_energy_shifts_trainable"],
    }
    trained = {"weight", *(name for name, trains in optional.items() if trains)}
    names = [name for name in named if name.rpartition(".")[2] in trained and named[name].numel()]
    if (count := sum(name.startswith("ema.ema_weight_") for name in state)) != len(names):
        raise ValueError(f"it has {count} averages for {len(names)} weights")
    return {name: state[f"ema.ema_weight_{n}"] for n, name in enumerate(names)}


def _options_of_arguments(arguments: dict[str, Any]) -> _Options:
    for name in ("convnet_nonlinearity_type", "categorical_graph_field_embed"):
        expect_option(name, arguments[name], [_DEFAULTS[name]])
    harmonics, types = arguments.get("irreps_edge_sh", arguments["l_max"]), arguments["type_names"]
    if isinstance(harmonics, int):
        harmonics = o3.Irreps.spherical_harmonics(harmonics)
    neighbors = arguments["avg_num_neighbors"]
    neighbors = [neighbors[name] for name in types] if isinstance(neighbors, dict) else [neighbors]
    acts = reading.gate_activations(
        arguments["convnet_nonlinearity_scalars"], arguments["convnet_nonlinearity_gates"]
    )
    layers = []
    for n, wanted in enumerate(arguments.get("feature_irreps_hidden") or _hidden_types(arguments)):
        keeps_input = n > 0 or arguments["learnable_shift"]
        ways = [keeps_input and arguments[name] for name in ("convnet_sc", "convnet_resnet")]
        gains = torch.tensor(neighbors, dtype=torch.float64).rsqrt()
        layers.append(_LayerOptions(o3.Irreps(wanted), acts, gains, *ways))
    repulsion = None
    if (pair := arguments["pair_potential"]) is not None:
        expect_option("pair_potential", pair["_target_"].rpartition(".")[2], ["ZBL"])
        known = "_target_", "units", "chemical_species", "polynomial_cutoff_p"
        reading.refuse_unknown(pair, known)
        repulsion = pair.get("polynomial_cutoff_p", 6)
    return _Options(
        types,
        arguments["r_max"],
        o3.Irreps(harmonics),
        arguments["polynomial_cutoff_p"],
        layers,
        arguments["readout_mlp_nonlinearity"],
        repulsion,
    )


def _hidden_types(arguments: dict[str, Any]) -> list[o3.Irreps]:
    widths = arguments["num_features"]
    widths = [widths] * (arguments["l_max"] + 1) if isinstance(widths, int) else widths
    hidden = o3.Irreps(
        [
            (width, (degree, parity))
            for degree, width in enumerate(widths)
            for parity in ((1, -1) if arguments["parity"] else ((-1) ** degree,))
        ]
    )
    return [*[hidden] * (arguments["num_layers"] - 1), hidden[:1]]


def _options_of_modules(type_names: Sequence[str], steps: dict[str, StandIn]) -> _Options:
    for name, step in steps.items():
        if class_name(step) != _STEPS.get(re.sub(r"^layer\d+_", "", name)):
            raise unsupported(f"the module '{name}', a {class_name(step)}")
    cutoff, envelope, sh = (
        steps["edge_norm"].r_max,
        steps["bessel_encode"].cutoff,
        steps["spharm"].sh,
    )
    expect_option("the envelope", class_name(envelope), ["PolynomialCutoff"])
    expect_option("harmonics", (sh.normalize, sh.normalization), [(True, "component")])
    total = steps["total_energy_sum"]
    expect_option("the reduction", (total.reduce, total.constant), [("sum", 1)])
    if not math.isclose(steps["factor"].factor, 2 * math.pi / cutoff**2):
        raise unsupported(f"the radial factor {steps['factor'].factor}")
    zbl = steps.get("pair_potential")
    return _Options(
        type_names,
        cutoff,
        e3nn_records.irreps(sh.irreps_out),
        envelope.p,
        [_options_of_layer(step) for name, step in steps.items() if name.endswith("_convnet")],
        _perceptron_activation(steps["per_atom_energy_readout"].mlp_module),
        None if zbl is None else getattr(zbl, "cutoff", envelope).p,
    )


def _options_of_layer(layer: StandIn) -> _LayerOptions:
    conv, gate = layer.conv, layer.equivariant_nonlin
    expect_option("the convolution", class_name(conv), ["InteractionBlock"])
    expect_option("the nonlinearity", class_name(gate), ["Gate"])
    expect_option("the radial activation", _perceptron_activation(conv.edge_mlp), ["silu"])
    roles = [str(run.ir) for run in e3nn_records.irreps(gate.act_scalars.irreps_in)]
    pairs = [
        *zip(roles, children(gate.act_scalars.acts).values(), strict=True),
        *(("gates", act) for act in children(gate.act_gates.acts).values()),
    ]
    acts = {
        role: [_activation_name(act.f), 1.0 if act.state["_is_id"] else act.cst]
        for role, act in pairs
    }
    if hasattr(conv, "avg_num_neighbors_norm"):
        gains = conv.avg_num_neighbors_norm.norm_const.flatten().double()
    else:
        gains = torch.tensor([conv.scatter_norm_factor or 1.0], dtype=torch.float64)
    wanted = e3nn_records.irreps(layer.feature_irreps_hidden)
    return _LayerOptions(wanted, acts, gains, conv.use_sc, layer.resnet)


def _activation_name(function: StandIn) -> str:
    """Of a function or a module. A built-in one is pickled as a call of ``getattr``."""
    name = function.arguments[1] if class_name(function) == "getattr" else class_name(function)
    name = re.sub("shifted_?softplus", "ssp", name.lower())
    return expect_option("activation", name, reading.ACTIVATIONS)


def _perceptron_activation(perceptron: StandIn) -> str:
    expect_option("the perceptron", class_name(perceptron.mlp), ["Sequential"])
    modules = list(children(perceptron.mlp).values())
    for linear, gain in zip(modules[::2], _gains(perceptron.dims[:-1]), strict=True):
        if not math.isclose(linear.alpha, gain, rel_tol=1e-6):
            raise unsupported(f"a perceptron with the factor {float(linear.alpha)}")
    return _activation_name(modules[1]) if modules[1:] else "silu"


def _gains(widths: Sequence[int]) -> list[float]:
    return [math.sqrt((2 if n else 1) / width) for n, width in enumerate(widths)]


def _perceptron(tensors: Tensors, name: str, act: str) -> dict[str, Any]:
    widths: list[int] = []
    while not widths or f"{name}.mlp.{2 * len(widths)}.weight" in tensors:
        widths.append(tensors.shape(f"{name}.mlp.{2 * len(widths)}.weight")[0])
    act = expect_option("activation", act, reading.ACTIVATIONS) if widths[1:] else "silu"
    return {"hidden": widths[1:], "gains": _gains(widths), "act": act}


def _fill_perceptron(network: nn.RadialNetwork, tensors: Tensors, name: str) -> None:
    for n, weight in enumerate(network.weights):
        weight.copy_(tensors.take(f"{name}.mlp.{2 * n}.weight", *weight.shape))


def _read(options: _Options, tensors: Tensors) -> NequIP:
    numbers = [atomic_number(name) or 0 for name in options.type_names]
    for name, z in zip(options.type_names, numbers, strict=True):
        if name != symbol(z):
            raise ValueError(f"its atom type '{name}' is no chemical symbol")
    model = _build(options, tensors, numbers)
    _fill(model, options, tensors, [numbers.index(z) for z in model.elements])
    if options.repulsion is not None:
        if tensors.take("pair_potential.atomic_numbers").tolist() != numbers:
            raise unsupported("a ZBL term for other elements than its atom types")
        if not math.isclose(tensors.take("pair_potential._qqr2exesquare"), _HALF_COULOMB):
            raise unsupported("a ZBL term in other units than eV and Å")
    tensors.finish()
    return model


def _build(options: _Options, tensors: Tensors, numbers: list[int]) -> NequIP:
    harmonics, width = options.harmonics, tensors.shape("type_embed.embed_module.weight")[1]
    if [(count, ir.l) for count, ir in harmonics] != [(1, n) for n in range(len(harmonics))]:
        raise unsupported(f"the harmonics {harmonics}")
    irreps, layers = o3.Irreps(f"{width}x0e"), []
    for n, layer in enumerate(options.layers):
        found, name = reading.reachable(irreps, harmonics), f"layer{n}_convnet.conv"
        runs = [run for run in layer.wanted if run.ir in found]
        out = o3.Irreps(sorted(runs, key=lambda run: run.ir.l > 0))
        paths = reading.find_paths(irreps, harmonics, [run.ir for run in out])
        layers.append(
            {
                "inner": str(reading.gate_input(out)),
                "out": str(out),
                "paths": reading.with_signs(paths, irreps, tensors, f"{name}.tp_scatter."),
                "radial": _perceptron(tensors, f"{name}.edge_mlp", "silu"),
                "acts": layer.acts,
                "gain": float(layer.gains.mean()),
                "sender_gains": len(layer.gains) > 1,
                "skip": "elements" if layer.skip else None,
                "residual": bool(layer.residual and out == irreps),
            }
        )
        irreps = out
    return NequIP(
        numbers,
        float(options.cutoff),
        harmonics.lmax,
        width,
        tensors.shape("bessel_encode.bessel_weights")[-1],
        ["polynomial", options.power],
        layers,
        _perceptron(tensors, "per_atom_energy_readout.mlp_module", options.readout_act),
        pair_cutoffs=tensors.shape("edge_norm._rmax_recip") != (),
        repulsion=options.repulsion,
    )


def _fill(model: NequIP, options: _Options, tensors: Tensors, rows: list[int]) -> None:
    """``rows`` has the file's type for each of the model's elements."""
    count, cutoff = len(rows), model.cutoff
    embedding = tensors.take("type_embed.embed_module.weight", *model.embedding.weight.shape)[rows]
    model.embedding.weight.copy_(embedding)
    waves = tensors.take("bessel_encode.bessel_weights").flatten()
    model.basis.frequencies.copy_(waves * math.pi / cutoff)
    stretch = tensors.take("edge_norm._rmax_recip") * cutoff
    if model.stretch is not None and stretch.min() > 1 - 1e-6:
        model.stretch.copy_(stretch.view(count, count)[rows][:, rows])
    elif (stretch - 1).abs().max() > 1e-6:
        raise unsupported("a cutoff that contradicts r_max")
    for n, (layer, own) in enumerate(zip(model.layers, options.layers, strict=True)):
        name = f"layer{n}_convnet.conv"
        _fill_perceptron(layer.radial, tensors, f"{name}.edge_mlp")
        layer.before.weight.copy_(tensors.take(f"{name}.linear_1.weight", len(layer.before.weight)))
        flat = tensors.take(f"{name}.linear_2.weight", len(layer.after.weight))
        reading.set_matrices(layer.after, reading.split_sorted(flat, layer.after))
        if layer.skip is not None:
            reading.set_product(layer.skip, tensors, f"{name}.sc.weight", embedding)
        if layer.sender_gains is not None:
            layer.sender_gains.copy_((own.gains / own.gains.mean())[rows, None])
    _fill_perceptron(model.readout, tensors, "per_atom_energy_readout.mlp_module")
    if (scales := tensors.take("per_type_energy_scale_shift.scales")).numel():
        model.scale.copy_(scales.flatten().expand(count)[rows])
    if (shifts := tensors.take("per_type_energy_scale_shift.shifts")).numel():
        model.reference[model.elements] = shifts.flatten().expand(count)[rows]
