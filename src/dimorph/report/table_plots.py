"""The figures of a table's fit."""

from __future__ import annotations

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from dimorph.formula.grouped import GroupedFormula
from dimorph.model.intervals import interval, likely
from dimorph.model.model import Model
from dimorph.model.noise import Noise
from dimorph.model.rival_values import values_where_known
from dimorph.report import drawing
from dimorph.report.dots import MAX_POINTS, Dots
from dimorph.report.drawing import BLUE, GREY, ORANGE, RED, finish, frame, scale_for
from dimorph.report.findings import Block, Draw, Plots, Sentences
from dimorph.report.wording import listed

LEVEL = 0.9  # of the bands
MOST_BANDS, MOST_CURVES = 3, 40  # groups
BEYOND = 0.12  # of a variable's range, on each side
FINE = 300  # points of a curve


def overview(model: Model, dots: Dots | None) -> Plots:
    """The front, and beside it the fit if there are rows to show."""
    front = of_the_search(model)[0]
    if dots is None:
        return Plots([front])
    *curves, parity, _ = _of_the_fit(model, dots)
    is_one_curve = len(curves) == len(model.training.variables) == 1
    return Plots([front, curves[0] if is_one_curve else parity], _legend(dots))


def fit_section(model: Model, dots: Dots) -> list[Block]:
    remarks, variables = [], model.entry().formula.used_variables
    if variables and has_bands(model):
        remarks.append(
            f"The curve lies in the dark band, and a new reading in the light one, with "
            f"probability {LEVEL:.0%}."
        )
        if likely(model.rivals)[1:]:
            remarks.append("The thin lines are rivals.")
    if variables and len(drawn_groups(model)) == MOST_CURVES:
        remarks.append(f"The curves are those of {MOST_CURVES} groups.")
    if dots.outlier.any():
        remarks.append("A cross marks an outlier.")
    if len(variables) > 1:
        remarks.append(
            "Each curve holds the other variables at their medians, and the formula moves the "
            "dots there."
        )
    if len(dots.y) == MAX_POINTS < model.training.rows:
        remarks.append(f"The dots are {MAX_POINTS:,} rows taken at random.")
    if dots.groups and not _legend(dots):
        remarks.append(f"The colour goes by {listed(dots.groups.columns)}.")
    return [Sentences(remarks), Plots(_of_the_fit(model, dots), _legend(dots))]


def _of_the_fit(model: Model, dots: Dots) -> list[tuple[str, Draw]]:
    column_of = model.training.variables.index
    return [
        *(
            (f"Along {name}", partial(draw_curve, model, dots, column_of(name)))
            for name in model.entry().formula.used_variables
        ),
        ("Predicted against measured", partial(draw_parity, model, dots)),
        ("Residuals", partial(draw_residuals, model, dots)),
    ]


def of_the_search(model: Model) -> list[tuple[str, Draw]]:
    return [
        ("Loss against size", partial(_draw_front, model)),
        ("Progress of the search", partial(_draw_history, model)),
    ]


def _legend(dots: Dots) -> tuple[str, dict[str, str]] | None:
    if not dots.groups or len(dots.groups.labels) > drawing.MOST_NAMED:
        return None
    return listed(dots.groups.columns), dict(zip(dots.groups.names, colours(dots), strict=True))


def colours(dots: Dots) -> list[str]:
    return drawing.colours(len(dots.groups.labels) if dots.groups else 1)


def _draw_front(model: Model, axes: Axes) -> None:
    sizes, losses = [entry.size for entry in model.front], [entry.loss for entry in model.front]
    unseen = np.array([entry.unseen_loss for entry in model.front], dtype=float)
    if np.isfinite(unseen).any():
        axes.plot(sizes, np.where(unseen, unseen, np.nan), "x", color=GREY, label="unseen rows")
    drawing.draw_front(sizes, losses, model.chosen, "loss", axes)


def _draw_history(model: Model, axes: Axes) -> None:
    steps = [(evaluations, loss) for evaluations, _, loss, _ in model.run.history if evaluations]
    steps.append((max(model.run.evaluations, 1), steps[-1][1] if steps else model.entry().loss))
    counts, losses = np.transpose(steps)
    axes.step(counts, drawing.loss_axis(axes, losses), ".-", where="post", color=BLUE, ms=3)
    axes.set_xscale(scale_for(counts))
    finish(axes, "formulas tried", "loss")


def draw_parity(model: Model, dots: Dots, axes: Axes) -> None:
    predicted, target = model.entry().formula.at(dots.X, dots.labels), model.training.target
    ends = [dots.y.min(), dots.y.max()]
    axes.plot(ends, ends, color=GREY, lw=1)
    _points(axes, dots, dots.y, predicted)
    scale = scale_for(np.concatenate([dots.y, predicted]))
    axes.set(xscale=scale, yscale=scale)
    finish(axes, f"measured {target}", "predicted")


def draw_residuals(model: Model, dots: Dots, axes: Axes) -> None:
    predicted = model.entry().formula.at(dots.X, dots.labels)
    residuals, label = dots.y - predicted, "measured − predicted"
    if model.rivals and (noise := model.rivals[0].noise).relative:
        residuals, label = noise.deviations(predicted, dots.y), "residual, in units of the noise"
    axes.axhline(0, color=GREY, lw=1)
    _points(axes, dots, predicted, residuals)
    axes.set_xscale(scale_for(predicted))
    finish(axes, f"predicted {model.training.target}", label)


def draw_curve(model: Model, dots: Dots, column: int, axes: Axes) -> None:
    """The formula along one variable, with the others at their medians."""
    formula, ends = model.entry().formula, model.training.ranges[column]
    scale = scale_for(np.append(dots.X[:, column], ends))
    centre = np.median(dots.X, axis=0)
    grid, moved = np.tile(centre, (FINE, 1)), np.tile(centre, (len(dots.y), 1))
    grid[:, column], moved[:, column] = _reach(*ends, scale, len(grid)), dots.X[:, column]
    y = dots.y
    if len(formula.used_variables) > 1:  # each dot keeps its distance from the formula
        noise = model.rivals[0].noise if model.rivals else Noise()
        noise = noise if noise.absolute else Noise(1.0)
        distances = noise.deviations(formula.at(dots.X, dots.labels), y)
        y = noise.moved(formula.at(moved, dots.labels), distances)
    _points(axes, dots, dots.X[:, column], y)
    groups, shown = drawn_groups(model), []
    for code, group in groups.items():
        colour = colours(dots)[code] if group else ORANGE
        shown += _draw_group(model, grid, column, group, colour, axes)
    axes.set(xscale=scale, yscale=scale_for(y))
    axes.margins(x=0.02)
    frame(axes, y, np.concatenate(shown))
    finish(axes, model.training.variables[column], model.training.target)


def drawn_groups(model: Model) -> dict[int, dict[str, str]]:
    """Those that get a curve, by their codes. A plain formula has one, with no labels."""
    if not isinstance(formula := model.entry().formula, GroupedFormula):
        return {0: {}}
    columns, labels = formula.groups
    codes = np.linspace(0, len(labels) - 1, min(len(labels), MOST_CURVES)).round().astype(int)
    return {code: dict(zip(columns, labels[code], strict=True)) for code in codes.tolist()}


def has_bands(model: Model) -> bool:
    is_noisy = bool(model.rivals and model.rivals[0].noise.absolute)
    return is_noisy and len(drawn_groups(model)) <= MOST_BANDS


def _draw_group(
    model: Model, grid: NDArray, column: int, group: dict[str, str], colour: str, axes: Axes
) -> list[NDArray]:
    """Its curve with any bands and rivals. Gives the values that should be in view."""
    labels = {name: [label] * len(grid) for name, label in group.items()}
    x, shown = grid[:, column], [model.entry().formula.at(grid, labels)]
    if has_bands(model):
        for reading, alpha in ((True, 0.12), (False, 0.24)):
            shown += (band := interval(model.rivals, grid, LEVEL, reading, labels))
            axes.fill_between(x, *band, color=colour, alpha=alpha, lw=0)
        for rival in likely(model.rivals)[1:]:
            values = values_where_known(rival.formula, grid, labels)
            axes.plot(x, values, color=colour if group else "#5a6573", lw=0.6, alpha=0.45, zorder=1)
    width = 1.6 if len(drawn_groups(model)) <= MOST_BANDS else 0.9
    axes.plot(x, shown[0], color=colour, lw=width, zorder=1.8)
    return shown


def _reach(low: float, high: float, scale: str, count: int) -> NDArray:
    """A little beyond the data, but not through zero, where many a law ends."""
    if scale == "log":
        return np.exp(_reach(np.log(low), np.log(high), "any", count))
    start, stop = low - BEYOND * (high - low), high + BEYOND * (high - low)
    if scale == "linear":
        start = max(start, low / 2) if low >= 0 else start
        stop = min(stop, high / 2) if high <= 0 else stop
    return np.linspace(start, stop, count)


def _points(axes: Axes, dots: Dots, x: NDArray, y: NDArray) -> None:
    (size, alpha), kept = (4, 0.8) if len(x) < 200 else (2.5, 0.5), ~dots.outlier
    colour = np.array(colours(dots))[dots.codes[kept]] if dots.groups else BLUE
    axes.scatter(x[kept], y[kept], size**2, colour, lw=0, alpha=alpha, zorder=2)
    if dots.outlier.any():
        axes.plot(x[dots.outlier], y[dots.outlier], "x", color=RED, ms=size + 2, mew=1.5)
