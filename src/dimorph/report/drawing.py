"""What all figures share. They use no global state of Matplotlib, and open no window."""

import io
import math
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import Formatter, LogLocator, MaxNLocator, NullFormatter, ScalarFormatter
from numpy.typing import ArrayLike, NDArray

from dimorph.report.findings import Plots

BLUE, ORANGE, GREY, RED = "#2563a8", "#d9601c", "#8a94a0", "#b3202c"
MOST_NAMED = 20  # colours in a legend
_PANEL = np.array([3.9, 3.0])  # inches
_MOST_ACROSS = 3  # panels
_LEGEND = 1.0  # inches
_ON_SCREEN = 1.2  # times the size in print
_PRINT_DPI = 300
_CROWDED = 0.3  # of a linear axis, within which half the values then lie
_FEW_DECADES = 2  # on an axis, which then has labels at 2 and 5 too
_LONGEST_LABEL = 40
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
    """One figure with all the panels, for the user to show or to change."""
    if "matplotlib.pyplot" not in sys.modules and "ipykernel" not in sys.modules:
        return _drawn(plots, Figure(), _ON_SCREEN)
    from matplotlib import pyplot  # only its figures appear in a notebook or with show()

    figure = pyplot.figure()
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)  # or the notebook would show it twice
    return _drawn(plots, figure, _ON_SCREEN)


def to_file(blocks: Sequence[Plots], suffix: str) -> bytes:
    """A PDF has a page for each panel. A picture has those of the first block, side by side."""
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


def _drawn(plots: Plots, figure: Figure, zoom: float = 1.0) -> Figure:
    across = min(len(plots.panels), _MOST_ACROSS)
    down = math.ceil(len(plots.panels) / across)
    width, height = zoom * _PANEL * (across, down)
    size = width + (_LEGEND if plots.legend else 0), height
    figure.set(size_inches=size, layout_engine="constrained")
    for place, (_, draw) in enumerate(plots.panels, start=1):
        with np.errstate(all="ignore"):
            draw(figure.add_subplot(down, across, place))
    if plots.legend:
        heading, colour_of = plots.legend
        keys = [key(colour, label) for label, colour in colour_of.items()]
        figure.legend(
            handles=keys, title=_literal(heading), loc="outside right upper", **_LEGEND_STYLE
        )
    return figure


def colours(count: int) -> list[str]:
    """So many that can be told apart, or else a gradient."""
    if count > MOST_NAMED:
        return [*map(to_hex, colormaps["turbo"](np.linspace(0.1, 0.9, count).round(1)))]
    dark, light = (4, 8, 18, 10, 12, 14, 16, 6), range(1, 20, 2)
    return [BLUE, ORANGE, *(to_hex(colormaps["tab20"](k)) for k in (*dark, *light))][:count]


def key(colour: str, label: str) -> Line2D:
    """A legend's entry for dots."""
    return Line2D([], [], color=colour, marker="o", ls="", label=_literal(label))


def _literal(text: str) -> str:
    """Shortened, and not to be read as mathematics."""
    short = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
    return short.replace("$", r"\$")


def legend_above(axes: Axes, keys: Sequence[Any] = ()) -> None:
    """In one line. By default it has all that was drawn with a label."""
    keys = keys or axes.get_legend_handles_labels()[0]
    axes.legend(
        handles=keys, ncols=len(keys), loc="lower center", bbox_to_anchor=(0.5, 1), **_LEGEND_STYLE
    )


def set_scale(axes: Axes, axis: str, values: NDArray, ratio: float = 30) -> None:
    """Logarithmic where the values span this ratio, and a linear axis would crowd them.

    On x, a zero such as a control's dose is set a short way before the rest.
    """
    positive = np.unique(values[np.isfinite(values) & (values > 0)])
    if len(positive) < 2 or values.min() < 0 or (axis == "y" and values.min() == 0):
        return
    least, middle, greatest = np.percentile(positive, [0, 50, 100])
    if greatest < ratio * least or middle - least > _CROWDED * (greatest - least):
        return
    if values.min() == 0:
        decade = 10 ** np.floor(np.log10(least) + 0.3)  # the first tick, at most twice the least
        axes.set_xscale("symlog", linthresh=decade, linscale=0.4, subs=range(2, 10))
    else:
        axes.set(**{f"{axis}scale": "log"})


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
    axes.plot(
        sizes[chosen], shown[chosen], "o", label="chosen", mfc="none", mec=ORANGE, ms=11, mew=2
    )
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
    axes.set_xlabel(_literal(x_label), usetex=False)
    axes.set_ylabel(_literal(y_label), usetex=False)
    for axis in (axes.xaxis, axes.yaxis):
        if isinstance(axis.get_major_formatter(), ScalarFormatter):
            axis.set_major_formatter(_Whole())
        elif (
            axis.get_scale() == "log" and np.ptp(np.log10(axis.get_view_interval())) < _FEW_DECADES
        ):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    if axes.get_xscale() == "linear":
        low, high = axes.get_xlim()
        axes.locator_params("x", nbins=5 if abs(low) < 1e4 * abs(high - low) else 2)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e9ed", lw=0.6)
    axes.set_axisbelow(True)
    axes.tick_params(which="both", labelsize=9)
