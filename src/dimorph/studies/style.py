"""The look that the studies' figures share. It uses no pyplot, so it needs no display."""

from __future__ import annotations

import io
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "0.55", "0.1")
# The columns that hold a theory's curve.
DASHES = {"The paper's equations": ":", "With the least repair": "-.", "Corrected theory": "--"}


def facets(
    table: pd.DataFrame, by: list[str], title: str, rows: int = 1, share_y: bool = True
) -> Iterator[tuple[Axes, pd.DataFrame]]:
    """A panel of one new figure for each group of rows. `title` is a format of the columns."""
    groups = table.groupby(by, sort=False)
    columns = -(-len(groups) // rows)
    figure = Figure(figsize=(max(3.3 * columns, 7.5), 2.9 * rows + 0.9), layout="constrained")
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
    by: list[str],
    title: str,
    rows: int = 1,
    style: str = "o-",
    **axes: Any,
) -> Any:
    """A figure with a line for each `label`, in the band from y_low to y_high if there is one.

    A `y` of "value" stands for several measures, each named by the column `measure`.
    """
    colours = dict(zip(table.label.unique(), cycle(COLOURS)))
    for panel, group in facets(table, by, title, rows, share_y=y != "value"):
        for label, line in group.groupby("label", sort=False):
            panel.plot(line[x], line[y], style, ms=3, color=colours[label], label=label)
            if f"{y}_low" in line:
                band = line[f"{y}_low"], line[f"{y}_high"]
                panel.fill_between(line[x], *band, color=colours[label], alpha=0.2, lw=0)
            for name, dashes in DASHES.items():
                if name in line and line[name].notna().any():
                    panel.plot(line[x], line[name], dashes, color="black", lw=0.8, label=name)
        measure = group.measure.iloc[0] if y == "value" else y
        panel.set(xlabel=_in_words(x), ylabel=_in_words(measure))
        if (group[y] > 0).any():  # else there is nothing to put on a logarithmic axis
            panel.set(**axes)
    return panel.figure


def _in_words(column: str) -> str:
    """A symbol such as mG stays as it is."""
    return column.replace("_", " ").capitalize() if len(column) > 2 else column


def to_png(figure: Any) -> bytes:
    """The figure with one legend below it, in which each label stands once."""
    entries = {
        label: handle
        for panel in figure.axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    columns = int(figure.get_figwidth() / 1.9)
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False
    )
    figure.savefig(image := io.BytesIO(), format="png", dpi=100)
    return image.getvalue()
