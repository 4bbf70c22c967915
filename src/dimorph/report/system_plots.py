"""The figures of differential equations: paths over the data, and phase portraits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from dimorph.model.result import Result
from dimorph.model.system import Course, Dynamics
from dimorph.report.drawing import BLUE, GREY, colours, finish, frame
from dimorph.report.findings import Block, Draw, Plots, Sentences

MOST_RUNS, MOST_DOTS, MOST_PORTRAITS = 10, 2000, 3
FINE = 400  # points of a curve


class _Drawn(NamedTuple):
    """A run with fewer readings, and a smooth path."""

    readings: Course
    times: np.ndarray
    path: np.ndarray  # with the inputs
    colour: str


def paths_section(result: Result, runs: Sequence[Course]) -> list[Block]:
    remarks = ["Dots are readings, and lines are simulated. Each run has a colour."] if runs else []
    if len(runs) > MOST_RUNS:
        remarks.append(f"The first {MOST_RUNS} runs are shown.")
    if len(result.models[0].training.variables) > 2:
        remarks.append("A phase portrait has arrows only if its two states settle their own rates.")
    return [Sentences(remarks), system_plots(result, runs)]


def system_plots(result: Result, runs: Sequence[Course]) -> Plots:
    system, box = result.system, np.array(result.models[0].training.ranges)
    assert system
    states, drawn = system.names.states, [*map(partial(_drawn, system), runs, colours(MOST_RUNS))]
    panels: list[tuple[str, Draw]] = [
        (f"{name} over time", partial(_draw_state, system, drawn, j))
        for j, name in enumerate(states if runs else ())
    ]
    for pair in [*combinations(range(len(states)), 2)][:MOST_PORTRAITS]:
        panels.append(("Phase portrait", partial(_draw_portrait, system, drawn, box, pair)))
    if len(states) == 1:
        panels.append(("Phase portrait", partial(_draw_rate, system, drawn, box)))
    return Plots(panels)


def _drawn(system: Dynamics, run: Course, colour: str) -> _Drawn:
    step = math.ceil(len(run.times) / MOST_DOTS)
    dots = Course(run.times[::step], run.values[::step], run.start)
    times = np.union1d(dots.times, np.linspace(run.times[0], run.times[-1], FINE))
    inputs = [np.interp(times, dots.times, column) for column in dots.values.T[len(run.start) :]]
    known = np.reshape(inputs, (-1, len(times))).T
    return _Drawn(dots, times, np.c_[system.simulate(run.start, times, known), known], colour)


def _dots(axes: Axes, x: np.ndarray, y: np.ndarray, colour: str) -> None:
    axes.plot(x, y, "o", color=colour, ms=4 if len(x) < 50 else 2.5, alpha=0.6, mew=0, zorder=3)


def _draw_state(system: Dynamics, runs: list[_Drawn], j: int, axes: Axes) -> None:
    for readings, times, path, colour in runs:
        _dots(axes, readings.times, readings.values[:, j], colour)
        axes.plot(times, path[:, j], color=colour, lw=1.1)
    dots = np.concatenate([run.readings.values[:, j] for run in runs])
    frame(axes, dots, np.concatenate([run.path[:, j] for run in runs]))
    finish(axes, system.names.time, system.names.states[j])


def _draw_portrait(
    system: Dynamics, runs: list[_Drawn], box: np.ndarray, pair: tuple[int, int], axes: Axes
) -> None:
    names, formulas = [system.names.states[j] for j in pair], [system.formulas[j] for j in pair]
    margins = 0.1 * (np.ptp(box, axis=1) + (box[:, 0] == box[:, 1]))
    x, y = (np.linspace(box[j, 0] - margins[j], box[j, 1] + margins[j], 40) for j in pair)
    if all({*formula.used_variables} <= {*names} for formula in formulas):
        grid = dict(zip(names, np.meshgrid(x, y), strict=True))
        u, v = (np.ma.masked_invalid(formula(grid)) for formula in formulas)
        axes.streamplot(x, y, u, v, color="#c3cad3", linewidth=0.6, density=0.8, arrowsize=0.7)
    for readings, _, path, colour in runs:
        _dots(axes, readings.values[:, pair[0]], readings.values[:, pair[1]], colour)
        axes.plot(*path.T[[*pair]], color=colour, lw=1.1, zorder=3)
    axes.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    finish(axes, *names)


def _draw_rate(system: Dynamics, runs: list[_Drawn], box: np.ndarray, axes: Axes) -> None:
    """Of a lone state: against itself, and with inputs along each run."""
    (formula,) = system.formulas
    axes.axhline(0, color=GREY, lw=1)
    if not system.names.inputs:
        axes.plot(x := np.linspace(box[0, 0], box[0, 1], FINE), formula(x), color=BLUE)
    for _, _, path, colour in runs if system.names.inputs else ():
        axes.plot(path[:, 0], formula(path), color=colour, lw=1.1)
    finish(axes, system.names.states[0], system.names.rates[0])
