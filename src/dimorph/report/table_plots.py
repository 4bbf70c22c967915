"""The figures of a table's fit."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from dimorph.model.intervals import interval, likely
from dimorph.model.model import Model
from dimorph.model.noise import Noise
from dimorph.model.rival_values import values_where_known
from dimorph.report import drawing
from dimorph.report.dots import MAX_POINTS, Dots, series_of
from dimorph.report.drawing import GREY, ORANGE, RED, finish, frame, set_scale
from dimorph.report.findings import Block, Draw, Plots, Sentences

LEVEL = 0.9  # of the bands
MOST_BANDS, MOST_CURVES = 3, 40  # series
MOST_INPUTS = 12  # that the residuals are drawn along
BEYOND = 0.08  # of an axis, by which a curve passes the data on each side
FINE = 300  # points of a curve
MANY = 200  # dots, which are then drawn smaller

Panels = list[tuple[str, Draw]]


def overview(model: Model, dots: Dots | None) -> Plots:
    """The front and the fit. A curve fit has its residuals in the place of a front."""
    front = of_the_front(model)
    if dots is None:
        return Plots([front])
    figures = _FitFigures(model, dots)
    *curves, parity = figures.of_the_fit()
    fit = curves[0] if len(curves) == 1 else parity
    panels = [front, fit] if model.was_searched else [fit, figures.of_the_residuals()[0]]
    return Plots(panels, figures.legend())


def fit_sections(model: Model, dots: Dots) -> dict[str, list[Block]]:
    figures = _FitFigures(model, dots)
    return {
        "The fit": [Sentences(figures.remarks()), Plots(figures.of_the_fit(), figures.legend())],
        "Residuals": [Plots(figures.of_the_residuals(), figures.legend())],
    }


def of_the_front(model: Model) -> tuple[str, Draw]:
    return "Loss against size", partial(_draw_front, model)


def _draw_front(model: Model, axes: Axes) -> None:
    sizes, losses = [entry.size for entry in model.front], [entry.loss for entry in model.front]
    unseen = np.array([entry.unseen_loss for entry in model.front], dtype=float)
    if np.isfinite(unseen).any():
        axes.plot(sizes, np.where(unseen, unseen, np.nan), "x", color=GREY, label="unseen rows")
    drawing.draw_front(sizes, losses, model.chosen, "loss", axes)


class _FitFigures:
    def __init__(self, model: Model, dots: Dots) -> None:
        self.model, self.dots, self.series = model, dots, series_of(model, dots)
        self.formula, self.names = model.entry().formula, model.training.variables
        self.target = model.training.target
        self.predicted = self.formula.at(dots.X, dots.labels)
        self.colours = np.array(drawing.colours(count := len(self.series.names)))
        self.noise = model.rivals[0].noise if model.rivals else Noise()
        # A logarithmic axis suits readings whose noise grows with them.
        self.log_ratio = 10 if self.noise.relative else 300
        self.has_bands = bool(np.any(self.noise.at(dots.y))) and count <= MOST_BANDS

    def legend(self) -> tuple[str, dict[str, str]] | None:
        if not 1 < len(self.colours) <= drawing.MOST_NAMED:
            return None
        return self.series.heading, dict(zip(self.series.names, self.colours, strict=True))

    def remarks(self) -> list[str]:
        dots, count, has_curves = self.dots, len(self.colours), bool(self.series.along)
        has_bands = has_curves and self.has_bands
        applies = {
            f"The curve lies in the dark band, and a new reading in the light one, with "
            f"probability {LEVEL:.0%}.": has_bands,
            "The thin lines are rivals.": has_bands and likely(self.model.rivals)[1:],
            f"The curves are those of {MOST_CURVES} groups.": has_curves and count > MOST_CURVES,
            f"The colour goes by {self.series.heading}.": count > drawing.MOST_NAMED,
            "A cross marks an outlier.": dots.outlier.any(),
            "A triangle is a limit, and points to the truth.": dots.censored is not None,
            "Each curve holds the other variables at their medians, and the formula moves the "
            "dots there.": has_curves and not self.series.is_exact,
            f"The dots are {MAX_POINTS:,} rows taken at random.": len(dots.y) == MAX_POINTS,
        }
        return [remark for remark, is_true in applies.items() if is_true]

    def of_the_fit(self) -> Panels:
        curves: Panels = [
            (f"Along {self.names[j]}", partial(self.draw_curves, j)) for j in self.series.along
        ]
        return [*curves, ("Predicted against measured", self.draw_parity)]

    def of_the_residuals(self) -> Panels:
        """Also along a variable that the formula leaves out, where a trend would show."""
        used = self.formula.used_variables
        inputs = [*used, *(name for name in self.names if name not in used)][:MOST_INPUTS]
        columns = {name: self.dots.X[:, self.names.index(name)] for name in inputs}
        columns[f"predicted {self.target}"] = self.predicted
        return [
            (f"Residuals along {name}", partial(self.draw_residuals, name, x))
            for name, x in columns.items()
        ]

    def draw_parity(self, axes: Axes) -> None:
        y = self.dots.y
        axes.plot(np.sort(y), np.sort(y), color=GREY, lw=1)
        self.draw_dots(axes, y, self.predicted, "><")
        for axis in "xy":
            set_scale(axes, axis, np.concatenate([y, self.predicted]), self.log_ratio)
        finish(axes, f"measured {self.target}", "predicted")

    def draw_residuals(self, name: str, x: NDArray, axes: Axes) -> None:
        residuals, label = self.dots.y - self.predicted, "measured − predicted"
        if self.dots.error_bars is not None:
            residuals, label = residuals / self.dots.error_bars, "residual / error bar"
        elif np.ptp(self.noise.at(self.predicted)) > 0:
            residuals, label = (
                self.noise.deviations(self.predicted, self.dots.y),
                "residual / noise",
            )
        axes.axhline(0, color=GREY, lw=1)
        self.draw_dots(axes, x, residuals)
        set_scale(axes, "x", x)
        finish(axes, name, label)

    def draw_curves(self, column: int, axes: Axes) -> None:
        dots, x, y = self.dots, self.dots.X[:, column], self.dots.y
        held = dots.X.copy()  # each dot's variables, as its curve has them
        if not self.series.is_exact:  # each dot keeps its distance from the formula
            held[:] = np.median(dots.X, axis=0)
            held[:, column] = x
            noise = self.noise if self.noise.absolute else Noise(1.0)
            distances = noise.deviations(self.predicted, y)
            y = noise.moved(self.formula.at(held, dots.labels), distances)
        self.draw_dots(axes, x, y)
        if dots.error_bars is not None and len(y) < MANY:
            bars = y - dots.error_bars, y + dots.error_bars
            axes.vlines(x, *bars, colors=[*self.colours[self.series.codes]], lw=0.8)
        set_scale(axes, "x", x)
        set_scale(axes, "y", np.append(y, self.formula.at(held, dots.labels)), self.log_ratio)
        fine, shown = _reach(axes, x), []
        for code in np.unique(np.linspace(0, len(self.colours) - 1, MOST_CURVES).round()):
            row = self.series.firsts[int(code)]
            grid = np.tile(held[row], (FINE, 1))
            grid[:, column] = fine
            shown += self.draw_curve(axes, fine, grid, row)
        axes.margins(x=0.02)
        frame(axes, y, np.concatenate(shown))
        finish(axes, self.names[column], self.target)

    def draw_curve(self, axes: Axes, x: NDArray, grid: NDArray, row: int) -> list[NDArray]:
        """That of this dot's series, with any bands and rivals. Gives what should be in view."""
        labels = {name: np.repeat(column[[row]], FINE) for name, column in self.dots.labels.items()}
        colour = self.colours[self.series.codes[row]] if len(self.colours) > 1 else ORANGE
        shown = [self.formula.at(grid, labels)]
        if self.has_bands:
            for reading, alpha in ((True, 0.12), (False, 0.24)):
                shown += (band := interval(self.model.rivals, grid, LEVEL, reading, labels))
                axes.fill_between(x, *band, color=colour, alpha=alpha, lw=0)
            for rival in likely(self.model.rivals)[1:]:
                values = values_where_known(rival.formula, grid, labels)
                axes.plot(x, values, color=colour, lw=0.5, alpha=0.5, zorder=1)
        axes.plot(x, shown[0], color=colour, lw=1.6 if self.has_bands else 1, zorder=1.8)
        return shown

    def draw_dots(self, axes: Axes, x: NDArray, y: NDArray, arrows: str = "^v") -> None:
        outlier, colours = self.dots.outlier, self.colours[self.series.codes]
        censored = np.zeros(len(x)) if self.dots.censored is None else self.dots.censored
        area, alpha = (16, 0.8) if len(x) < MANY else (6, 0.5)
        for marker, side, scale in (("o", 0, 1), (arrows[0], 1, 2), (arrows[1], -1, 2)):
            if (rows := (censored == side) & ~outlier).any():
                style: Any = {"marker": marker, "lw": 0, "alpha": alpha, "zorder": 2}
                axes.scatter(x[rows], y[rows], scale * area, colours[rows], **style)
        axes.plot(x[outlier], y[outlier], "x", color=RED, mew=1.5)


def _reach(axes: Axes, x: NDArray) -> NDArray:
    """Even on the axis and a little beyond the data, but not past zero, where many a law ends."""
    scale, low, high = axes.xaxis.get_transform(), x.min(), x.max()
    start, stop = scale.transform(np.array([low, high]))
    margin = BEYOND * (stop - start)
    first, last = scale.inverted().transform(np.array([start - margin, stop + margin]))
    ends = [max(first, low / 2) if low >= 0 else first, min(last, high / 2) if high <= 0 else last]
    start, stop = scale.transform(np.array(ends))
    return scale.inverted().transform(np.linspace(start, stop, FINE))
