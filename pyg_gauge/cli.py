"""The ``pyg-gauge`` command. Heavy imports wait until the arguments are known to be good."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from . import __version__
from ._signals import Stopped, stop_on_signals
from .commands import evaluate, train
from .commands.arguments import (
    DATES,
    DEVICE,
    HEAD,
    MODEL,
    MODELS,
    add_model_options,
    count,
    loading,
    positive,
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pyg-gauge", description="Learning with symmetry in PyG.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    train.add_options(
        commands.add_parser("train", help="train a model; repeat the command to resume it")
    )

    predict = commands.add_parser("predict", help="write predictions as CSV, XYZ or NetCDF")
    option = predict.add_argument
    option("--model", **MODELS | {"help": f"{MODELS['help']} (default: qm9-U0)"})
    option("inputs", nargs="+", metavar="INPUT", help="SMILES, or a molecule, mesh or NetCDF file")
    option("--output", type=Path, metavar="FILE", help=".csv, .xyz or .nc (default: print CSV)")
    option("--steps", type=count, metavar="N", help="of a forecast (default: 1)")
    option("--dates", help="of NetCDF files: one or two; a forecast starts at their end", **DATES)
    option("--head", **HEAD)
    option("--device", **DEVICE)
    predict.set_defaults(command=_predict)

    evaluate.add_options(commands.add_parser("evaluate", help="measure errors on labelled data"))

    relax = commands.add_parser("relax", help="optimise positions and cells")
    add_model_options(relax)
    option = relax.add_argument
    option("inputs", nargs="+", metavar="INPUT", help="a file of structures, or a SMILES string")
    option("--output", type=Path, required=True, metavar="FILE", help="extended XYZ")
    option("--fmax", type=positive, default=0.01, metavar="F", help="in eV/Å (default: 0.01)")
    option("--steps", type=count, default=500, metavar="S", help="for each (default: 500)")
    option("--fixed-cell", action="store_true", help="move only the atoms")
    relax.set_defaults(command=_relax)
    lammps = commands.add_parser("lammps", help="run a LAMMPS script")
    add_model_options(lammps, help=MODEL)
    lammps.add_argument(
        "--relative-energies", action="store_true", help="accept an energy with an arbitrary zero"
    )
    lammps.add_argument("script", type=Path, help="with 'pair_style mliap unified EXISTS 0'")
    lammps.add_argument(
        "switches", nargs=argparse.REMAINDER, help="for LAMMPS, such as -var T 300 -log none"
    )
    lammps.set_defaults(command=_lammps)
    return parser


def _predict(options: argparse.Namespace) -> int:
    from .commands import predict

    model = options.model or [], options.head, options.device
    return int(
        predict.run(*model, options.inputs, options.output, options.steps, options.dates) > 0
    )


def _relax(options: argparse.Namespace) -> int:
    from .commands import relax

    settings = {name: getattr(options, name) for name in ("fmax", "steps", "fixed_cell")}
    files = options.model, options.inputs, options.output
    return int(relax.run(*files, loading(options), **settings) > 0)


def _lammps(options: argparse.Namespace) -> int:
    from .simulation.lammps import run_script

    opening = loading(options) | {"relative_energies": options.relative_energies}
    run_script(options.script, options.switches, options.model, **opening)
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
    # PyG and e3nn cause this as they load, and the user can do nothing about it.
    warnings.filterwarnings("ignore", "`torch.jit.script", FutureWarning)
    try:
        with stop_on_signals():
            return _run(options)
    except Stopped as stop:
        stop.report()
        return stop.status


if __name__ == "__main__":
    sys.exit(main())
