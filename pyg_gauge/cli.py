"""The ``pyg-gauge`` command. Heavy imports wait until the arguments are known to be good."""

import argparse
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import __version__
from ._signals import Stopped, stop_on_signals

_MODEL = "a run folder or a pretrained potential's file"
_HEAD: Any = {"metavar": "NAME", "help": "the head or fidelity, if the model's file has several"}
_DEVICE: Any = {"default": "cpu", "help": "such as cuda or cuda:1 (default: cpu)"}


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a positive number, got {text}")
    return float(text)


def _count(text: str) -> int:
    return int(_positive(str(int(text))))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pyg-gauge", description="Learning with symmetry in PyG.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    shared = argparse.ArgumentParser(add_help=False)
    option = shared.add_argument
    option("--minutes", type=_positive, metavar="M", help="time budget (default: 10)")
    option("--steps", type=_count, metavar="S", help="a budget of steps, in place of the time")
    option("--root", type=Path, default="datasets", metavar="DATA", help="default: datasets")
    option("--out", type=Path, metavar="RUN", help="run folder (default: a new one under runs)")
    option("--seed", type=int, default=0)
    option("--batch-size", type=_count, metavar="B", help="over all devices together")
    option("--devices", type=_count, default=1, metavar="D", help="GPUs or processes on a machine")
    option("--nodes", type=_count, default=1, metavar="N", help="machines (default: 1)")
    train = commands.add_parser("train", help="train a model; repeat the command to resume it")
    tasks = train.add_subparsers(required=True, metavar="TASK")
    network = argparse.ArgumentParser(add_help=False)
    option = network.add_argument
    option("--irreps", help="the hidden type, such as 64x0e+32x1o+32x2e")
    option("--layers", type=_count, metavar="L")
    option("--cutoff", type=_positive, metavar="R", help="in Å (default: 5)")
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
    digits = tasks.add_parser("ico-mnist", parents=[shared], help="digits on the icosphere")
    digits.add_argument("--rotation", choices=["none", "icosahedral", "random"], default="none")
    digits.set_defaults(command=_train_ico_mnist)
    shapes = tasks.add_parser("shrec11", parents=[shared], help="30 classes of deformed shapes")
    shapes.set_defaults(command=_train_shrec11)
    meshes = tasks.add_parser("meshes", parents=[shared], help="your own labelled meshes")
    meshes.add_argument("folder", type=Path, metavar="DIR", help="OBJ, OFF, PLY or STL files")
    meshes.set_defaults(command=_train_meshes)

    predict = commands.add_parser("predict", help="write predictions as CSV or extended XYZ")
    option = predict.add_argument
    option("--model", metavar="MODEL", help=f"{_MODEL}; or qm9-U0 (default) or qm9-mu")
    option("inputs", nargs="+", metavar="INPUT", help="a SMILES string, or a molecule or mesh file")
    option("--output", type=Path, metavar="FILE", help=".csv or .xyz (default: print CSV)")
    option("--head", **_HEAD)
    option("--device", **_DEVICE)
    predict.set_defaults(command=_predict)

    potential = argparse.ArgumentParser(add_help=False)
    option = potential.add_argument
    option("--model", required=True, metavar="MODEL", help=_MODEL)
    option("--head", **_HEAD)
    option("--device", **_DEVICE)
    option("--dtype", choices=["float32", "float64"], help="default: the model's own")
    relax = commands.add_parser("relax", parents=[potential], help="optimise positions and cells")
    option = relax.add_argument
    option("inputs", nargs="+", metavar="INPUT", help="a file of structures, or a SMILES string")
    option("--output", type=Path, required=True, metavar="FILE", help="extended XYZ")
    option("--fmax", type=_positive, default=0.01, metavar="F", help="in eV/Å (default: 0.01)")
    option("--steps", type=_count, default=500, metavar="S", help="for each (default: 500)")
    option("--fixed-cell", action="store_true", help="move only the atoms")
    relax.set_defaults(command=_relax)
    lammps = commands.add_parser("lammps", parents=[potential], help="run a LAMMPS script")
    lammps.add_argument("script", type=Path, help="with 'pair_style mliap unified EXISTS 0'")
    lammps.add_argument(
        "switches", nargs=argparse.REMAINDER, help="for LAMMPS, such as -var T 300 -log none"
    )
    lammps.set_defaults(command=_lammps)
    return parser


def _add_atoms_options(atoms: argparse.ArgumentParser) -> None:
    option = atoms.add_argument
    several: Any = {"action": "extend", "nargs": "+", "default": []}
    option("train", type=Path, metavar="TRAIN", help="a file for ASE or RDKit, or a CSV of SMILES")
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
    option("--valid-share", type=_positive, default=0.05, metavar="SHARE", help="default: 0.05")
    option("--fine-tune", metavar="MODEL", help=f"start from {_MODEL}, or a shipped model")
    option("--head", **_HEAD)
    option("--keep-outliers", action="store_true", help="learn even from labels that look absurd")
    option("--on-disk", action="store_true", help="keep the data under --root, not in memory")
    atoms.set_defaults(command=_train_atoms)


def _network_options(options: argparse.Namespace) -> dict[str, Any]:
    names = "irreps", "layers", "cutoff", "chiral"
    return {name: value for name in names if (value := getattr(options, name, None))}


def _fit(task: Any, options: argparse.Namespace, *remarks: str) -> int:
    import torch.distributed as dist

    from .train import fit

    if options.batch_size is not None:
        task.batch_size = options.batch_size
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
    from .datasets import QM9
    from .train.qm9 import PUBLISHED, TENSOR, qm9_task

    choices = options.target, options.seed, options.geometry, options.fine_tune
    task = qm9_task(options.root / "qm9", *choices, **_network_options(options))
    if task.info["target"] == TENSOR.name or options.geometry != "dft":
        return _fit(task, options)
    column = QM9.target_index(options.target)
    figures = ", ".join(f"{model} {errors[column]}" for model, errors in PUBLISHED.items())
    return _fit(task, options, f"Published after full GPU training: {figures} {task.units['mae']}")


def _train_atoms(options: argparse.Namespace) -> int:
    from .datasets import AtomsDataset
    from .models import load_model
    from .train import atoms_task

    if options.head is not None and options.fine_tune is None:
        raise ValueError("--head chooses within the file that --fine-tune names")
    source = options.fine_tune and load_model(options.fine_tune, options.head)
    keys = options.energy_key, options.forces_key, options.stress_key
    labels = *keys, options.target, options.classify, options.energy_unit
    train = AtomsDataset(options.train, *labels, options.root if options.on_disk else None)
    choices = options.seed, options.valid_share, options.readout, source
    task = atoms_task(
        train, options.test, *choices, options.keep_outliers, **_network_options(options)
    )
    return _fit(task, options)


def _train_ico_mnist(options: argparse.Namespace) -> int:
    from .train import ico_mnist_task

    return _fit(ico_mnist_task(options.root, options.rotation, options.seed), options)


def _train_shrec11(options: argparse.Namespace) -> int:
    from .train import shrec11_task

    return _fit(shrec11_task(options.root, options.seed), options)


def _train_meshes(options: argparse.Namespace) -> int:
    from .train import meshes_task

    return _fit(meshes_task(options.folder, options.seed), options)


def _predict(options: argparse.Namespace) -> int:
    from .commands import predict

    model = options.model, options.head, options.device
    return int(predict.run(*model, options.inputs, options.output) > 0)


def _loading(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("head", "device", "dtype")}


def _relax(options: argparse.Namespace) -> int:
    from .commands import relax

    settings = {name: getattr(options, name) for name in ("fmax", "steps", "fixed_cell")}
    files = options.model, options.inputs, options.output
    return int(relax.run(*files, _loading(options), **settings) > 0)


def _lammps(options: argparse.Namespace) -> int:
    from .simulation.lammps import run_script

    run_script(options.script, options.switches, options.model, **_loading(options))
    return 0


def _run(options: argparse.Namespace) -> int:
    try:
        return options.command(options)
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (
        ValueError,
        OSError,
        ModuleNotFoundError,
        NotImplementedError,
        ArithmeticError,
    ) as error:
        print(f"pyg-gauge: error: {error}", file=sys.stderr)
        return 1


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with stop_on_signals():
            return _run(options)
    except Stopped as stop:
        stop.report()
        return stop.status


if __name__ == "__main__":
    sys.exit(main())
