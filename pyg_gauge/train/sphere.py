"""Learning from gridded files: forecasts, and other fields of the same time."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ..geometry.earth_grid import EarthGrid
from ..models import Diagnoser, Forecaster
from ..models.gridded.climate import grid_config
from ..models.gridded.files import shared_times, windows
from ..readers.archive import Archive, Files, find_files
from ..readers.dates import Period, duration
from ..readers.series import Series
from ..readers.times import spread_out, usual_step
from ..readers.variables import Layout
from ._climatology import Means, covered_cycles, find_classes, read_static, usual_change
from ._disk_cache import DiskCache
from ._gridded_steps import DiagnosisSteps, ForecastSteps, GriddedSteps, Windows
from ._periods import Choice, Part, choose_parts, hold_out_the_end
from .task import Recipe, Split, Task, fingerprint

Names = Sequence[str | Sequence[str]]

_NETWORK = "level", "widths", "blocks"
_FINEST_DEFAULT_LEVEL = 6
_MOST_SAMPLES = {"train": math.inf, "valid": 16, "test": 64}
_PAIRS_FOR_STATISTICS = 32


class _Job(NamedTuple):
    """What both kinds of model are made from."""

    main: Series
    choices: dict[str, Choice]
    static: Files | None
    config: dict[str, Any]
    cache: Path | None


class _Samples(NamedTuple):
    """One part's times ``[samples, k]``, and where each column's states come from."""

    part: Part
    times: np.ndarray
    columns: list[DiskCache]


def sphere_task(
    files: Files,
    scalars: Names = (),
    vectors: Names = (),
    *,
    static: Files | None = None,
    levels: Sequence[float] = (),
    targets: Names = (),
    classes: Names = (),
    labels: Files | None = None,
    valid: Files | None = None,
    test: Files | None = None,
    train_dates: Period | None = None,
    valid_dates: Period | None = None,
    test_dates: Period | None = None,
    history: int | None = None,
    rollout: int | None = None,
    every: int | None = None,
    seed: int = 0,
    cache: str | Path | None = None,
    **config: Any,
) -> Task:
    """A :class:`~pyg_gauge.models.Forecaster` for NetCDF files, as ``train sphere`` makes it.

    With ``targets`` or ``classes``, it is a :class:`~pyg_gauge.models.Diagnoser` instead.

    Args:
        files: Names, patterns or folders, divided by time, variable or level in any way.
        scalars: The names of the scalar inputs.
        vectors: Those of the others, each as ``("u", "v")`` or ``"u,v"``, eastward first.
        static: Files whose maps without time are further inputs.
        levels: Those to use of variables that have several; pressure levels are in hPa.
        targets: Variables to give for the inputs' own times. A pair of names is a vector.
        classes: The same, for variables that hold class labels.
        labels: The files of those two for all parts, if they are apart, as on a finer grid.
        valid: Files that choose the weights. By default the last tenth of the training times do.
        test: Files that are measured once, at the end.
        train_dates: A date such as ``"2017"`` or ``"2017-03"``, or a first and a last.
        valid_dates: The same, within ``valid`` or else within ``files``.
        test_dates: The same, within ``test`` or else within ``files``.
        history: The number of consecutive states that a forecast reads; 3 by default.
        rollout: The most steps that training looks ahead; 6 by default, or 2 on large grids.
        every: A forecast's step, in the files' own steps; 1 by default.
        seed: Chooses the first weights.
        cache: A folder for prepared states, by default the system's temporary one.
        config: The model's ``level``, ``widths`` and ``blocks``.
    """
    arguments = {name: value for name, value in locals().items() if name != "config"}
    if unknown := config.keys() - set(_NETWORK):
        raise TypeError(f"sphere_task got an unexpected argument {min(unknown)!r}")
    archive = Archive(find_files(files))
    if not scalars and not vectors:
        known = ", ".join(archive.gridded_names()) or "none on a grid"
        raise ValueError(f"Name the scalars or vectors to learn from. {archive} has: {known}.")
    series = Series(archive, archive.layout(_listed(scalars), _split(vectors), levels))
    choices = {
        "train": Choice(None, train_dates),
        "valid": Choice(valid, valid_dates),
        "test": Choice(test, test_dates),
    }
    folder = None if cache is None else Path(cache)
    job = _Job(series, choices, static, config, folder)
    stepping = {"history": history, "rollout": rollout, "every": every}
    torch.manual_seed(seed)
    if targets or classes:
        if given := [name for name, value in stepping.items() if value is not None]:
            raise ValueError(f"'{given[0]}' is for forecasts, which take no targets or classes")
        steps, parts = _diagnosis(job, _split(targets), _listed(classes), labels, levels)
    elif labels:
        raise ValueError("Name the targets or classes that the files of labels hold")
    elif any(value is not None and value < 1 for value in stepping.values()):
        raise ValueError(f"These must be 1 or more: {stepping}")
    else:
        ahead = rollout or (6 if series.grid.size < 100_000 else 2)
        steps, parts = _forecast(job, history or 3, ahead, every or 1)

    def rebuild(stored: dict[str, Any]) -> Task:
        kept = {key: stored[key] for key in (*_NETWORK, "history") if key in stored}
        return sphere_task(**arguments | kept)

    options = {"seed": seed, "rollout": rollout, "every": every}
    recipe = Recipe(options, [*config, *["history"] * bool(history)], rebuild)
    return _task(steps, parts).built_by(recipe)


def _listed(names: Any) -> list[Any]:
    return [names] if isinstance(names, str) else list(names)


def _split(names: Names) -> list[list[str]]:
    groups = (each.split(",") if isinstance(each, str) else each for each in _listed(names))
    return [[name.strip() for name in group] for group in groups]


def _forecast(job: _Job, history: int, ahead: int, every: int) -> tuple[Any, dict[str, _Samples]]:
    parts = choose_parts(job.main, job.choices)
    series, times = parts["train"]
    if math.isnan(step := every * usual_step(times)):
        raise ValueError(
            f"There are too few consecutive times in {series.archive}: training and validation "
            f"together need {history + 2}, and there is one"
        )
    if "valid" not in parts:
        samples = windows(series, times, step, history, 1)
        parts["train"], parts["valid"] = hold_out_the_end(parts["train"], samples)
    around = {name: windows(*part, step, history, ahead) for name, part in parts.items()}
    pairs = spread_out(around["train"], _PAIRS_FOR_STATISTICS)[:, history - 1 : history + 1]
    months = series.calendar.months_in(np.diff(windows(series, times, step, 1, 1)))
    stepping = {"step": step, "months": months, "history": history}
    model = _model(Forecaster, job, parts["train"], [series.grid], **stepping)
    model.step_scale.copy_(usual_change(model.inputs, series, pairs))
    found = {}
    for name, part in parts.items():
        times = around[name][:, ~np.isnan(around[name]).all(axis=0)]
        found[name] = _Samples(part, times, [_lifted(model, part, job)] * times.shape[1])
    return ForecastSteps(model), found


def _diagnosis(
    job: _Job,
    targets: list[list[str]],
    classes: list[str],
    labels: Files | None,
    levels: Sequence[float],
) -> tuple[Any, dict[str, _Samples]]:
    inputs = job.main
    archive = Archive(find_files(labels)) if labels else inputs.archive
    numbers = [names[0] for names in targets if len(names) == 1]
    layout = archive.layout([*classes, *numbers], [n for n in targets if len(n) > 1], levels)
    if not labels and (both := _names(layout) & _names(inputs.layout)):
        raise ValueError(f"'{min(both)}' is both an input and a target")
    same_grid = (
        inputs.grid.places_in(archive.pieces(layout.variables[0].name)[0].grid()) is not None
    )
    main = Series(archive, layout, inputs.grid if same_grid else None)

    def targets_of(series: Series) -> Series:
        return main if labels or series is inputs else Series(series.archive, layout, main.grid)

    parts = choose_parts(job.main, job.choices)
    of_parts = {name: targets_of(part.series) for name, part in parts.items()}
    parts = {n: Part(p.series, shared_times(*p, of_parts[n])) for n, p in parts.items()}
    if "valid" not in parts:
        train = parts["train"]
        parts["train"], parts["valid"] = hold_out_the_end(train, train.times[:, None])
        of_parts["valid"] = main
    times = parts["train"].times
    model = _model(
        Diagnoser,
        job,
        parts["train"],
        [inputs.grid, main.grid],
        targets=layout.config(),
        classes=[find_classes(archive, name, times)._asdict() for name in classes],
        target_grid=None if same_grid else grid_config(main.grid),
    )
    Means(main, times).fill(model.outputs)
    found = {}
    for name, part in parts.items():
        truth = DiskCache(of_parts[name], part.times, torch.clone, job.cache)
        columns = [_lifted(model, part, job), truth]
        found[name] = _Samples(part, np.stack([part.times] * 2, axis=1), columns)
    return DiagnosisSteps(model), found


def _names(layout: Layout) -> set[str]:
    return {each.name for each in layout.variables}


def _lifted(model: Any, part: Part, job: _Job) -> DiskCache:
    return DiskCache(*part, lambda values: model.lift(model.inputs.anomalies(values)), job.cache)


def _model(kind: Any, job: _Job, train: Part, grids: list[EarthGrid], **config: Any) -> Any:
    """With the statistics of its inputs, and its static fields."""
    static = read_static(Archive(find_files(job.static)), grids) if job.static else {}
    means = Means(*train)
    # About as many nodes as the finest grid would have cells, without its crowd at the poles
    nodes = max(4 * math.pi * grid.size / grid.areas.sum() for grid in grids) / 1.3
    level = job.config.get(
        "level", min(max(round(math.log(nodes / 10, 4)), 2), _FINEST_DEFAULT_LEVEL)
    )
    # Down to level 2, where a few layers see most of the globe
    network = {"level": level, "widths": [16, 16] + [32] * max(level - 3, 0), "blocks": 1}
    model = kind(
        variables=train.series.layout.config(),
        grid=grid_config(train.series.grid),
        static=list(static),
        gaps=means.gaps,
        cycles=covered_cycles(train.times, train.series.calendar),
        **network | job.config | config,
    )
    means.fill(model.inputs)
    model.describe_places(list(static.values()))
    return model


def _task(steps: GriddedSteps, parts: dict[str, _Samples]) -> Task:
    def split(name: str) -> Split:
        (series, times), samples, columns = parts[name]
        samples = spread_out(samples, int(min(_MOST_SAMPLES[name], len(samples))))

        def collate(positions: torch.Tensor) -> Windows:
            return Windows(columns, samples[positions.numpy()], series.calendar)

        return Split(len(samples), collate, fingerprint(times, series.read(times[-1:])))

    model, train = steps.model, parts["train"].part
    spans = {name: each.part.series.calendar.span(each.part.times) for name, each in parts.items()}
    is_forecaster = isinstance(model, Forecaster)
    remarks = [
        f"{len(parts['train'].times):,} samples of {train.series.width} fields on "
        f"{train.series.grid}" + (f", in steps of {duration(model.step)}" if is_forecaster else ""),
        "; ".join(f"{name}: {spans[name]}" for name in _MOST_SAMPLES if name in spans),
    ]
    if len(lacking := train.series.incomplete):
        channel = train.series.lacking_at(lacking[0])
        remarks.append(
            f"{len(lacking):,} times are left out, since they lack '{channel}' or others"
        )
    return Task(
        name="sphere-forecast" if is_forecaster else "sphere-diagnosis",
        model=steps,
        train=split("train"),
        valid=split("valid"),
        tests={"": split("test")} if "test" in parts else {},
        loss=steps.loss,  # type: ignore[arg-type]
        metrics=steps.metrics,  # type: ignore[arg-type]
        units=steps.units(),
        batch_size=int(np.clip(6_000 // model.nodes, 1, 4)),
        learning_rate=4e-3,
        optimizer="soap",
        info={"trained_on": spans["train"]},
        data={
            "inputs": list(map(str, model.inputs.layout.channels)),
            "outputs": list(map(str, model.outputs.layout.channels)),
            "static": model.config["static"],
        },
        remarks=remarks,
        replay=False,
        on_progress=partial(setattr, steps, "progress"),
    )
