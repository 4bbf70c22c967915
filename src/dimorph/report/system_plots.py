"""The figures of differential equations: paths over the data, and phase portraits."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from dimorph.formula.formula import Formula
from dimorph.model.bands import band
from dimorph.model.regimen import filled_inputs
from dimorph.model.result import Result
from dimorph.model.system import Conditions, Course, Dynamics
from dimorph.report.drawing import BLUE, GREY, colours, finish, frame, set_scale
from dimorph.report.findings import Block, Draw, Plots, Sentences

MOST_RUNS, MOST_DOTS, MOST_PORTRAITS = 10, 2000, 3
LEVEL = 0.9
_LOG_TIME = 300  # the ratio of the times, from which on their axis may be logarithmic
FINE = 400  # points of a curve


class _Drawn(NamedTuple):
    """A run with fewer readings, and a smooth path."""

    readings: Course
    times: np.ndarray
    path: np.ndarray  # with the inputs
    colour: str
    bounds: np.ndarray | None


def paths_section(result: Result, runs: Sequence[Course]) -> list[Block]:
    remark = "Dots are readings, and lines are simulated, with a 90% band."
    remarks = [remark] if runs else []
    if len(runs) > MOST_RUNS:
        remarks.append(f"The first {MOST_RUNS} runs are shown.")
    if len(result.models[0].training.variables) > 2:
        remarks.append("A phase portrait has arrows only if its two states settle their own rates.")
    return [Sentences(remarks), system_plots(result, runs)]


def system_plots(result: Result, runs: Sequence[Course]) -> Plots:
    system, box = result.system, np.array(result.models[0].training.ranges)
    assert system
    states, drawn = system.names.states, [_drawn(system, run) for run in runs[:MOST_RUNS]]
    panels: list[tuple[str, Draw]] = [
        (f"{name} over time", partial(_draw_state, system, drawn, j))
        for j, name in enumerate(states if runs else ())
    ]
    for pair in [*combinations(range(len(states)), 2)][:MOST_PORTRAITS]:
        panels.append(("Phase portrait", partial(_draw_portrait, system, drawn, box, pair)))
    if len(states) == 1:
        panels.append(("Phase portrait", partial(_draw_rate, system, drawn, box)))
    labels = system.runs.names[:MOST_RUNS] if runs else []
    legend = ", ".join(system.run_columns), dict(zip(labels, colours(MOST_RUNS), strict=False))
    return Plots(panels, legend if labels[1:] else None)


def _drawn(system: Dynamics, run: Course) -> _Drawn:
    d, rows = len(run.start), np.arange(len(run.times))
    dots = rows % math.ceil(len(rows) / MOST_DOTS) == 0
    kept = dots | (np.nan_to_num(run.values[:, d:][:, system.regimen.amounts]) != 0).any(axis=1)
    # Evenly between the readings, which may span decades.
    fine = np.interp(np.linspace(0, rows[-1], FINE if len(rows) < FINE else 0), rows, run.times)[
        1:-1
    ]
    places = np.searchsorted(run.times[kept], fine)
    times, inputs = (
        np.insert(run.times[kept], places, fine),
        np.insert(run.values[kept, d:], places, np.nan, 0),
    )
    given = Conditions(run.start, times, inputs, run.run)
    path = np.c_[system.simulate(given), filled_inputs(times, inputs)]
    has_band = system.fits and not system.is_sensitive
    bounds = band(system, given, LEVEL, noise=False) if has_band else None
    readings = run._replace(times=run.times[dots], values=run.values[dots])
    return _Drawn(readings, times, path, colours(MOST_RUNS)[run.run % MOST_RUNS], bounds)


def _rate(system: Dynamics, j: int, run: int = 0) -> Formula:
    return system.formulas[0][j].in_group(
        dict(
            zip(
                system.run_columns, system.run_labels[run] if system.run_labels else (), strict=True
            )
        )
    )


def _dots(axes: Axes, x: np.ndarray, y: np.ndarray, colour: str) -> None:
    axes.plot(x, y, "o", color=colour, ms=4 if len(x) < 50 else 2.5, alpha=0.6, mew=0, zorder=3)


def _draw_state(system: Dynamics, runs: list[_Drawn], j: int, axes: Axes) -> None:
    for readings, times, path, colour, bounds in runs:
        _dots(axes, readings.times, readings.values[:, j], colour)
        axes.plot(times, path[:, j], color=colour, lw=1.1)
        if bounds is not None:
            axes.fill_between(times, *bounds[:, :, j], color=colour, alpha=0.15, lw=0)
    dots = np.concatenate([run.readings.values[:, j] for run in runs])
    paths = np.concatenate([run.path[:, j] for run in runs])
    set_scale(axes, "x", np.concatenate([run.readings.times for run in runs]), _LOG_TIME)
    frame(axes, paths if np.isnan(dots).all() else dots, paths)
    finish(axes, system.names.time, system.names.states[j])


def _draw_portrait(
    system: Dynamics, runs: list[_Drawn], box: np.ndarray, pair: tuple[int, int], axes: Axes
) -> None:
    names, formulas = [system.names.states[j] for j in pair], [_rate(system, j) for j in pair]
    margins = 0.1 * (np.ptp(box, axis=1) + (box[:, 0] == box[:, 1]))
    x, y = (np.linspace(box[j, 0] - margins[j], box[j, 1] + margins[j], 40) for j in pair)
    is_closed = all({*formula.used_variables} <= {*names} for formula in formulas)
    if is_closed and not {*pair} & {*system.regimen.readings}:
        grid = dict(zip(names, np.meshgrid(x, y), strict=True))
        u, v = (np.ma.masked_invalid(formula(grid)) for formula in formulas)
        axes.streamplot(x, y, u, v, color="#c3cad3", linewidth=0.6, density=0.8, arrowsize=0.7)
    for readings, _, path, colour, _ in runs:
        _dots(axes, readings.values[:, pair[0]], readings.values[:, pair[1]], colour)
        axes.plot(*path.T[[*pair]], color=colour, lw=1.1, zorder=3)
    axes.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    finish(axes, *names)


def _draw_rate(system: Dynamics, runs: list[_Drawn], box: np.ndarray, axes: Axes) -> None:
    """Of a lone state: against itself, and with inputs along each run."""
    axes.axhline(0, color=GREY, lw=1)
    if not system.names.inputs:
        axes.plot(x := np.linspace(box[0, 0], box[0, 1], FINE), _rate(system, 0)(x), color=BLUE)
    for readings, _, path, colour, _ in runs if system.names.inputs else ():
        axes.plot(path[:, 0], _rate(system, 0, readings.run)(path), color=colour, lw=1.1)
    finish(axes, system.names.states[0], system.names.rates[0])
