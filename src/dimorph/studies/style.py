"""The look that the studies' figures share. It uses no pyplot, so it needs no display."""

import io
import math
import re
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "0.55", "0.1")
THEORIES = {  # the columns that hold a theory's curve, each with its dashes and its label
    "paper": (":", "The paper's equations"),
    "paper_mended": ("-.", "With the least repair"),
    "corrected": ("--", "Corrected theory"),
}


def facets(
    table: pd.DataFrame, title: str, rows: int = 1, share_y: bool = True
) -> Iterator[tuple[Axes, pd.DataFrame]]:
    """Yields a panel of one new figure, and its rows, for each title that the format gives.

    If the table has the column `measure`, each of those gets its own panels.
    """
    # The names in the title's braces are the columns to group by.
    groups = table.groupby([*re.findall(r"{(\w+)", title), *table.filter(["measure"])], sort=False)
    columns = math.ceil(len(groups) / rows)
    inches = max(3.3 * columns, 7.5), 2.9 * rows + 0.9  # with room for the legend
    figure = Figure(inches, layout="constrained")
    panels = figure.subplots(rows, columns, sharey=share_y, squeeze=False).flat
    for panel, (_, group) in zip(panels, groups, strict=False):
        panel.spines[["top", "right"]].set_visible(False)
        panel.set(axisbelow=True, title=title.format_map(group.iloc[0]))
        panel.grid(color="0.92")
        yield panel, group


def lines(
    table: pd.DataFrame,
    x: str,
    y: str,
    label: str,
    title: str = "",
    rows: int = 1,
    style: str = "o-",
    share_y: bool = False,
    **axes: Any,
) -> Any:
    """Returns a figure with a line for each value of `label`, in any band from y_low to y_high."""
    colours = dict(zip(table[label].unique(), cycle(COLOURS)))
    for panel, group in facets(table, title, rows, share_y):
        for name, line in group.groupby(label, sort=False):
            panel.plot(line[x], line[y], style, ms=3, color=colours[name], label=name)
            if f"{y}_low" in line:
                band = line[f"{y}_low"], line[f"{y}_high"]
                panel.fill_between(line[x], *band, color=colours[name], alpha=0.2, lw=0)
            for theory, curve in line.filter([*THEORIES]).dropna(axis=1).items():
                dashes, words = THEORIES[str(theory)]
                panel.plot(line[x], curve, dashes, color="black", lw=0.8, label=words)
        panel.set(xlabel=_in_words(x), ylabel=_in_words(group.iloc[0].get("measure", y)))
        if (group[y] > 0).any():  # else there is nothing to put on a logarithmic axis
            panel.set(**axes)
    return panel.figure


def _in_words(column: str) -> str:
    """Turns a column's name into an axis label. A symbol such as mG stays as it is."""
    return column.replace("_", " ").capitalize() if len(column) > 2 else column


def to_png(figure: Any) -> bytes:
    """Renders the figure with one legend below it, in which each label stands once."""
    entries = {
        line.get_label(): line
        for panel in figure.axes
        for line in panel.get_legend_handles_labels()[0]
    }
    columns = int(figure.get_figwidth() / 1.9)  # an entry takes about 1.9 inches
    figure.legend(
        handles=entries.values(), loc="outside lower center", ncols=columns, frameon=False
    )
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return image.getvalue()
