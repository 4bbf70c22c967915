"""What is said about a search with a solver in the loop."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dimorph.blackbox.history import Trial
from dimorph.blackbox.search import Search
from dimorph.report import drawing
from dimorph.report.drawing import BLUE, GREY, ORANGE, finish
from dimorph.report.findings import Draw, Equations, Findings, Listing, Plots, Sections, Sentences

MAX_DOTS = 2000  # beyond which they are drawn as a picture, to keep the page small


def search_findings(search: Search, title: str) -> Findings:
    """Returns the chosen formulas, the front, and figures of how the search went."""
    best, chosen, front = search.best, search.chosen, search.front
    assert best and chosen
    told = [trial for trial in search.history.trials if not math.isnan(trial.cost)]
    sizes, costs, index = [c.size for c in front], [c.cost for c in front], front.index(chosen)
    panels: list[tuple[str, Draw]] = [
        ("Cost against runs", partial(_draw_runs, told)),
        ("Cost against size", partial(drawing.draw_front, sizes, costs, index, "cost")),
    ]
    lines = [f"Size {chosen.size}; cost {chosen.cost:.6g}."]
    if chosen is not best:
        lines.append(
            f"The best, of size {best.size}, costs {best.cost:.6g}: the same within the noise."
        )
    lines.append(
        f"{search.told:,} runs with seed {search.seed}, of which {search.failed:,} failed."
    )
    if best.bias:
        panels.append(("Signed errors of the best", partial(_draw_errors, best.bias)))
    else:
        lines.append("The solver gave no signed errors. With them, a search needs far fewer runs.")
    rows = [
        {"size": str(candidate.size), "cost": f"{candidate.cost:.4g}"}
        | {"formula": "\n".join(f"{name} = {right}" for name, right in candidate.formulas.items())}
        for candidate in front
    ]
    table, remark = Listing(rows, index), "Each formula costs less than every smaller one."
    sections: Sections = {"The runs": [Plots(panels)], "The front": [Sentences([remark]), table]}
    return Findings(title, table, [Equations(chosen.formulas), Sentences(lines)], sections.copy)


def _draw_runs(told: Sequence[Trial], axes: Axes) -> None:
    """Draws each run's cost by its proposer, the failures, and the best cost so far."""
    numbers, costs = np.array([(trial.id + 1, trial.cost) for trial in told]).T
    blended, ran = np.array([trial.origin == "blend" for trial in told]), costs < math.inf
    costs[ran] = drawing.loss_axis(axes, costs[ran])
    dots = partial(
        axes.plot, ms=3.5 if len(told) < 500 else 2, mew=0, rasterized=len(told) > MAX_DOTS
    )
    for which, colour, label in ((~blended, GREY, "bred"), (blended, BLUE, "blended")):
        if (which & ran).any():
            dots(numbers[which & ran], costs[which & ran], "o", color=colour, label=label)
    if not ran.all():
        top = np.full((~ran).sum(), 0.98)
        dots(numbers[~ran], top, "kv", ms=4, label="failed", transform=axes.get_xaxis_transform())
    least = np.minimum.accumulate(costs[ran])
    axes.step(numbers[ran], least, where="post", color=ORANGE, lw=1.2, label="best")
    drawing.whole_numbers(axes)
    drawing.legend_above(axes)
    finish(axes, "run", "cost")


def _draw_errors(errors: Sequence[float], axes: Axes) -> None:
    """Draws the signed errors in their order."""
    many = len(errors) > MAX_DOTS
    axes.axhline(0, color=GREY, lw=1)
    style: Any = {"ms": 1 if many else 3, "mew": 0, "alpha": 0.3 if many else 1, "rasterized": many}
    axes.plot(np.arange(1, len(errors) + 1), errors, "o", color=BLUE, **style)
    drawing.whole_numbers(axes)
    finish(axes, "place in the bias", "reference − result")
