"""The look that the studies' figures share. It uses no pyplot, so it needs no display."""

from __future__ import annotations

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")


def panels(rows: int, columns: int, *, share_y: bool = False) -> tuple[Figure, list[Axes]]:
    """A figure and its panels, row by row."""
    width = max(3.3 * columns, 8.5 if columns > 1 else 6.5)
    figure = Figure(figsize=(width, 2.9 * rows + 0.9), layout="constrained")
    axes = list(figure.subplots(rows, columns, sharey=share_y, squeeze=False).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="0.92")
        panel.set_axisbelow(True)
    return figure, axes


def draw_runs(panel: Axes, x: np.ndarray, runs: np.ndarray, colour: str, label: str) -> None:
    """The mean of the rows of `runs`, in a band from the lowest to the highest."""
    panel.fill_between(x, runs.min(axis=0), runs.max(axis=0), color=colour, alpha=0.25, lw=0)
    panel.plot(x, runs.mean(axis=0), color=colour, label=label, lw=1.8)


def to_png(figure: Figure) -> bytes:
    """The figure with one legend below it, in which each label stands once."""
    entries = {
        label: handle
        for panel in figure.axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    columns = min(len(entries), int(figure.get_figwidth() / 1.9))
    if entries:
        figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False
        )
    figure.savefig(image := io.BytesIO(), format="png", dpi=100)
    return image.getvalue()
