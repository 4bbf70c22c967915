"""What all figures share. They use no global state of Matplotlib, and open no window."""

from __future__ import annotations

import io
import math
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import Formatter, MaxNLocator, ScalarFormatter
from numpy.typing import ArrayLike, NDArray

from dimorph.report.findings import Draw, Plots

BLUE, ORANGE, GREY, RED = "#2563a8", "#d9601c", "#8a94a0", "#b3202c"
MOST_NAMED = 20  # colours in a legend
_PANEL = np.array([3.9, 3.0])  # inches
_MOST_ACROSS = 3  # panels
_LOG_RATIO = 300  # of the greatest value to the least, above which an axis is logarithmic
_LONGEST_LABEL = 40


def overview(plots: Plots) -> Figure:
    """One figure with all the panels."""
    across = min(len(plots.panels), _MOST_ACROSS)
    down = math.ceil(len(plots.panels) / across)
    figure = _new_figure(tuple(1.2 * _PANEL * (across, down)))
    for place, (_, draw) in enumerate(plots.panels, start=1):
        with np.errstate(all="ignore"):
            draw(figure.add_subplot(down, across, place))
    if plots.legend:
        _, colour_of = plots.legend
        keys = [key(colour, label) for label, colour in colour_of.items()]
        figure.legend(handles=keys, loc="outside right upper", frameon=False, fontsize=8)
    return figure


def _new_figure(size: Any) -> Figure:
    if "matplotlib.pyplot" not in sys.modules and "ipykernel" not in sys.modules:
        return Figure(size, layout="constrained")
    from matplotlib import pyplot  # only its figures appear in a notebook or with show()

    figure = pyplot.figure(figsize=size, layout="constrained")
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)  # or the notebook would show it twice
    return figure


def to_svg(draw: Draw) -> bytes:
    figure, svg = Figure(tuple(_PANEL), layout="constrained"), io.BytesIO()
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the caption has the name too
        draw(figure.subplots())
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def colours(count: int) -> list[str]:
    """So many that can be told apart, or else a gradient."""
    if count > MOST_NAMED:
        return [*map(to_hex, colormaps["turbo"](np.linspace(0.05, 0.95, count)))]
    dark, light = (4, 8, 18, 10, 12, 14, 16, 6), range(1, 20, 2)
    return [BLUE, ORANGE, *(to_hex(colormaps["tab20"](k)) for k in (*dark, *light))][:count]


def key(colour: str, label: str) -> Line2D:
    """A legend's entry for dots."""
    text = label[:_LONGEST_LABEL].replace("$", r"\$")
    return Line2D([], [], color=colour, marker="o", ls="", label=text)


def legend_above(axes: Axes, keys: Sequence[Any] = ()) -> None:
    """In one line. By default it has all that was drawn with a label."""
    keys = keys or axes.get_legend_handles_labels()[0]
    spacing: Any = {"handlelength": 1, "handletextpad": 0.4, "columnspacing": 0.9}
    place: Any = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0}
    axes.legend(handles=keys, ncols=len(keys), frameon=False, fontsize=9, **place, **spacing)


def scale_for(values: NDArray) -> Literal["log", "linear"]:
    return "log" if 0 < _LOG_RATIO * values.min() < values.max() else "linear"


def loss_axis(axes: Axes, losses: ArrayLike) -> NDArray:
    """Logarithmic where the losses span a decade. Gives them as shown, with 0 below the rest."""
    values = np.array(losses, dtype=float)
    top = values[np.isfinite(values)].max(initial=0)
    if top > 10 * values.min() >= 0:
        axes.set_yscale("log")
        return np.maximum(values, values[values > 0].min() / 10)
    if np.ptp(values) < 0.05 * top:  # or a change in the ninth digit would fill the picture
        axes.set_ylim(0.95 * values.min(), 1.05 * top)
    return values


def draw_front(sizes: list[int], losses: list[Any], chosen: int, name: str, axes: Axes) -> None:
    shown = loss_axis(axes, losses)
    axes.step(sizes, shown, "o-", where="post", color=BLUE, ms=3.5, lw=1)
    ring: Any = {"mfc": "none", "mec": ORANGE, "ms": 11, "mew": 2}
    axes.plot(sizes[chosen], shown[chosen], "o", label="chosen", **ring)
    whole_numbers(axes)
    legend_above(axes)
    finish(axes, "size", name)


def whole_numbers(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, nbins=6))


def frame(axes: Axes, dots: NDArray, curves: NDArray) -> None:
    """Shows all dots, and the curves near them: a pole must not flatten the picture."""
    scale = axes.yaxis.get_transform()
    dots, curves = (v[np.isfinite(v)] for v in map(scale.transform, (dots, curves)))
    if len(dots) and (span := np.ptp(dots)) > 0:
        every = np.r_[dots, curves.clip(dots.min() - span / 8, dots.max() + span / 3)]
        ends = np.array([every.min() - span / 25, every.max() + span / 25])
        axes.set_ylim(*scale.inverted().transform(ends))


class _Whole(Formatter):
    """Each label in full, where Matplotlib would put a factor or an offset in a corner."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}"

    def format_ticks(self, values: Any) -> list[str]:
        values = np.asarray(values, float)
        step = np.ptp(values) / (len(values) - 1) if len(values) > 1 else abs(values).sum()
        shown = np.where(abs(values) < 1e-6 * step, 0.0, values)
        for digits in range(5, 18):
            if all(abs(float(f"{v:.{digits}g}") - v) <= step / 50 for v in shown):
                break
        texts = (re.sub(r"e\+?(-?)0*", r"e\1", f"{v:.{digits}g}") for v in shown)
        return list(map(self.fix_minus, texts))


def finish(axes: Axes, x_label: str, y_label: str) -> None:
    for set_label, label in ((axes.set_xlabel, x_label), (axes.set_ylabel, y_label)):
        short = label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"
        set_label(short, parse_math=False, usetex=False)
    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_formatter(), ScalarFormatter):
            axis.set_major_formatter(_Whole())
    if axes.get_xscale() == "linear":
        low, high = axes.get_xlim()
        axes.locator_params("x", nbins=5 if abs(low) < 1e4 * abs(high - low) else 2)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e9ed", lw=0.6)
    axes.tick_params(which="both", labelsize=9)
