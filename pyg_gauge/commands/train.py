"""``pyg-gauge train``. Heavy imports wait until the arguments are known to be good."""

import argparse
import json
from collections import ChainMap
from pathlib import Path
from typing import Any

from .arguments import DATES, HEAD, LABELS, MODEL, count, given, positive

_WEIGHTED = "energy", "forces", "stress"


def add_options(train: argparse.ArgumentParser) -> None:
    shared = argparse.ArgumentParser(add_help=False)
    option = shared.add_argument
    option("--minutes", type=positive, metavar="M", help="time budget (default: 10)")
    option("--steps", type=count, metavar="S", help="a budget of steps, in place of the time")
    option("--root", type=Path, default="datasets", metavar="DATA", help="default: datasets")
    option("--out", type=Path, metavar="RUN", help="run folder (default: a new one under runs)")
    option("--seed", type=int, default=0)
    option("--batch-size", type=count, metavar="B", help="over all devices together")
    option("--learning-rate", type=positive, metavar="LR", help="the peak of the schedule")
    option("--devices", type=count, default=1, metavar="D", help="GPUs or processes on a machine")
    option("--nodes", type=count, default=1, metavar="N", help="machines (default: 1)")
    tasks = train.add_subparsers(required=True, metavar="TASK")
    network = argparse.ArgumentParser(add_help=False)
    option = network.add_argument
    option("--irreps", help="the hidden type, such as 64x0e+32x1o+32x2e")
    option("--layers", type=count, metavar="L")
    option("--cutoff", type=positive, metavar="R", help="in Å (default: 5)")
    qm9 = tasks.add_parser("qm9", parents=[shared, network], help="a property of small molecules")
    targets = "mu, alpha, homo, lumo, gap, r2, zpve, U0, U, H, G, Cv or polarizability (the tensor)"
    qm9.add_argument("--target", default="U0", help=targets)
    qm9.add_argument(
        "--geometry", choices=["dft", "rdkit"], default="dft", help="rdkit: as built from SMILES"
    )
    qm9.add_argument("--fine-tune", metavar="RUN", help="start from a model of the same target")
    qm9.set_defaults(command=_train_qm9)
    atoms = tasks.add_parser("atoms", parents=[shared, network], help="your own molecules")
    _add_atoms_options(atoms)
    _add_sphere_options(tasks.add_parser("sphere", parents=[shared], help="your own NetCDF files"))
    digits = tasks.add_parser("ico-mnist", parents=[shared], help="digits on the icosphere")
    digits.add_argument("--rotation", choices=["none", "icosahedral", "random"], default="none")
    digits.add_argument(
        "--network",
        choices=["icosahedral", "sphere"],
        default="icosahedral",
        help="exact for 60 rotations (the default), or nearly so for all",
    )
    digits.set_defaults(command=_train_ico_mnist)
    shapes = tasks.add_parser("shrec11", parents=[shared], help="30 classes of deformed shapes")
    shapes.set_defaults(command=_train_shrec11)
    meshes = tasks.add_parser("meshes", parents=[shared], help="your own labelled meshes")
    meshes.add_argument("folder", type=Path, metavar="DIR", help="OBJ, OFF, PLY or STL files")
    meshes.set_defaults(command=_train_meshes)


def _add_atoms_options(atoms: argparse.ArgumentParser) -> None:
    option = atoms.add_argument
    several: Any = {"action": "extend", "nargs": "+", "default": []}
    option("train", type=Path, metavar="TRAIN", help="a file for ASE or RDKit, or a CSV of SMILES")
    option("--valid", type=Path, metavar="VALID", help="default: a share of TRAIN is held out")
    option("--test", type=Path, metavar="TEST", help="measured once, at the end")
    option("--energy-key", metavar="KEY", help="default: energy, unless other labels are named")
    option("--forces-key", metavar="KEY", help="default: forces, if present; '' ignores them")
    option("--stress-key", metavar="KEY", help="default: stress, if present; '' ignores it")
    option(
        "--energy-unit",
        metavar="UNIT",
        help="eV, meV, kcal/mol, kJ/mol, hartree or Ry (default: the file's, or eV)",
    )
    option("--target", metavar="KEY", help="other numbers to learn", **several)
    option("--classify", metavar="KEY", help="categories to learn", **several)
    option("--readout", help="sum (extensive), mean (intensive), attention, ...", **several)
    option("--chiral", action="store_true", help="SE(3): let mirror images differ")
    option("--valid-share", type=positive, default=0.05, metavar="SHARE", help="default: 0.05")
    option("--e0s", metavar="E0S", help="lone atoms' energies: a file, or as H=-13.6,C=-1029.9")
    option(
        "--conditions",
        nargs="+",
        choices=["charge", "spin", "none"],
        help="what the model is told of each structure (default: those that vary)",
    )
    for label in _WEIGHTED:
        option(f"--{label}-weight", type=float, metavar="W", help="in the loss (default: 1)")
    option("--target-weights", type=_weights, metavar="KEY=W", help="of other labels", **several)
    option("--config-type-weights", type=_weights, metavar="TYPE=W", help="default: 1", **several)
    option("--fine-tune", metavar="MODEL", help=f"start from {MODEL}, or a shipped model")
    option("--head", **HEAD)
    option("--keep-outliers", action="store_true", help="learn even from labels that look absurd")
    option("--on-disk", action="store_true", help="keep the data under --root, not in memory")
    atoms.set_defaults(command=_train_atoms)


def _add_sphere_options(sphere: argparse.ArgumentParser) -> None:
    option = sphere.add_argument
    several: Any = {"action": "extend", "nargs": "+"}
    option("files", nargs="+", metavar="FILE", help="NetCDF files, patterns or folders")
    option("--scalars", metavar="NAME", help="such as z t sp", **several)
    option("--vectors", metavar="U,V", help="eastward and northward, such as u,v", **several)
    option("--static", metavar="FILE", help="with maps that have no time", **several)
    option("--levels", type=float, metavar="L", help="in hPa (default: all)", **several)
    option = sphere.add_argument_group(
        "times: a date, such as 2017 or 2017-03, or two"
    ).add_argument
    option("--valid", metavar="FILE", help="default: the last tenth of the times", **several)
    option("--test", metavar="FILE", help="measured once, at the end", **several)
    for part in ("train", "valid", "test"):
        option(f"--{part}-dates", **DATES)
    option = sphere.add_argument_group("forecasts").add_argument
    option("--history", type=count, metavar="H", help="states that a step reads (default: 3)")
    option("--rollout", type=count, metavar="R", help="steps that training looks ahead")
    option("--every", type=count, metavar="N", help="a step spans N of the files' (default: 1)")
    option = sphere.add_argument_group("fields of the same time, instead").add_argument
    option("--target", dest="targets", metavar="NAME", help="a scalar, or U,V", **several)
    option("--classify", dest="classes", metavar="NAME", help="whole-number labels", **several)
    option("--labels", **LABELS)
    option = sphere.add_argument_group("the network").add_argument
    option("--sphere-level", dest="level", type=count, metavar="L", help="default: as the grid")
    option("--widths", type=count, metavar="W", help="of each resolution, finest first", **several)
    option("--blocks", type=count, metavar="B", help="at each resolution, each way (default: 1)")
    sphere.set_defaults(command=_train_sphere)


def _weights(text: str) -> dict[str, float]:
    """One ``name=weight``, or JSON as MACE takes it."""
    try:
        pairs = json.loads(text).items() if text.startswith("{") else [text.rsplit("=", 1)]
        return {name: float(weight) for name, weight in pairs}
    except (TypeError, ValueError):
        raise argparse.ArgumentTypeError(f"expected a name=weight, got {text!r}") from None


def _network_options(options: argparse.Namespace) -> dict[str, Any]:
    return given(options, "irreps", "layers", "cutoff", "chiral")


def _fit(task: Any, options: argparse.Namespace, *remarks: str) -> int:
    import torch.distributed as dist

    from ..train import fit

    if options.batch_size is not None:
        task.batch_size = options.batch_size
    if options.learning_rate is not None:
        task.learning_rate = options.learning_rate
    team = options.devices, options.nodes
    results = fit(task, options.minutes, options.out, options.seed, *team, options.steps)
    speed = (
        f"{task.name}: {results['samples_per_second']:,.0f} samples/s, saved in {results['folder']}"
    )
    kind = "test" if results["test"] else "validation"
    tests = [
        f"{kind.capitalize()} {name}: {value:.4g} {task.units[name]}".rstrip()
        for name, value in results[kind].items()
    ]
    if not dist.is_initialized() or dist.get_rank() == 0:
        print(speed, *tests, *remarks, sep="\n")
    return 0


def _train_qm9(options: argparse.Namespace) -> int:
    from ..datasets import QM9
    from ..train.qm9 import PUBLISHED, TENSOR, qm9_task

    choices = options.target, options.seed, options.geometry, options.fine_tune
    task = qm9_task(options.root / "qm9", *choices, **_network_options(options))
    if task.info["target"] == TENSOR.name or options.geometry != "dft":
        return _fit(task, options)
    column = QM9.target_index(options.target)
    figures = ", ".join(f"{model} {errors[column]}" for model, errors in PUBLISHED.items())
    return _fit(task, options, f"Published after full GPU training: {figures} {task.units['mae']}")


def _train_atoms(options: argparse.Namespace) -> int:
    from ..datasets import AtomsDataset
    from ..models import load_model
    from ..train import atoms_task

    if options.head is not None and options.fine_tune is None:
        raise ValueError("--head chooses within the file that --fine-tune names")
    source = options.fine_tune and load_model(options.fine_tune, options.head)
    keys = options.energy_key, options.forces_key, options.stress_key
    labels = *keys, options.target, options.classify, options.energy_unit
    train = AtomsDataset(options.train, *labels, options.root if options.on_disk else None)
    choices = options.seed, options.valid_share, options.readout, source
    weights = {label: getattr(options, f"{label}_weight") for label in _WEIGHTED}
    weights = {label: weight for label, weight in weights.items() if weight is not None}
    told = options.conditions
    task = atoms_task(
        train,
        options.test,
        *choices,
        options.keep_outliers,
        valid=options.valid,
        e0s=options.e0s,
        conditions=told and [name for name in told if name != "none"],
        loss_weights=ChainMap(weights, *options.target_weights),
        config_type_weights=ChainMap(*options.config_type_weights),
        **_network_options(options),
    )
    return _fit(task, options)


def _train_ico_mnist(options: argparse.Namespace) -> int:
    from ..train import ico_mnist_task

    task = ico_mnist_task(options.root, options.rotation, options.seed, options.network)
    return _fit(task, options)


def _train_sphere(options: argparse.Namespace) -> int:
    from ..train import sphere_task

    names = (
        *("scalars", "vectors", "static", "levels", "targets", "classes", "labels"),
        *("valid", "test", "train_dates", "valid_dates", "test_dates"),
        *("history", "rollout", "every", "seed", "level", "widths", "blocks"),
    )
    # The system's temporary folder may be in memory.
    cache = next(each for each in (options.root, *options.root.absolute().parents) if each.is_dir())
    return _fit(sphere_task(options.files, cache=cache, **given(options, *names)), options)


def _train_shrec11(options: argparse.Namespace) -> int:
    from ..train import shrec11_task

    return _fit(shrec11_task(options.root, options.seed), options)


def _train_meshes(options: argparse.Namespace) -> int:
    from ..train import meshes_task

    return _fit(meshes_task(options.folder, options.seed), options)
