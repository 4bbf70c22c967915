"""What all figures share. They use no global state of Matplotlib, and open no window."""

import io
import math
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import Formatter, LogLocator, MaxNLocator, NullFormatter, ScalarFormatter
from numpy.typing import ArrayLike, NDArray

from dimorph.formula.text import number
from dimorph.report.findings import Plots

BLUE, ORANGE, GREY, RED = "#2563a8", "#d9601c", "#8a94a0", "#b3202c"
MOST_NAMED = 20  # colours in a legend
_PANEL = np.array([3.9, 3.0])  # inches
_MOST_ACROSS = 3  # panels
_LEGEND = 1.0  # inches
_ON_SCREEN = 1.2  # times the size in print
_PRINT_DPI = 300
_CROWDED = 0.3  # of a linear axis, within which half the values then lie
_FEW_DECADES = 100  # the ratio of an axis's ends, below which it has labels at 2 and 5 too
_LONGEST_LABEL = 40
_LARGE = 1e5  # a tick from here on has an exponent
_TICK_DIGITS = 3  # of the span of an axis
_LEGEND_STYLE: Any = {
    "frameon": False,
    "fontsize": 8.5,
    "title_fontsize": 9,
    "handlelength": 1,
    "handletextpad": 0.4,
    "columnspacing": 0.9,
    "labelspacing": 0.2,
    "borderaxespad": 0,
}


def overview(plots: Plots) -> Figure:
    """Returns one figure with all the panels, for the user to show or to change."""
    figure = Figure()
    if "matplotlib.pyplot" in sys.modules or "ipykernel" in sys.modules:
        from matplotlib import pyplot  # only its figures appear in a notebook or with show()

        figure = pyplot.figure()
        if "inline" in pyplot.get_backend():
            pyplot.close(figure)  # or the notebook would show it twice
    return _drawn(plots, figure, _ON_SCREEN)


def to_file(blocks: Sequence[Plots], suffix: str) -> bytes:
    """Returns a PDF with a page for each panel, or a picture of the first block of panels."""
    file = io.BytesIO()
    # Journals refuse Matplotlib's default, Type 3 fonts.
    with warnings.catch_warnings(), rc_context({"pdf.fonttype": 42}):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the caption has the name too
        if suffix == "pdf":
            with PdfPages(file, metadata={"CreationDate": None}) as pages:
                for panels, legend in blocks:
                    for panel in panels:
                        pages.savefig(_drawn(Plots([panel], legend), Figure()))
        else:
            undated = {"Date": None, "Creator": None} if suffix == "svg" else None
            figure = _drawn(blocks[0], Figure())
            figure.savefig(file, format=suffix, dpi=_PRINT_DPI, metadata=undated)
    return file.getvalue()


@np.errstate(all="ignore")
def _drawn(plots: Plots, figure: Figure, zoom: float = 1.0) -> Figure:
    """Draws the panels on the figure in rows, with their legend beside them."""
    across = min(len(plots.panels), _MOST_ACROSS)
    down = math.ceil(len(plots.panels) / across)
    width, height = zoom * _PANEL * (across, down)
    size = width + (_LEGEND if plots.legend else 0), height
    figure.set(size_inches=size, layout_engine="constrained")
    for place, (_, draw) in enumerate(plots.panels, start=1):
        draw(figure.add_subplot(down, across, place))
    if plots.legend:
        heading, colour_of = plots.legend
        keys = [key(colour, label) for label, colour in colour_of.items()]
        figure.legend(
            handles=keys, title=_literal(heading), loc="outside right upper", **_LEGEND_STYLE
        )
    return figure


def colours(count: int) -> list[str]:
    """Returns so many colours that can be told apart, or else a gradient."""
    if count > MOST_NAMED:
        steps = np.linspace(0.1, 0.9, count).round(1)  # only nine, since each is drawn apart
        return [*map(to_hex, colormaps["turbo"](steps))]
    # This palette alternates dark and light. Its red comes late, since red marks an outlier.
    dark = 4, 8, 18, 10, 12, 14, 16, 6
    others = colormaps["tab20"]([*dark, *range(1, 20, 2)])
    return [BLUE, ORANGE, *map(to_hex, others)][:count]


def key(colour: str, label: str) -> Line2D:
    """Returns a legend's entry for dots."""
    return Line2D([], [], color=colour, marker="o", ls="", label=_literal(label))


def _literal(text: str) -> str:
    """Shortens a text, and keeps Matplotlib from reading it as mathematics."""
    short = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
    return short.replace("$", r"\$")


def legend_above(axes: Axes, keys: Sequence[Any] = ()) -> None:
    """Puts a legend in one line above the axes, by default of all that has a label."""
    keys = keys or axes.get_legend_handles_labels()[0]
    axes.legend(
        handles=keys, ncols=len(keys), loc="lower center", bbox_to_anchor=(0.5, 1), **_LEGEND_STYLE
    )


def set_scale(axes: Axes, axis: str, values: NDArray, ratio: float = 30) -> None:
    """Makes an axis logarithmic if the values span this ratio and would be crowded.

    On x, a zero such as a control's dose is set a short way before the rest.
    """
    positive = np.unique(values[np.isfinite(values) & (values > 0)])
    if len(positive) < 2 or values.min() < 0 or (axis == "y" and values.min() == 0):
        return
    # They are crowded if the lower half of them would fill only a small part of a linear axis.
    least, middle, greatest = np.percentile(positive, [0, 50, 100])
    if greatest < ratio * least or middle - least > _CROWDED * (greatest - least):
        return
    if values.min() == 0:
        # 0.3 is about log10(2). Up to this decade the axis is linear, so that it can show 0.
        decade = 10 ** np.floor(np.log10(least) + 0.3)  # the first tick, at most twice the least
        axes.set_xscale("symlog", linthresh=decade, linscale=0.4, subs=range(2, 10))
    else:
        axes.set(**{f"{axis}scale": "log"})


def loss_axis(axes: Axes, losses: ArrayLike) -> NDArray:
    """Makes y logarithmic if the losses span a decade, and returns them with 0 below the rest."""
    values = np.array(losses, dtype=float)
    top = values[np.isfinite(values)].max(initial=0)
    # A negative loss rules a logarithmic axis out.
    if top > 10 * values.min() >= 0:
        axes.set_yscale("log")
        return np.maximum(values, values[values > 0].min() / 10)
    if np.ptp(values) < 0.05 * top:  # or a change in the ninth digit would fill the picture
        axes.set_ylim(0.95 * values.min(), 1.05 * top)
    return values


def draw_front(sizes: list[int], losses: list[Any], chosen: int, name: str, axes: Axes) -> None:
    """Draws the loss against the size, with a ring around the chosen formula."""
    shown = loss_axis(axes, losses)
    axes.step(sizes, shown, "o-", where="post", color=BLUE, ms=3.5, lw=1)
    axes.plot(
        sizes[chosen], shown[chosen], "o", label="chosen", mfc="none", mec=ORANGE, ms=11, mew=2
    )
    whole_numbers(axes)
    legend_above(axes)
    finish(axes, "size", name)


def whole_numbers(axes: Axes) -> None:
    """Puts the ticks of x at whole numbers."""
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, nbins=6))


def frame(axes: Axes, dots: NDArray, curves: NDArray) -> None:
    """Shows all dots, and the curves near them: a pole must not flatten the picture."""
    # Lengths are taken as they are drawn, so that this holds on a logarithmic axis too.
    scale = axes.yaxis.get_transform()
    dots, curves = (y[np.isfinite(y)] for y in map(scale.transform, (dots, curves)))
    if len(dots) and (span := np.ptp(dots)) > 0:
        # A curve may widen the view by an eighth of the dots' span below, and by a third above.
        shown = np.append(dots, curves.clip(dots.min() - span / 8, dots.max() + span / 3))
        margin = span / 25
        axes.set_ylim(*scale.inverted().transform([shown.min() - margin, shown.max() + margin]))


def _tick_label(axis: Axis, value: float, _position: int | None) -> str:
    """Writes a value in full, where Matplotlib would put a factor or an offset in a corner."""
    places = _TICK_DIGITS - math.floor(math.log10(np.ptp(axis.get_view_interval())))
    value = round(float(value), places) or 0  # and not -0
    text = number(value)
    if abs(value) >= _LARGE:
        text = np.format_float_scientific(value, trim="-", exp_digits=1).replace("+", "")
    return Formatter.fix_minus(text)


def finish(axes: Axes, x_label: str, y_label: str) -> None:
    """Labels the axes, and gives them the style that all figures share."""
    axes.set_xlabel(_literal(x_label), usetex=False)
    axes.set_ylabel(_literal(y_label), usetex=False)
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        if isinstance(axis.get_major_formatter(), ScalarFormatter):
            axis.set_major_formatter(partial(_tick_label, axis))
        elif axis.get_scale() == "log" and high < _FEW_DECADES * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    if axes.get_xscale() == "linear":
        low, high = axes.get_xlim()
        # A narrow range far from 0 needs many digits in each label, so it gets few ticks.
        has_long_labels = abs(low) > 1e4 * abs(high - low)
        axes.locator_params("x", nbins=2 if has_long_labels else 5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e9ed", lw=0.6)
    axes.set_axisbelow(True)
    axes.tick_params(which="both", labelsize=9)
