"""The report on a search with a solver in the loop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from html import escape
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from dimorph.blackbox.history import Trial
from dimorph.blackbox.search import Candidate, Search
from dimorph.formula.export.mathml import to_mathml
from dimorph.io.files import PathLike
from dimorph.io.overwriting import REPORT, write_output
from dimorph.report import markup, page
from dimorph.report.plots import BLUE, GREY, ORANGE, finish

MAX_DOTS = 2000  # beyond which they are drawn as a picture, to keep the page small


def write_search_report(path: PathLike, search: Search, title: str) -> None:
    best, chosen, front = search.best, search.chosen, search.front
    assert best and chosen
    told = [trial for trial in search.history.trials if not math.isnan(trial.cost)]
    figures = [
        page.figure("Cost against runs", partial(_draw_runs, told)),
        page.figure("Cost against size", partial(_draw_front, front, chosen)),
    ]
    summary = [f"Size {chosen.size}; cost {chosen.cost:.6g}."]
    if chosen is not best:
        summary.append(
            f"The best, of size {best.size}, costs {best.cost:.6g}: the same within the noise."
        )
    summary.append(
        f"{search.told:,} runs with seed {search.seed}, of which {search.failed:,} failed."
    )
    if best.bias:
        figures.append(page.figure("Signed errors of the best", partial(_draw_errors, best.bias)))
    else:
        summary.append(
            "The solver gave no signed errors. With them, a search needs far fewer runs."
        )
    typeset = (to_mathml(f.tree, f.variables, name) for name, f in chosen.formulas.items())
    body = f"""<div class="equation">
{"".join(f'<div class="hanging">{line}</div>' for line in typeset)}
</div>
{markup.paragraph(summary)}
<div class="figures">{"".join(figures)}</div>
<h2>The front</h2>
<p>Each formula costs less than every smaller one.</p>
<div class="scroll">{_table(front, chosen)}</div>"""
    write_output(path, page.document(title, body), REPORT)


def _table(front: Sequence[Candidate], chosen: Candidate) -> str:
    left = 'style="text-align:left"'
    rows = [f"<thead><tr><th>size</th><th>cost</th><th {left}>formula</th></tr></thead><tbody>"]
    for c in front:
        lines = "<br>".join(escape(f"{name} = {text}") for name, text in c.texts.items())
        marks = ' class="chosen" style="font-weight:bold"' * (c is chosen)
        arrow = "▸ " * (c is chosen)
        cells = f"<td>{arrow}{c.size}</td><td>{c.cost:.4g}</td><td {left}><code>{lines}</code></td>"
        rows.append(f"<tr{marks}>{cells}</tr>")
    return f"<table>{''.join(rows)}</tbody></table>"


def _cost_axis(axes: Axes, costs: np.ndarray) -> np.ndarray:
    """The costs as shown: a zero has no place on a logarithmic axis, so it goes just below."""
    if costs.min() < 0 or not costs.any():
        return costs
    axes.set_yscale("log")
    return np.maximum(costs, costs[costs > 0].min() / 10)


def _draw_runs(told: Sequence[Trial], axes: Axes) -> None:
    numbers, costs = np.array([(trial.id + 1, trial.cost) for trial in told]).T
    blended, ran = np.array([trial.origin == "blend" for trial in told]), costs < math.inf
    costs[ran] = _cost_axis(axes, costs[ran])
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
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, nbins=6))
    where: Any = {
        "loc": "lower center",
        "bbox_to_anchor": (0.5, 1),
        "ncols": 4,
        "columnspacing": 0.6,
    }
    axes.legend(frameon=False, fontsize=8, handletextpad=0.3, handlelength=1.2, **where)
    finish(axes, "run", "cost")


def _draw_front(front: Sequence[Candidate], chosen: Candidate, axes: Axes) -> None:
    costs = _cost_axis(axes, np.array([candidate.cost for candidate in front]))
    axes.step([c.size for c in front], costs, "o-", where="post", color=BLUE, ms=3.5, lw=1)
    at = chosen.size, costs[front.index(chosen)]
    axes.plot(*at, "o", mfc="none", mec=ORANGE, ms=11, mew=2, label="chosen")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, nbins=7))
    axes.legend(frameon=False, fontsize=9)
    finish(axes, "size", "cost")


def _draw_errors(errors: Sequence[float], axes: Axes) -> None:
    many = len(errors) > MAX_DOTS
    axes.axhline(0, color=GREY, lw=1)
    style: Any = {"ms": 1 if many else 3, "mew": 0, "alpha": 0.3 if many else 1, "rasterized": many}
    axes.plot(np.arange(1, len(errors) + 1), errors, "o", color=BLUE, **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, nbins=5))
    finish(axes, "place in the bias", "reference − result")
