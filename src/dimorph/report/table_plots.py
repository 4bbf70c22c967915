"""The figures of a table's fit."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from dimorph.formula.grouped import label
from dimorph.model.intervals import interval, likely
from dimorph.model.model import KeptRows, Model
from dimorph.model.noise import Noise
from dimorph.report import drawing
from dimorph.report.assessment import MAX_POINTS
from dimorph.report.drawing import GREY, MOST_NAMED, ORANGE, RED, finish, frame, set_scale
from dimorph.report.findings import Panel, Plots, Sections

LEVEL = 0.9  # of the bands
MOST_BANDS = 3  # series
MOST_CURVES = 40
MOST_LEVELS = 10  # of the other variables, at each of which a curve is drawn
LEAST_ON_CURVE = 3  # rows, on average
MOST_INPUTS = 12  # that the residuals are drawn along
BEYOND = 0.08  # of an axis, by which a curve passes the data on each side
FINE = 300  # points of a curve
MANY = 200  # dots, which are then drawn smaller


def overview(model: Model, dots: KeptRows | None) -> Plots:
    """Returns the front and the fit. A curve fit has its residuals in the place of a front."""
    front = of_the_front(model)
    if dots is None:
        return Plots([front])
    figures = FitFigures(model, dots)
    *curves, parity = figures.of_the_fit()
    fit = curves[0] if len(curves) == 1 else parity
    panels = [front, fit] if model.was_searched else [fit, figures.of_the_residuals()[0]]
    return Plots(panels, figures.legend)


def of_the_front(model: Model) -> Panel:
    """Returns the panel of each formula's loss, on all rows and on the unseen ones."""

    def draw(axes: Axes) -> None:
        sizes = [entry.size for entry in model.front]
        unseen = [entry.unseen_loss or np.nan for entry in model.front]
        if np.isfinite(unseen).any():
            axes.plot(sizes, unseen, "x", color=GREY, label="unseen rows")
        drawing.draw_front(sizes, [entry.loss for entry in model.front], model.chosen, "loss", axes)

    return "Loss against size", draw


class FitFigures:
    """The dots fall into series, each with a colour and a curve.

    A series is a group and, where all variables but one take few levels, one of those levels.
    """

    def __init__(self, model: Model, dots: KeptRows) -> None:
        """Decides on the series, their legend and the scale of the target."""
        self.model = model
        self.dots = dots
        self.formula = formula = model.formula()
        self.names = model.training.variables
        self.target = model.training.target
        self.predicted = formula.at(dots.X, dots.labels)

        # Curves run along the variable with the most levels, or else along each in turn.
        self.along = list(map(self.names.index, formula.used_variables))
        levelled = sorted(self.along, key=lambda j: len(np.unique(dots.X[:, j])))
        # There may be a series for each group, or for a few levels, if each has enough dots.
        most_series = min(max(MOST_LEVELS, len(self.split([])[0])), len(dots.y) / LEAST_ON_CURVE)
        if levelled and len(self.split(levelled[:-1])[0]) <= most_series:
            self.along = [levelled.pop()]
        else:
            levelled = []
        # `firsts` has one dot of each series, and `codes` has the series of each dot.
        self.firsts, self.codes = self.split(sorted(levelled))
        count = len(self.firsts)
        self.colours = np.array(drawing.colours(count))
        self.has_bands = self.along and np.any(model.noise.at(dots.y)) and count <= MOST_BANDS

        keys = {name: dots.labels[name] for name in formula.label_columns}
        keys |= {self.names[j]: np.char.mod("%g", dots.X[:, j]) for j in sorted(levelled)}
        self.heading = ", ".join(keys)
        self.legend = None
        if 1 < count <= MOST_NAMED:
            names = (", ".join(label(key[row]) for key in keys.values()) for row in self.firsts)
            self.legend = self.heading, dict(zip(names, self.colours, strict=True))

        # A logarithmic axis suits readings whose noise grows with them, and none that it drowns.
        # This is the ratio of the greatest to the least, from which on the axis may be so.
        self.log_ratio: float = 10 if model.noise.relative else 300
        if dots.y.min() < model.noise.at(0.0):
            self.log_ratio = np.inf

    def split(self, columns: list[int]) -> tuple[NDArray, NDArray]:
        """Returns each series' first dot and each dot's series, by group and by these columns."""
        codes = self.formula.codes(self.dots.labels).values()
        # The zeros make one series if there is neither a group nor a column.
        keys = np.column_stack([np.zeros(len(self.dots.y)), *codes, self.dots.X[:, columns]])
        _, firsts, series = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        return firsts, series.ravel()

    def sections(self) -> Sections:
        """Returns the figures for a page, with the remarks that apply to them."""
        dots = self.dots
        count = len(self.colours)
        # Each remark is a key, and is shown if its value is true.
        applies = {
            f"The curve lies in the dark band, and a new reading in the light one, with "
            f"probability {LEVEL:.0%}.": self.has_bands,
            "The thin lines are rivals.": self.has_bands and likely(self.model.rivals)[1:],
            f"The curves are those of {MOST_CURVES} groups.": self.along and count > MOST_CURVES,
            f"The colour goes by {self.heading}.": count > MOST_NAMED,
            "A cross marks an outlier.": dots.outlier.any(),
            "A triangle is a limit, and points to the truth.": dots.censored.any(),
            "Each curve holds the other variables at their medians, and the formula moves the "
            "dots there.": len(self.along) > 1,
            f"The dots are {MAX_POINTS:,} rows taken at random.": len(dots.y) == MAX_POINTS,
        }
        return {
            "The fit": [*filter(applies.get, applies), Plots(self.of_the_fit(), self.legend)],
            "Residuals": [Plots(self.of_the_residuals(), self.legend)],
        }

    def of_the_fit(self) -> list[Panel]:
        """Returns the panels with curves, and last that of predictions against readings."""
        curves = [(f"Along {self.names[j]}", partial(self.draw_curves, j)) for j in self.along]
        return [*curves, ("Predicted against measured", self.draw_parity)]

    def of_the_residuals(self) -> list[Panel]:
        """Returns a panel for each variable, also one left out, along which a trend would show."""
        used = self.formula.used_variables
        inputs = sorted(self.names, key=lambda name: name not in used)[:MOST_INPUTS]
        columns = {name: self.dots.X[:, self.names.index(name)] for name in inputs}
        columns[f"predicted {self.target}"] = self.predicted
        return [
            (f"Residuals along {name}", partial(self.draw_residuals, name, x))
            for name, x in columns.items()
        ]

    def draw_parity(self, axes: Axes) -> None:
        """Draws the predictions against the readings, with the line on which they are equal."""
        y = self.dots.y
        axes.plot(np.sort(y), np.sort(y), color=GREY, lw=1)
        self.draw_dots(axes, y, self.predicted, "><")
        for axis in "xy":
            set_scale(axes, axis, np.append(y, self.predicted), self.log_ratio)
        finish(axes, f"measured {self.target}", "predicted")

    def draw_residuals(self, name: str, x: NDArray, axes: Axes) -> None:
        """Draws the residuals along x, in units of the noise where that varies."""
        noise = self.model.noise
        residuals = self.dots.y - self.predicted
        kind = "measured − predicted"
        if self.dots.has_error_bars:
            residuals *= np.sqrt(self.dots.weights)
            kind = "residual / error bar"
        elif np.ptp(noise.at(self.predicted)) > 0:
            residuals = noise.deviations(noise.median(self.predicted), self.dots.y)
            kind = "residual / noise"
        axes.axhline(0, color=GREY, lw=1)
        self.draw_dots(axes, x, residuals)
        set_scale(axes, "x", x)
        finish(axes, name, kind)

    def draw_curves(self, column: int, axes: Axes) -> None:
        """Draws the dots and the curve of each series along one variable."""
        dots = self.dots
        x = dots.X[:, column]
        y = dots.y
        held = dots.X.copy()  # each dot's variables, as its curve has them
        on_curve = self.predicted
        if len(self.along) > 1:  # a dot moves to the others' medians, and keeps its residual
            held[:] = np.median(dots.X, axis=0)
            held[:, column] = x
            on_curve = self.formula.at(held, dots.labels)
            # The residual is kept in units of the noise or, if that has no absolute part, as is.
            noise = self.model.noise if self.model.noise.absolute else Noise(1.0)
            y = noise.moved(on_curve, noise.deviations(self.predicted, y))
        self.draw_dots(axes, x, y)
        if dots.has_error_bars and len(y) < MANY:
            bars = dots.weights**-0.5  # since a weight is 1/σ²
            axes.vlines(x, y - bars, y + bars, colors=list(self.colours[self.codes]), lw=0.8)
        set_scale(axes, "x", x)
        set_scale(axes, "y", np.append(y, on_curve), self.log_ratio)
        fine = _curve_points(axes, x)
        shown = []
        # Of too many series, an even choice is drawn: the first of each stretch of them.
        for row, *_ in np.array_split(self.firsts, min(len(self.firsts), MOST_CURVES)):
            grid = np.tile(held[row], (FINE, 1))
            grid[:, column] = fine
            shown += self.draw_curve(axes, fine, grid, row)
        axes.margins(x=0.02)
        frame(axes, y, np.concatenate(shown))
        finish(axes, self.names[column], self.target)

    def draw_curve(self, axes: Axes, x: NDArray, grid: NDArray, row: int) -> list[NDArray]:
        """Draws this dot's series with any bands and rivals, and returns what should be in view."""
        labels = {name: column[[row]] for name, column in self.dots.labels.items()}
        colour = self.colours[self.codes[row]] if len(self.colours) > 1 else ORANGE
        shown = [self.formula.at(grid, labels)]
        if self.has_bands:
            for of_reading, alpha in ((True, 0.12), (False, 0.24)):
                band = interval(self.model.rivals, grid, LEVEL, of_reading, labels)
                axes.fill_between(x, *band, color=colour, alpha=alpha, lw=0)
                shown += band
            for rival in likely(self.model.rivals)[1:]:
                values = rival.formula.at(grid, labels, strict=False)
                axes.plot(x, values, color=colour, lw=0.5, alpha=0.5, zorder=1)
        axes.plot(x, shown[0], color=colour, lw=1.6 if self.has_bands else 1, zorder=1.8)
        return shown

    def draw_dots(self, axes: Axes, x: NDArray, y: NDArray, arrows: str = "^v") -> None:
        """Draws an outlier as a cross, and a limit as the arrow that points to the truth."""
        outlier = self.dots.outlier
        colours = self.colours[self.codes]
        size, alpha = (4, 0.8) if len(x) < MANY else (2.5, 0.5)
        # As an index, 0 picks the dot, 1 (truth above) the first arrow, and -1 the last.
        markers = np.array(["o", *arrows])[self.dots.censored.astype(int)]
        # A line of markers is drawn several times as quickly as a scatter of many colours.
        for colour, marker in sorted(set(zip(colours, markers, strict=True))):
            rows = (colours == colour) & (markers == marker) & ~outlier
            width = size if marker == "o" else 1.5 * size
            axes.plot(x[rows], y[rows], marker, color=colour, ms=width, mew=0, alpha=alpha)
        axes.plot(x[outlier], y[outlier], "x", color=RED, mew=1.5)


def _curve_points(axes: Axes, x: NDArray) -> NDArray:
    """Spaces points evenly on the axis, a little beyond the data but not past zero."""
    scale = axes.xaxis.get_transform()
    low, high = x.min(), x.max()
    start, stop = scale.transform([low, high])
    margin = BEYOND * (stop - start)
    ends = scale.inverted().transform([start - margin, stop + margin])
    # If the data keep to one side of zero, the curve goes at most half way to it.
    ends = ends.clip(low / 2 if low >= 0 else -np.inf, high / 2 if high <= 0 else np.inf)
    start, stop = scale.transform(ends)
    return scale.inverted().transform(np.linspace(start, stop, FINE))
