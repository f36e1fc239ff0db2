"""Reading the pickled modules that mace-torch saves as ``.model`` files."""

from typing import Any

import torch
from torch import Tensor

from . import e3nn_records as e3nn
from .mace import MACE
from .reading import choose_head, unsupported
from .torch_file import StandIn, children, class_name, named_tensors

_MODEL = "node_embedding radial_embedding pair_repulsion_fn spherical_harmonics atomic_energies_fn "
_MODEL += "interactions products readouts"
_INTERACTION = "linear_up conv_tp conv_tp_weights linear skip_tp reshape"
# Each class that is reproduced, and the submodules that it may have. Those of None are not listed.
_KNOWN: dict[str, str | None] = {
    "MACE": _MODEL,
    "ScaleShiftMACE": f"{_MODEL} scale_shift",
    "LinearNodeEmbeddingBlock": "linear",
    "RadialEmbeddingBlock": "bessel_fn distance_transform cutoff_fn",
    "ZBLBasis": "cutoff",  # which old releases made, and never used
    "RealAgnosticInteractionBlock": _INTERACTION,
    "RealAgnosticResidualInteractionBlock": _INTERACTION,
    "RealAgnosticDensityInteractionBlock": f"{_INTERACTION} density_fn",
    "RealAgnosticDensityResidualInteractionBlock": f"{_INTERACTION} density_fn",
    "EquivariantProductBasisBlock": "symmetric_contractions linear",
    "SymmetricContraction": "contractions",
    "LinearReadoutBlock": "linear",
    "NonLinearReadoutBlock": "linear_1 non_linearity linear_2",
    **dict.fromkeys(["BesselBasis", "GaussianBasis", "PolynomialCutoff"], ""),
    **dict.fromkeys(["AgnesiTransform", "SoftTransform", "SphericalHarmonics"], ""),
    **dict.fromkeys(["AtomicEnergiesBlock", "ScaleShiftBlock", "reshape_irreps"], ""),
    **dict.fromkeys(["Linear", "TensorProduct", "FullyConnectedTensorProduct"], ""),
    **dict.fromkeys(["Contraction", "FullyConnectedNet", "Activation"], None),
}
# The constants that mace-torch has in its code for ZBL.
_ZBL_DECAYS, _COULOMB, _BOHR = (3.2, 0.9423, 0.4028, 0.2016), 14.3996, 0.529


def is_mace(saved: Any) -> bool:
    return isinstance(saved, StandIn) and hasattr(saved, "radial_embedding")


def is_mace_checkpoint(saved: Any) -> bool:
    """Whether it holds only the weights of a MACE, as the ``.pt`` files of a training run do."""
    weights = saved.get("model", saved) if isinstance(saved, dict) else None
    return isinstance(weights, dict) and "radial_embedding.cutoff_fn.r_max" in weights


def read_mace(source: StandIn, head_name: str | None) -> MACE:
    """One head of a pickled model, in float64."""
    _refuse_unknown(source, "the model")
    for name, tensor in named_tensors(source):
        if not tensor.isfinite().all():
            raise ValueError(f"its tensor '{name}' holds NaN or infinity")
    heads = list(getattr(source, "heads", ()))
    head = choose_head(heads, head_name)
    harmonics = source.spherical_harmonics
    if (harmonics.normalize, harmonics.normalization) != (True, "component"):
        raise unsupported("harmonics that are not normalised as components")
    z, order = source.atomic_numbers.sort()
    scale, shift = 1.0, 0.0
    if class_name(source) == "ScaleShiftMACE":
        block = source.scale_shift
        scale, shift = (float(each.reshape(-1)[head]) for each in (block.scale, block.shift))
    blocks = [list(children(each).values()) for each in (source.interactions, source.products)]
    readouts: list[Any] = list(children(source.readouts).values())
    if len(readouts) == 1:
        readouts = [None] * (len(blocks[0]) - 1) + readouts
    layers = list(zip(*blocks, readouts, strict=True))
    model = MACE(
        z.tolist(),
        float(source.r_max),
        e3nn.irreps(harmonics.irreps_out).lmax,
        _basis(source, z),
        [_layer(*each) for each in layers],
        _repulsion(source.pair_repulsion_fn, z) if hasattr(source, "pair_repulsion") else None,
        scale,
    ).double()
    with torch.no_grad():
        energies = torch.atleast_2d(source.atomic_energies_fn.atomic_energies)
        model.reference[z] = energies[head, order].double() + shift
        (embedding,) = e3nn.linear_matrices(source.node_embedding.linear)
        model.embedding.copy_(embedding.values[order])
        for layer, (interaction, product, readout) in zip(model.layers, layers, strict=True):
            _load_interaction(layer, interaction, order)
            _load_product(layer, product, order)
            if readout is not None:
                _load_readout(layer.readout, readout, head)
    if heads:
        model.info["head"] = heads[head]
    return model


def _refuse_unknown(module: StandIn, place: str) -> None:
    name, package = class_name(module), module.origin.partition(".")[0]
    is_list = module.origin == "torch.nn.modules.container.ModuleList"
    if not is_list and (name not in _KNOWN or package not in ("mace", "e3nn")):
        raise unsupported(f"{module.origin} as {place}")
    if not is_list and _KNOWN[name] is None:
        return
    for key, child in children(module).items():
        if not is_list and key not in str(_KNOWN[name]).split():
            raise unsupported(f"'{key}' ({class_name(child)}) in {name}")
        _refuse_unknown(child, f"one of its {place}" if is_list else f"'{key}'")


def _basis(source: StandIn, z: Tensor) -> dict[str, Any]:
    block = source.radial_embedding
    waves, envelope = block.bessel_fn, block.cutoff_fn
    if not getattr(block, "apply_cutoff", True):
        raise unsupported("apply_cutoff=False")
    if float(envelope.r_max) != float(source.r_max):
        raise unsupported("an envelope that does not end at r_max")
    basis: dict[str, Any] = {"power": int(envelope.p)}
    if class_name(waves) == "BesselBasis":
        numbers = {
            "frequencies": waves.bessel_weights.tolist(),
            "prefactor": float(waves.prefactor),
        }
        basis["functions"] = ["bessel", numbers]
    else:
        numbers = {"centers": waves.gaussian_weights.tolist(), "exponent": float(waves.coeff)}
        basis["functions"] = ["gaussian", numbers]
    if (transform := getattr(block, "distance_transform", None)) is None:
        return basis
    if class_name(transform) == "AgnesiTransform":
        basis["transform"] = ["agnesi", {name: float(getattr(transform, name)) for name in "apq"}]
    elif hasattr(transform, "alpha"):
        basis["transform"] = ["soft", {"alpha": float(transform.alpha)}]
    else:
        raise unsupported("the SoftTransform of early releases, which mace-torch dropped")
    return basis | {"radii": transform.covalent_radii[z].tolist()}


def _repulsion(zbl: StandIn, z: Tensor) -> dict[str, Any]:
    return {
        "radii": zbl.covalent_radii[z].tolist(),
        "power": float(zbl.p),
        "coefficients": zbl.c.tolist(),
        "decays": list(_ZBL_DECAYS),
        "length": float(zbl.a_prefactor) * _BOHR,
        "exponent": float(zbl.a_exp),
        "coulomb": _COULOMB,
    }


def _layer(interaction: StandIn, product: StandIn, readout: StandIn | None) -> dict[str, Any]:
    conv, is_residual = interaction.conv_tp, "Residual" in class_name(interaction)
    if is_residual and not product.use_sc:
        raise unsupported("a residual block with use_sc=False")
    types = (
        interaction.linear_up.irreps_in,
        conv.irreps_in1,
        conv.irreps_out,
        interaction.linear.irreps_out,
        product.linear.irreps_out,
    )
    # MACE's edge vectors point the other way, which changes the sign of odd harmonics.
    paths = [[a, n, b, factor * (-1) ** n] for a, n, b, factor in e3nn.channelwise_paths(conv)]
    density = getattr(interaction, "density_fn", None)
    return {
        "fields": [str(e3nn.irreps(each)) for each in types],
        "paths": paths,
        "radial": e3nn.perceptron(interaction.conv_tp_weights)[0],
        "density": None if density is None else e3nn.perceptron(density)[0],
        "neighbors": float(interaction.avg_num_neighbors) if density is None else 1.0,
        "skip": "input" if is_residual else "messages",
        "correlation": int(_contractions(product)[0].correlation),
        "shared_product": bool(getattr(product, "use_agnostic_product", False)),
        "readout": None if readout is None else _readout(readout),
    }


def _readout(readout: StandIn) -> dict[str, Any]:
    if class_name(readout) == "LinearReadoutBlock":
        return {}
    (activation,) = readout.non_linearity.acts.state["_modules"].values()
    hidden = e3nn.irreps(readout.hidden_irreps)
    if len(hidden) != 1 or hidden.dim != hidden.count("0e"):
        raise unsupported(f"a read-out with MLP_irreps={hidden}")
    width = hidden.dim // getattr(readout, "num_heads", 1)
    return {"hidden": width, "gain": e3nn.silu_factor(activation)}


def _contractions(product: StandIn) -> list[StandIn]:
    return list(children(product.symmetric_contractions.contractions).values())


def _load(parameter: Tensor, values: Tensor) -> None:
    if values.shape != parameter.shape:
        raise ValueError(f"it has weights of {list(values.shape)}, not {list(parameter.shape)}")
    parameter.copy_(values)


def _load_interaction(layer: Any, interaction: StandIn, order: Tensor) -> None:
    _load(layer.up.weight, e3nn.flat_weight(e3nn.linear_matrices(interaction.linear_up)))
    _load(layer.down.weight, e3nn.flat_weight(e3nn.linear_matrices(interaction.linear)))
    skip = e3nn.flat_weight(e3nn.element_matrices(interaction.skip_tp), len(order) ** -0.5)
    _load(layer.skip.weight, skip[order])
    networks = [(layer.radial, interaction.conv_tp_weights)]
    if layer.density is not None:
        networks.append((layer.density.network, interaction.density_fn))
    for ours, theirs in networks:
        for parameter, values in zip(ours.weights, e3nn.perceptron(theirs)[1], strict=True):
            _load(parameter, values)


def _load_product(layer: Any, product: StandIn, order: Tensor) -> None:
    rows = order if layer.product.num_species > 1 else slice(None)
    couplings, weights = [], []
    for contraction in _contractions(product):
        falling = [contraction.weights_max, *contraction.weights.state["_parameters"].values()]
        weights.append([weight[rows] for weight in reversed(falling)])
        couplings.append([getattr(contraction, f"U_matrix_{n + 1}") for n in range(len(falling))])
    layer.product.load_couplings(couplings, weights)
    _load(layer.mix.weight, e3nn.flat_weight(e3nn.linear_matrices(product.linear)))


def _load_readout(ours: Any, readout: StandIn, head: int) -> None:
    """Each head has a column of the last matrix, and its own stretch of the hidden units."""

    def part(linear: StandIn, rows: slice, columns: slice) -> Tensor:
        matrices = e3nn.linear_matrices(linear)
        return e3nn.flat_weight([m._replace(values=m.values[rows, columns]) for m in matrices])

    everything, column = slice(None), slice(head, head + 1)
    if ours.hidden is None:
        _load(ours.last.weight, part(readout.linear, everything, column))
        return
    width = ours.hidden.out_fields.dim
    units = slice(head * width, (head + 1) * width)
    _load(ours.hidden.weight, part(readout.linear_1, everything, units))
    _load(ours.last.weight, part(readout.linear_2, units, column))
