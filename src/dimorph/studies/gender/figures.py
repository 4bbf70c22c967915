"""The paper's Figures 4 to 7, and the figures of the further experiments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dimorph.studies.gender.cells import MAIN
from dimorph.studies.gender.problems import PAPER
from dimorph.studies.gender.tables import final
from dimorph.studies.style import COLOURS, facets, lines

_LARGEST_RATIO = 6  # of two speeds, that the colours tell apart
_COURSES = {
    "diversity": "Distinct fitness values\nin the population (%)",
    "parent_diversity": "Distinct fitness values\namong the parents (count)",
    "males": "Males, who undershoot (%)",
    "rarer_sign": "The rarer sign of the error (%)",
}


def _success(grid: pd.DataFrame, x: str, held: str, wanted: Sequence[int]) -> Any:
    """Draws the success rate at the paper's values of `held`, or else at the study's largest."""
    present = sorted(set(grid[held]))
    # `held` is the column that is fixed within a panel, while `x` varies.
    cells = grid[grid[held].isin(set(wanted) & set(present) or present[-len(wanted) :])]
    title = f"Problem {{problem}}, {held} {{{held}}}"  # `facets` fills the braces that remain
    rows = cells.problem.nunique()
    return lines(cells, x, "success_rate", "method", title, rows, share_y=True, ylim=(-0.02, 1.02))


def _speed(grid: pd.DataFrame) -> Any:
    """Draws a map of GGEP's success speed divided by GEP's."""
    for panel, cells in facets(grid, "Problem {problem}: success speed,\nGGEP ÷ GEP"):
        speeds = cells.pivot_table("success_speed", ["method", "generations"], "population")
        ratios = speeds.loc["ggep"] / speeds.loc["gep"]
        shades = ratios.clip(1 / _LARGEST_RATIO, _LARGEST_RATIO)
        # The scale reaches further, so that the text stays legible on the darkest shade.
        panel.imshow(shades, "PiYG", "log", vmin=1 / 18, vmax=18, origin="lower", aspect="auto")
        for (row, column), ratio in np.ndenumerate(ratios):
            label = f"{ratio:.1f}".replace("nan", "–").replace("inf", "∞")
            panel.text(column, row, label, ha="center", va="center", size=8)
        panel.set_xticks(range(ratios.shape[1]), ratios.columns, size=8)
        panel.set_yticks(range(len(ratios)), ratios.index)
        panel.set(xlabel="Population", ylabel="Generations")
        panel.grid(False)
    return panel.figure


def _methods(cells: pd.DataFrame) -> Any:
    """Draws each method's success rate, against a line at GGEP's. Problem 1 is too easy to tell."""
    cells = cells[cells.problem != "1"] if cells.problem.nunique() > 1 else cells
    # Only the populations at which a further method was run are shown.
    cells = cells[cells.population.isin(cells.population[~cells.method.isin(MAIN)])]
    for panel, group in facets(cells, "Problem {problem}, population {population}"):
        panel.hlines(group.method, group.success_rate_low, group.success_rate_high, COLOURS[0])
        panel.plot(group.success_rate, group.method, "o", color=COLOURS[0])
        for rate in group.success_rate[group.method == "ggep"]:
            panel.axvline(rate, color="0.6", lw=1, zorder=1)
        panel.set(xlim=(0, 1.03), xlabel="Success rate")
    panel.invert_yaxis()
    return panel.figure


def figures_of(summary: pd.DataFrame, courses: pd.DataFrame) -> dict[str, Any]:
    """Draws each figure for which the study has the cells, and returns them by name."""
    exact = summary[summary.problem.isin(PAPER)]
    grid = exact[exact.method.isin(MAIN)]
    figures, title = {}, "Problem {problem}"
    if len(grid):
        figures["figure4"] = _success(grid, "population", "generations", (50, 100, 200, 300))
        figures["figure5"] = _success(grid, "generations", "population", (60, 80, 140, 200))
        if {"gep", "ggep"} <= set(grid.method):
            figures["figure6"] = _speed(grid)
        figures["figure7"] = lines(
            final(grid), "population", "mean_best_fitness", "method", title, yscale="log"
        )
    if len(grid) < len(exact):  # there are methods beyond the main three
        figures["methods"] = _methods(final(exact))
    if len(courses):
        long = courses.melt(["problem", "method", "generation"], [*_COURSES], "measure")
        long = long.replace({"measure": _COURSES}).sort_values("problem", kind="stable")
        rows = long.problem.nunique()
        figures["courses"] = lines(long, "generation", "value", "method", title, rows, "-")
    return figures
