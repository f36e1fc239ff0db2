"""Make MACE files with random weights, and store what mace-torch computes with them.

Run it with each release of mace-torch that SHAPES names, and it makes that release's files. With
--published FOLDER it makes models of the published sizes instead, for the benchmarks.
"""

import argparse
import inspect
import io
import json
import os
import zipfile
from importlib.metadata import version
from pathlib import Path

os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # e3nn 0.4.4 unpickles its own constants

import ase.build
import numpy as np
import torch
from e3nn import o3
from mace import data, modules
from mace.tools import AtomicNumberTable, torch_geometric

PLAIN, RESIDUAL = "RealAgnosticInteractionBlock", "RealAgnosticResidualInteractionBlock"
DENSITY = "RealAgnosticDensityInteractionBlock", "RealAgnosticDensityResidualInteractionBlock"
AGNESI = {"distance_transform": "Agnesi", "pair_repulsion": True}
MATERIALS = [*range(1, 84), *range(89, 95)]
ORGANIC = [1, 6, 7, 8, 9, 15, 16, 17, 35, 53]

# The first two are (release, degree of the hidden features). The families are as the training
# scripts in ACEsuit's mace-foundations and mace-off repositories have them.
SHAPES = {
    "mp-0": ("0.3.3", 1, {"blocks": (RESIDUAL, RESIDUAL), "num_bessel": 10}),
    "off23": ("0.3.3", 1, {"r_max": 5.0, "atomic_numbers": ORGANIC, "energies": -1000}),
    "mp-0b": ("0.3.6", 1, AGNESI),
    "mp-0b2-large": ("0.3.10", 2, {"blocks": DENSITY, "r_max": 5.0, **AGNESI}),
    "mpa-0": ("0.3.10", 1, {"blocks": DENSITY, "num_bessel": 10, **AGNESI}),
}
# What no published model has, in small files only.
OPTIONS = {
    "heads": (
        "0.3.17",
        0,
        {
            "blocks": (*DENSITY, PLAIN),
            "heads": ["pbe", "r2scan"],
            "atomic_numbers": [14, 8, 6, 1],
            "distance_transform": "Soft",
            "radial_type": "gaussian",
            "pair_repulsion": True,
            "correlation": [2, 3, 1],
            "dtype": torch.float32,
        },
    ),
    "plain": (
        "0.3.17",
        0,
        {
            "kind": "MACE",
            "hidden_irreps": "4x0e+4x1e",
            "use_so3": True,
            "max_ell": 2,
            "correlation": 2,
            "distance_transform": "Agnesi",
            "use_agnostic_product": True,
            "use_last_readout_only": True,
        },
    ),
}


def structures():
    crystal = ase.build.bulk("SiC", "zincblende", a=4.36).repeat((2, 1, 1))
    slab = ase.build.diamond100("Si", (1, 1, 4), vacuum=6)
    ase.build.add_adsorbate(slab, "O", 1.5)
    squeezed = ase.Atoms("OH", [(0, 0, 0), (0.7, 0, 0)])  # deep inside ZBL's range
    found = [crystal, slab, ase.build.molecule("CH3CH2OH"), squeezed]
    for atoms in found[:3]:
        atoms.rattle(0.08, seed=1)
    one_atom = ase.Atoms("Si", cell=[(2.5, 0, 0), (0.3, 2.7, 0), (0.2, 0.1, 2.6)], pbc=True)
    return [*found, one_atom, ase.Atoms("O")]


def evaluate(model, atoms, head=0):
    table = AtomicNumberTable(model.atomic_numbers.tolist())
    graph = data.AtomicData.from_config(data.config_from_atoms(atoms), table, float(model.r_max))
    batch = next(iter(torch_geometric.dataloader.DataLoader([graph]))).to_dict()
    batch["head"] = torch.tensor([head])
    return model(batch, compute_stress=bool(atoms.pbc.all()))


def build(degree, channels, options):
    blocks = [modules.interaction_classes[n] for n in options.pop("blocks", (PLAIN, RESIDUAL))]
    heads, elements = len(options.get("heads", [0])), options["atomic_numbers"]
    energies = options.pop("energies", -10) * np.random.rand(heads, len(elements))
    hidden = options.pop("hidden_irreps", [(channels, (n, (-1) ** n)) for n in range(degree + 1)])
    defaults = {
        "r_max": 6.0,
        "num_bessel": 8,
        "num_polynomial_cutoff": 5,
        "max_ell": 3,
        "correlation": 3,
        "gate": torch.nn.functional.silu,
        "interaction_cls_first": blocks[0],
        "interaction_cls": blocks[-1],
        "num_interactions": len(blocks),
        "num_elements": len(elements),
        "hidden_irreps": o3.Irreps(hidden),
        "MLP_irreps": o3.Irreps(f"{min(channels, 16)}x0e"),
        "atomic_energies": energies.squeeze(),
        "avg_num_neighbors": np.float64(61.9),
    }
    if "use_reduced_cg" in inspect.signature(modules.MACE.__init__).parameters:
        defaults["use_reduced_cg"] = False
    if options.pop("kind", None) == "MACE":
        return modules.MACE(**defaults | options)
    scale, shift = (0.5 + np.random.rand(heads).squeeze() for _ in range(2))
    return modules.ScaleShiftMACE(scale.tolist(), shift.tolist(), **defaults | options)


def normalize(model, samples):
    """Scale the weights until every layer matters, and energies and forces are of ordinary size."""
    known = set(model.atomic_numbers.tolist())
    samples = [atoms for atoms in samples if known.issuperset(atoms.numbers)]

    def rescale(layer, measured, size):
        seen = []
        hook = measured.register_forward_hook(lambda _, __, out: seen.append(out))
        for atoms in samples:
            evaluate(model, atoms)
        hook.remove()
        values = torch.cat([(out[0] if isinstance(out, tuple) else out).flatten() for out in seen])
        layer.weight.data *= size / values.detach().square().mean().sqrt()

    for block, product in zip(model.interactions, model.products, strict=True):
        rescale(block.conv_tp_weights.layer0, block.conv_tp_weights.layer0, 0.5)
        rescale(block.linear, block, 0.3)
        rescale(product.linear, product.linear, 0.5)
    last = [getattr(each, "linear", None) or each.linear_2 for each in model.readouts]
    weights = [layer.weight.data.clone() for layer in last]

    def sizes(factor):
        for layer, weight in zip(last, weights, strict=True):
            layer.weight.data = factor * weight
        outs = [evaluate(model, atoms) for atoms in samples]
        return [torch.cat([out[key].detach() for out in outs]) for key in ("forces", "node_energy")]

    forces, energies = (a - b for a, b in zip(sizes(1), sizes(0), strict=True))
    sizes(min(0.5 / forces.square().mean().sqrt(), 5 / energies.abs().max()))


def save_compressed(model, path):
    """Most of a small file is the zeros of its U matrices."""
    torch.save(model, buffer := io.BytesIO())
    with (
        zipfile.ZipFile(buffer) as old,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, True, 9) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))


def references(model, head):
    for atoms in structures():
        out = evaluate(model, atoms, head)
        record = {key: atoms.todict()[key].tolist() for key in ("numbers", "positions", "pbc")}
        names = "energy", "forces", *["stress"] * bool(atoms.pbc.all())
        yield record | {"cell": atoms.cell.tolist()} | {name: out[name].tolist() for name in names}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--published", type=Path)
    published = parser.parse_args().published
    for name, (release, degree, options) in (SHAPES if published else SHAPES | OPTIONS).items():
        if release != version("mace-torch"):
            continue
        torch.manual_seed(0)
        np.random.seed(0)
        options = {"atomic_numbers": MATERIALS} | options
        torch.set_default_dtype(options.pop("dtype", torch.float64))
        if not published:
            elements = options["atomic_numbers"] if name == "heads" else [1, 6, 8, 14]
            # Smaller degrees keep the tests' kernels few.
            options = (
                {"max_ell": 2, "correlation": 3 - degree // 2}
                | options
                | {"atomic_numbers": elements, "radial_MLP": [8]}
            )
        model = build(degree, 128 if published else 4, options)
        diamond = ase.build.bulk("C")  # so dense that random polynomials would explode on it
        normalize(model, structures()[:3] + [diamond] * bool(published))
        if published:
            torch.save(model, published / f"mace-{name}.model")
            continue
        path = Path(__file__).with_name(f"{name}.model")
        save_compressed(model, path)
        torch.set_default_dtype(torch.float64)
        heads = enumerate(options.get("heads", [""]))
        found = {head: list(references(model.double(), n)) for n, head in heads}
        path.with_suffix(".json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
