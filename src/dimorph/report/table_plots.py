"""The figures of a table's fit."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from dimorph.formula.grouped import label
from dimorph.model.intervals import interval, likely
from dimorph.model.model import Model, TrainingRows
from dimorph.model.noise import Noise
from dimorph.report import drawing
from dimorph.report.assessment import MAX_POINTS
from dimorph.report.drawing import GREY, ORANGE, RED, finish, frame, set_scale
from dimorph.report.findings import Draw, Plots, Sections, Sentences

LEVEL = 0.9  # of the bands
MOST_BANDS, MOST_CURVES = 3, 40  # series
MOST_LEVELS = 10  # of the other variables, at each of which a curve is drawn
LEAST_ON_CURVE = 3  # rows, on average
MOST_INPUTS = 12  # that the residuals are drawn along
BEYOND = 0.08  # of an axis, by which a curve passes the data on each side
FINE = 300  # points of a curve
MANY = 200  # dots, which are then drawn smaller

Panels = list[tuple[str, Draw]]


def overview(model: Model, dots: TrainingRows | None) -> Plots:
    """The front and the fit. A curve fit has its residuals in the place of a front."""
    front = of_the_front(model)
    if dots is None:
        return Plots([front])
    figures = FitFigures(model, dots)
    *curves, parity = figures.of_the_fit()
    fit = curves[0] if len(curves) == 1 else parity
    panels = [front, fit] if model.was_searched else [fit, figures.of_the_residuals()[0]]
    return Plots(panels, figures.legend)


def of_the_front(model: Model) -> tuple[str, Draw]:
    return "Loss against size", partial(_draw_front, model)


def _draw_front(model: Model, axes: Axes) -> None:
    sizes, losses = [entry.size for entry in model.front], [entry.loss for entry in model.front]
    unseen = np.array([entry.unseen_loss for entry in model.front], dtype=float)
    if np.isfinite(unseen).any():
        axes.plot(sizes, np.where(unseen, unseen, np.nan), "x", color=GREY, label="unseen rows")
    drawing.draw_front(sizes, losses, model.chosen, "loss", axes)


class FitFigures:
    """The dots fall into series, each with a colour and a curve.

    A series is a group and, where all variables but one take few levels, one of those levels.
    """

    def __init__(self, model: Model, dots: TrainingRows) -> None:
        self.model, self.dots, self.noise = model, dots, model.noise
        self.formula = formula = model.formula()
        self.names, self.target = model.training.variables, model.training.target
        self.predicted = formula.at(dots.X, dots.labels)
        self.error_bars = dots.weights**-0.5 if dots.has_error_bars else None

        self.along, levelled = self.arrangement()
        self.is_exact = len(self.along) <= 1  # else each dot is moved to the others' medians
        self.firsts, self.codes = self.split(levelled)
        self.colours = np.array(drawing.colours(count := len(self.firsts)))
        keys = {name: dots.labels[name] for name in formula.label_columns}
        keys |= {self.names[j]: np.char.mod("%g", dots.X[:, j]) for j in levelled}
        self.heading = ", ".join(keys)
        names = (", ".join(label(key[row]) for key in keys.values()) for row in self.firsts)
        legend = self.heading, dict(zip(names, self.colours, strict=True))
        self.legend = legend if 1 < count <= drawing.MOST_NAMED else None
        # A logarithmic axis suits readings whose noise grows with them, and none that it drowns.
        self.log_ratio: float = 10 if self.noise.relative else 300
        if dots.y.min() < self.noise.at(0.0):
            self.log_ratio = np.inf
        self.has_bands = self.along and np.any(self.noise.at(dots.y)) and count <= MOST_BANDS

    def arrangement(self) -> tuple[list[int], list[int]]:
        """The columns that curves are drawn along, and those with a curve at each level."""
        used = [*map(self.names.index, self.formula.used_variables)]
        by_levels = sorted(used, key=lambda j: len(np.unique(self.dots.X[:, j])))
        groups, series = (len(self.split(columns)[0]) for columns in ([], by_levels[:-1]))
        if series <= min(max(MOST_LEVELS, groups), len(self.dots.y) / LEAST_ON_CURVE):
            return by_levels[-1:], sorted(by_levels[:-1])
        return used, []

    def split(self, columns: list[int]) -> tuple[NDArray, NDArray]:
        """By group and by the levels of these columns: a dot of each series, and each dot's."""
        codes = self.formula.codes(self.dots.labels).values()
        keys = np.column_stack([np.zeros(len(self.dots.y)), *codes, self.dots.X[:, columns]])
        _, firsts, series = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        return firsts, series.ravel()

    def sections(self) -> Sections:
        return {
            "The fit": [Sentences(self.remarks()), Plots(self.of_the_fit(), self.legend)],
            "Residuals": [Plots(self.of_the_residuals(), self.legend)],
        }

    def remarks(self) -> list[str]:
        dots, count, has_bands = self.dots, len(self.colours), self.has_bands
        applies = {
            f"The curve lies in the dark band, and a new reading in the light one, with "
            f"probability {LEVEL:.0%}.": has_bands,
            "The thin lines are rivals.": has_bands and likely(self.model.rivals)[1:],
            f"The curves are those of {MOST_CURVES} groups.": self.along and count > MOST_CURVES,
            f"The colour goes by {self.heading}.": count > drawing.MOST_NAMED,
            "A cross marks an outlier.": dots.outlier.any(),
            "A triangle is a limit, and points to the truth.": dots.censored.any(),
            "Each curve holds the other variables at their medians, and the formula moves the "
            "dots there.": not self.is_exact,
            f"The dots are {MAX_POINTS:,} rows taken at random.": len(dots.y) == MAX_POINTS,
        }
        return [remark for remark, is_true in applies.items() if is_true]

    def of_the_fit(self) -> Panels:
        curves = [(f"Along {self.names[j]}", partial(self.draw_curves, j)) for j in self.along]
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
        residuals, kind = self.dots.y - self.predicted, "measured − predicted"
        if self.error_bars is not None:
            residuals, kind = residuals / self.error_bars, "residual / error bar"
        elif np.ptp(self.noise.at(self.predicted)) > 0:
            centres = self.noise.median(self.predicted)
            residuals, kind = self.noise.deviations(centres, self.dots.y), "residual / noise"
        axes.axhline(0, color=GREY, lw=1)
        self.draw_dots(axes, x, residuals)
        set_scale(axes, "x", x)
        finish(axes, name, kind)

    def draw_curves(self, column: int, axes: Axes) -> None:
        dots, x, y = self.dots, self.dots.X[:, column], self.dots.y
        held = dots.X.copy()  # each dot's variables, as its curve has them
        if not self.is_exact:  # each dot keeps its distance from the formula
            held[:] = np.median(dots.X, axis=0)
            held[:, column] = x
            noise = self.noise if self.noise.absolute else Noise(1.0)
            y = noise.moved(self.formula.at(held, dots.labels), noise.deviations(self.predicted, y))
        self.draw_dots(axes, x, y)
        if self.error_bars is not None and len(y) < MANY:
            bars = y - self.error_bars, y + self.error_bars
            axes.vlines(x, *bars, colors=[*self.colours[self.codes]], lw=0.8)
        set_scale(axes, "x", x)
        set_scale(axes, "y", np.append(y, self.formula.at(held, dots.labels)), self.log_ratio)
        fine, shown = _reach(axes, x), []
        for row, *_ in np.array_split(self.firsts, min(len(self.firsts), MOST_CURVES)):
            grid = np.tile(held[row], (FINE, 1))
            grid[:, column] = fine
            shown += self.draw_curve(axes, fine, grid, row)
        axes.margins(x=0.02)
        frame(axes, y, np.concatenate(shown))
        finish(axes, self.names[column], self.target)

    def draw_curve(self, axes: Axes, x: NDArray, grid: NDArray, row: int) -> list[NDArray]:
        """That of this dot's series, with any bands and rivals. Gives what should be in view."""
        labels = {name: column[[row]] for name, column in self.dots.labels.items()}
        colour = self.colours[self.codes[row]] if len(self.colours) > 1 else ORANGE
        shown = [self.formula.at(grid, labels)]
        if self.has_bands:
            for reading, alpha in ((True, 0.12), (False, 0.24)):
                shown += (band := interval(self.model.rivals, grid, LEVEL, reading, labels))
                axes.fill_between(x, *band, color=colour, alpha=alpha, lw=0)
            for rival in likely(self.model.rivals)[1:]:
                values = rival.formula.at(grid, labels, strict=False)
                axes.plot(x, values, color=colour, lw=0.5, alpha=0.5, zorder=1)
        axes.plot(x, shown[0], color=colour, lw=1.6 if self.has_bands else 1, zorder=1.8)
        return shown

    def draw_dots(self, axes: Axes, x: NDArray, y: NDArray, arrows: str = "^v") -> None:
        outlier, colours = self.dots.outlier, self.colours[self.codes]
        size, alpha = (4, 0.8) if len(x) < MANY else (2.5, 0.5)
        markers = np.array(["o", *arrows])[self.dots.censored.astype(int)]
        # A line of markers is drawn several times as quickly as a scatter of many colours.
        for colour, marker in sorted({*zip(colours, markers, strict=True)}):
            rows = (colours == colour) & (markers == marker) & ~outlier
            width = size if marker == "o" else 1.5 * size
            axes.plot(x[rows], y[rows], marker, color=colour, ms=width, mew=0, alpha=alpha)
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
