"""The figures of differential equations: paths over the data, and phase portraits."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dimorph.model.bands import band
from dimorph.model.regimen import filled_inputs
from dimorph.model.result import Result
from dimorph.model.system import Conditions, Course, Dynamics
from dimorph.report.drawing import BLUE, GREY, colours, finish, frame, set_scale
from dimorph.report.findings import Block, Draw, Plots, Sentences

MOST_RUNS, MOST_DOTS, MOST_PORTRAITS = 10, 2000, 3
LEVEL = 0.9
LOG_TIME = 300  # the ratio of the times, from which on their axis may be logarithmic
FINE, ARROWS = 400, 40  # points of a curve, and along each side of a field
MARGIN = 0.1  # of a state's range
COLOURS = colours(MOST_RUNS)


class _DrawnRun:
    """With fewer readings, and a smooth path."""

    def __init__(self, system: Dynamics, given: Conditions, readings: np.ndarray) -> None:
        rows, self.run = np.arange(len(readings)), given.run or 0
        dots = rows % math.ceil(len(rows) / MOST_DOTS) == 0
        self.read_at, self.readings = given.times[dots], readings[dots]
        self.style: Any = {"color": COLOURS[self.run % MOST_RUNS], "zorder": 3}

        kept = dots | np.nan_to_num(given.inputs[:, system.regimen.amounts]).any(axis=1)
        # Evenly between the readings, which may span decades.
        between = np.linspace(0, rows[-1], FINE if len(rows) < FINE else 0)[1:-1]
        fine = np.interp(between, rows, given.times)
        places = np.searchsorted(given.times[kept], fine)
        self.times = np.insert(given.times[kept], places, fine)
        inputs = np.insert(given.inputs[kept], places, np.nan, axis=0)
        given = given._replace(times=self.times, inputs=inputs)
        self.path = np.c_[system.simulate(given), filled_inputs(self.times, inputs)].T
        has_band = system.fits and not system.is_sensitive
        self.bounds = band(system, given, LEVEL, noise=False) if has_band else None

    def draw(self, axes: Axes, dots: Sequence[np.ndarray], line: Sequence[np.ndarray]) -> None:
        axes.plot(
            *dots, "o", ms=4 if len(self.read_at) < 50 else 2.5, alpha=0.6, mew=0, **self.style
        )
        axes.plot(*line, lw=1.1, **self.style)


def paths_section(result: Result, runs: Sequence[Course]) -> list[Block]:
    remarks = ["Dots are readings, and lines are simulated, with a 90% band."] if runs else []
    if len(runs) > MOST_RUNS:
        remarks.append(f"The first {MOST_RUNS} runs are shown.")
    if len(result.models[0].training.variables) > 2:
        remarks.append("A phase portrait has arrows only if its two states settle their own rates.")
    return [Sentences(remarks), system_plots(result, runs)]


def system_plots(result: Result, runs: Sequence[Course]) -> Plots:
    system, box = result.system, np.array(result.models[0].training.ranges)
    assert system
    states, drawn = system.names.states, [_DrawnRun(system, *run) for run in runs[:MOST_RUNS]]
    panels: list[tuple[str, Draw]] = [
        (f"{name} over time", partial(_draw_state, system, drawn, j))
        for j, name in enumerate(states if runs else ())
    ]
    for pair in [*combinations(range(len(states)), 2)][:MOST_PORTRAITS]:
        panels.append(("Phase portrait", partial(_draw_portrait, system, drawn, box, [*pair])))
    if len(states) == 1:
        panels.append(("Phase portrait", partial(_draw_rate, system, drawn, box)))
    legend = dict(zip(system.runs.names, COLOURS, strict=False))
    return Plots(
        panels, (", ".join(system.run_columns), legend) if runs and len(legend) > 1 else None
    )


def _draw_state(system: Dynamics, runs: list[_DrawnRun], j: int, axes: Axes) -> None:
    for run in runs:
        run.draw(axes, [run.read_at, run.readings[:, j]], [run.times, run.path[j]])
        if run.bounds is not None:
            axes.fill_between(run.times, *run.bounds[:, :, j], alpha=0.15, lw=0, **run.style)
    dots = np.concatenate([run.readings[:, j] for run in runs])
    paths = np.concatenate([run.path[j] for run in runs])
    set_scale(axes, "x", np.concatenate([run.read_at for run in runs]), LOG_TIME)
    frame(axes, paths if np.isnan(dots).all() else dots, paths)
    finish(axes, system.names.time, system.names.states[j])


def _draw_portrait(
    system: Dynamics, runs: list[_DrawnRun], box: np.ndarray, pair: list[int], axes: Axes
) -> None:
    names = [system.names.states[j] for j in pair]
    margins = MARGIN * (np.ptp(box, axis=1) + (box[:, 0] == box[:, 1]))
    x, y = np.linspace(box[:, 0] - margins, box[:, 1] + margins, ARROWS).T[pair]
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


def _draw_rate(system: Dynamics, runs: list[_DrawnRun], box: np.ndarray, axes: Axes) -> None:
    """Of a lone state: against itself, and with inputs along each run."""
    axes.axhline(0, color=GREY, lw=1)
    if not system.names.inputs:
        x = np.linspace(box[0, 0], box[0, 1], FINE)
        axes.plot(x, *system.rates([x]), color=BLUE)
    for run in runs if system.names.inputs else ():
        axes.plot(run.path[0], *system.rates(run.path, run.run), lw=1.1, **run.style)
    finish(axes, system.names.states[0], system.names.rates[0])
