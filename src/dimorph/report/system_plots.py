"""The figures of differential equations: paths over the data, and phase portraits."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from dimorph.model.regimen import filled_inputs
from dimorph.model.result import Result
from dimorph.model.system import Conditions, Course, Dynamics, band
from dimorph.report.drawing import BLUE, GREY, colours, finish, frame, set_scale
from dimorph.report.findings import Block, Panel, Plots

MOST_RUNS, MOST_DOTS, MOST_PORTRAITS = 10, 2000, 3
FEW_DOTS = 50  # are drawn larger
LEVEL = 0.9  # of a band
LOG_TIME = 300  # the ratio of the times, from which on their axis may be logarithmic
FINE, ARROWS = 400, 40  # points of a curve, and along each side of a field
MARGIN = 0.1  # of a state's range
COLOURS = colours(MOST_RUNS)


class _DrawnRun:
    """A run as it is drawn: with no more readings than can be seen, and a smooth path."""

    def __init__(self, system: Dynamics, given: Conditions, readings: NDArray) -> None:
        self.run = given.run or 0
        self.style: Any = {"color": COLOURS[self.run % MOST_RUNS], "zorder": 3}
        rows = np.arange(len(readings))
        # Every nth row is drawn, so that there are at most MOST_DOTS.
        is_dot = rows % math.ceil(len(rows) / MOST_DOTS) == 0
        self.read_at = given.times[is_dot]
        self.readings = readings[is_dot]

        # The path keeps every dose. Its further times lie evenly between the readings, which may
        # span decades.
        kept = is_dot | np.nan_to_num(given.inputs[:, system.regimen.amounts]).any(axis=1)
        between = np.linspace(0, rows[-1], FINE if len(rows) < FINE else 0)[1:-1]
        further = np.interp(between, rows, given.times)
        places = np.searchsorted(given.times[kept], further)
        self.times = np.insert(given.times[kept], places, further)
        inputs = np.insert(given.inputs[kept], places, np.nan, axis=0)
        given = given._replace(times=self.times, inputs=inputs)
        # The path is (variables, times), with the states first and then the inputs.
        self.path = np.c_[system.simulate(given), filled_inputs(self.times, inputs)].T
        has_band = system.fits and not system.is_sensitive
        self.bounds = band(system, given, LEVEL, noise=False) if has_band else None

    # Draws the readings and the path in the run's colour. Each is given as its x and its y.
    def draw(self, axes: Axes, dots: Sequence[NDArray], line: Sequence[NDArray]) -> None:
        size = 4 if len(self.read_at) < FEW_DOTS else 2.5
        axes.plot(*dots, "o", ms=size, alpha=0.6, mew=0, **self.style)
        axes.plot(*line, lw=1.1, **self.style)


def paths_section(result: Result, runs: Sequence[Course]) -> list[Block]:
    """Returns the figures for a page, after the remarks on how to read them."""
    remarks = ["Dots are readings, and lines are simulated, with a 90% band."] if runs else []
    if len(runs) > MOST_RUNS:
        remarks.append(f"The first {MOST_RUNS} runs are shown.")
    if len(result.models[0].training.variables) > 2:
        remarks.append("A phase portrait has arrows only if its two states settle their own rates.")
    return [*remarks, system_plots(result, runs)]


def system_plots(result: Result, runs: Sequence[Course]) -> Plots:
    """Returns a panel for each state over time, if there are runs, and the phase portraits."""
    system = result.system
    assert system
    # The box has a row for each variable, with its least and its greatest value.
    box = np.array(result.models[0].training.ranges)
    states = system.names.states
    drawn = [_DrawnRun(system, *run) for run in runs[:MOST_RUNS]]
    panels: list[Panel] = [
        (f"{name} over time", partial(_draw_state, system, drawn, j))
        for j, name in enumerate(states if runs else ())
    ]
    for pair in [*combinations(range(len(states)), 2)][:MOST_PORTRAITS]:
        panels.append(("Phase portrait", partial(_draw_portrait, system, drawn, box, [*pair])))
    if len(states) == 1:
        panels.append(("Phase portrait", partial(_draw_rate, system, drawn, box)))
    legend = ", ".join(system.run_columns), dict(zip(system.runs.names, COLOURS, strict=False))
    return Plots(panels, legend if runs and len(system.run_labels) > 1 else None)


def _draw_state(system: Dynamics, runs: list[_DrawnRun], j: int, axes: Axes) -> None:
    """Draws the jth state over time: each run's readings, path and band."""
    for run in runs:
        run.draw(axes, [run.read_at, run.readings[:, j]], [run.times, run.path[j]])
        if run.bounds is not None:
            # The bounds are (2, times, states), with the lower ones first.
            axes.fill_between(run.times, *run.bounds[:, :, j], alpha=0.15, lw=0, **run.style)
    dots = np.concatenate([run.readings[:, j] for run in runs])
    paths = np.concatenate([run.path[j] for run in runs])
    set_scale(axes, "x", np.concatenate([run.read_at for run in runs]), LOG_TIME)
    frame(axes, paths if np.isnan(dots).all() else dots, paths)
    finish(axes, system.names.time, system.names.states[j])


def _draw_portrait(
    system: Dynamics, runs: list[_DrawnRun], box: NDArray, pair: list[int], axes: Axes
) -> None:
    """Draws two states against each other, with arrows if the two settle their own rates."""
    names = [system.names.states[j] for j in pair]
    # A variable that never changes counts as having a range of 1.
    margins = MARGIN * (np.ptp(box, axis=1) + (box[:, 0] == box[:, 1]))
    x, y = np.linspace(box[:, 0] - margins, box[:, 1] + margins, ARROWS).T[pair]
    # The pair is closed if its two rates use no other variable.
    # A state whose equation gives its value has no rate.
    is_closed = all({*system.formulas[0][j].used_variables} <= {*names} for j in pair)
    if is_closed and not {*pair} & {*system.regimen.readings}:
        grid = np.zeros((len(box), ARROWS, ARROWS))
        grid[pair] = np.meshgrid(x, y)
        u, v = np.ma.masked_invalid(system.rates([*grid])[pair])
        axes.streamplot(x, y, u, v, color="#c3cad3", linewidth=0.6, density=0.8, arrowsize=0.7)
    for run in runs:
        run.draw(axes, run.readings.T[pair], run.path[pair])
    axes.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    finish(axes, *names)


def _draw_rate(system: Dynamics, runs: list[_DrawnRun], box: NDArray, axes: Axes) -> None:
    """Draws a lone state's rate against the state. With inputs, that is a curve for each run."""
    axes.axhline(0, color=GREY, lw=1)
    if system.names.inputs:
        for run in runs:
            axes.plot(run.path[0], *system.rates(run.path, run.run), lw=1.1, **run.style)
    else:
        x = np.linspace(box[0, 0], box[0, 1], FINE)
        axes.plot(x, *system.rates([x]), color=BLUE)
    finish(axes, system.names.states[0], system.names.rates[0])
