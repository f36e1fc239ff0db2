"""``pyg-gauge evaluate``. Heavy imports wait until the arguments are known to be good."""

import argparse
import csv
import json
import sys
from pathlib import Path
from typing import Any

from .._extras import require
from .._files import atomic_path
from .arguments import add_model_options, loading

_TABLES, _PICTURES = (".json", ".csv"), (".png", ".pdf", ".svg")


def add_options(evaluate: argparse.ArgumentParser) -> None:
    add_model_options(evaluate)
    option = evaluate.add_argument
    several: Any = {"action": "extend", "nargs": "+", "default": [], "metavar": "KEY"}
    option("inputs", nargs="+", metavar="FILE", help="labelled structures, or a folder of meshes")
    option("--output", type=Path, metavar="FILE", help="save the figures as .json or .csv")
    option("--plot", type=Path, metavar="FILE", help="save parity plots as .png, .pdf or .svg")
    option("--worst", type=_whole, default=5, metavar="N", help="records to name (default: 5)")
    option("--group-by", default="config_type", metavar="KEY", help="default: config_type")
    option = evaluate.add_argument_group("labels, by default as in training").add_argument
    option("--energy-key", metavar="KEY")
    option("--forces-key", metavar="KEY", help="'' ignores them")
    option("--stress-key", metavar="KEY", help="'' ignores it")
    option("--energy-unit", metavar="UNIT", help="eV, meV, kcal/mol, kJ/mol, hartree or Ry")
    option("--target", help="some of the model's other numbers, or a key for each", **several)
    option("--classify", help="the same for its categories", **several)
    evaluate.set_defaults(command=_run)


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be 0 or a positive whole number, got {text}")
    return int(text)


def _run(options: argparse.Namespace) -> int:
    from ..models import evaluate
    from .output import check_output

    inputs = [*options.inputs, *options.model]
    if options.output:
        check_output(options.output, _TABLES, inputs)
    if options.plot:
        check_output(options.plot, _PICTURES, inputs)
        require("matplotlib")
    keys = options.energy_key, options.forces_key, options.stress_key
    labels = *keys, options.target, options.classify, options.energy_unit
    report = evaluate(options.model, options.inputs, *labels, options.group_by, **loading(options))
    for failure in report.failures:
        print(failure, file=sys.stderr)
    if not any(sample.comparisons for sample in report.samples):
        raise ValueError("Nothing could be evaluated")
    # The files come first, since a reader of the table, such as head, may end the command.
    if options.output:
        _save_figures(report, options.output, options.worst)
    if options.plot:
        from ..plot import plot_parity

        with atomic_path(options.plot.resolve()) as path:
            plot_parity(report).savefig(path)
    print(report.as_text(options.worst))
    return int(bool(report.failures))


def _save_figures(report: Any, path: Path, worst: int) -> None:
    from ..models.scoring.report import Score
    from .output import as_text, open_output

    with open_output(path, _TABLES, ()) as stream:
        if path.suffix.lower() == ".json":
            print(json.dumps(report.as_dict(worst), indent=2, ensure_ascii=False), file=stream)
        else:
            rows = (map(as_text, score) for score in report.scores())
            csv.writer(stream, lineterminator="\n").writerows([Score._fields, *rows])
