"""``pyg-gauge evaluate``. Heavy imports wait until the arguments are known to be good."""

import argparse
import csv
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

from .._extras import require
from .._files import atomic_path
from .arguments import (
    DATES,
    LABELS,
    add_model_options,
    count,
    given,
    loading,
    refuse_for_other_models,
)

_TABLES, _PICTURES = (".json", ".csv"), (".png", ".pdf", ".svg")


def add_options(evaluate: argparse.ArgumentParser) -> None:
    add_model_options(evaluate)
    option = evaluate.add_argument
    several: Any = {"action": "extend", "nargs": "+", "default": [], "metavar": "KEY"}
    option("inputs", nargs="+", metavar="FILE", help="structures, a folder of meshes, or NetCDF")
    option("--output", type=Path, metavar="FILE", help="save the figures as .json or .csv")
    option("--plot", type=Path, metavar="FILE", help="save plots as .png, .pdf or .svg")
    option("--worst", type=_whole, default=5, metavar="N", help="records to name (default: 5)")
    option("--group-by", default="config_type", metavar="KEY", help="default: config_type")
    option = evaluate.add_argument_group("labels, by default as in training").add_argument
    option("--energy-key", metavar="KEY")
    option("--forces-key", metavar="KEY", help="'' ignores them")
    option("--stress-key", metavar="KEY", help="'' ignores it")
    option("--energy-unit", metavar="UNIT", help="eV, meV, kcal/mol, kJ/mol, hartree or Ry")
    option("--target", help="some of the model's other numbers, or a key for each", **several)
    option("--classify", help="the same for its categories", **several)
    option = evaluate.add_argument_group("NetCDF files").add_argument
    option("--steps", type=count, metavar="N", help="of each forecast (default: five days)")
    option("--starts", type=count, metavar="N", help="the most times to start from (default: 64)")
    option("--dates", help="the part to use: one date, such as 2017, or two", **DATES)
    option("--labels", **LABELS)
    evaluate.set_defaults(command=_run)


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be 0 or a positive whole number, got {text}")
    return int(text)


class _Outcome(NamedTuple):
    """A report of either kind, as the command needs it."""

    report: Any
    is_empty: bool
    plotter: str
    detail: tuple[int, ...] = ()  # the arguments of its as_text and as_dict


def _run(options: argparse.Namespace) -> int:
    from .output import check_output

    inputs = [*options.inputs, *options.model]
    if options.output:
        check_output(options.output, _TABLES, inputs)
    if options.plot:
        check_output(options.plot, _PICTURES, inputs)
        require("matplotlib")
    report, is_empty, plotter, detail = _evaluate(options)
    for failure in report.failures:
        print(failure, file=sys.stderr)
    if is_empty:
        raise ValueError("Nothing could be evaluated")
    # The files come first, since a reader of the table, such as head, may end the command.
    if options.output:
        _save_figures(report, options.output, detail)
    if options.plot:
        from .. import plot

        with atomic_path(options.plot.resolve()) as path:
            getattr(plot, plotter)(report).savefig(path)
    print(report.as_text(*detail))
    return int(bool(report.failures))


def _evaluate(options: argparse.Namespace) -> _Outcome:
    from ..models import evaluate, evaluate_grid
    from ..models.evaluator import open_model
    from ..models.saved import is_gridded

    keys = options.energy_key, options.forces_key, options.stress_key
    labels = *keys, options.target, options.classify, options.energy_unit
    for_grids = given(options, "steps", "starts", "dates", "labels")
    if is_gridded(options.model[0]):
        if any(labels):
            raise ValueError("A model from 'train sphere' is scored on all of its own variables")
        model = open_model(options.model, **loading(options))
        scores = evaluate_grid(model, options.inputs, **for_grids)
        return _Outcome(scores, not scores.rows, "plot_grid_report")
    refuse_for_other_models(for_grids)
    report = evaluate(options.model, options.inputs, *labels, options.group_by, **loading(options))
    is_empty = not any(sample.comparisons for sample in report.samples)
    return _Outcome(report, is_empty, "plot_parity", (options.worst,))


def _save_figures(report: Any, path: Path, detail: tuple[int, ...]) -> None:
    from .output import as_text, open_output

    with open_output(path, _TABLES, ()) as stream:
        if path.suffix.lower() == ".json":
            print(json.dumps(report.as_dict(*detail), indent=2, ensure_ascii=False), file=stream)
        else:
            scores = list(report.scores())
            rows = (map(as_text, score) for score in scores)
            csv.writer(stream, lineterminator="\n").writerows([scores[0]._fields, *rows])
