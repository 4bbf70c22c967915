"""The figures of a search with a solver in the loop."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dimorph.blackbox.search import Search
from dimorph.report.drawing import (
    BLUE,
    GREY,
    ORANGE,
    draw_front,
    finish,
    legend_above,
    loss_axis,
    whole_numbers,
)
from dimorph.report.findings import Panel, Plots

MAX_DOTS = 2000  # beyond which they are drawn as a picture, to keep the page small


def search_plots(search: Search, chosen: int, errors: Sequence[float] | None) -> Plots:
    """Returns the runs, the front with its `chosen` row, and any signed errors of the best."""
    sizes = [candidate.size for candidate in search.front]
    costs = [candidate.cost for candidate in search.front]
    panels: list[Panel] = [
        ("Cost against runs", partial(_draw_runs, search)),
        ("Cost against size", partial(draw_front, sizes, costs, chosen, "cost")),
    ]
    if errors:
        panels.append(("Signed errors of the best", partial(_draw_errors, errors)))
    return Plots(panels)


def _draw_runs(search: Search, axes: Axes) -> None:
    """Draws each run's cost by its proposer, the failures, and the best cost so far."""
    # A trial's cost is NaN until it is known, and infinite if its run failed.
    told = [trial for trial in search.history.trials if not math.isnan(trial.cost)]
    numbers, costs = np.array([(trial.id + 1, trial.cost) for trial in told]).T
    blended, ran = np.array([trial.origin == "blend" for trial in told]), costs < math.inf
    costs[ran] = loss_axis(axes, costs[ran])
    dots = partial(
        axes.plot, ms=3.5 if len(told) < 500 else 2, mew=0, rasterized=len(told) > MAX_DOTS
    )
    for which, colour, label in ((~blended, GREY, "bred"), (blended, BLUE, "blended")):
        if (which & ran).any():
            dots(numbers[which & ran], costs[which & ran], "o", color=colour, label=label)
    if not ran.all():
        # A failure has no cost to draw, so it is a black triangle at 98% of the axes' height.
        top = np.full((~ran).sum(), 0.98)
        dots(numbers[~ran], top, "kv", ms=4, label="failed", transform=axes.get_xaxis_transform())
    least = np.minimum.accumulate(costs[ran])
    axes.step(numbers[ran], least, where="post", color=ORANGE, lw=1.2, label="best")
    whole_numbers(axes)
    legend_above(axes)
    finish(axes, "run", "cost")


def _draw_errors(errors: Sequence[float], axes: Axes) -> None:
    """Draws the signed errors in their order."""
    many = len(errors) > MAX_DOTS
    axes.axhline(0, color=GREY, lw=1)
    style: Any = {"ms": 1 if many else 3, "mew": 0, "alpha": 0.3 if many else 1, "rasterized": many}
    axes.plot(np.arange(1, len(errors) + 1), errors, "o", color=BLUE, **style)
    whole_numbers(axes)
    finish(axes, "place in the bias", "reference − result")
