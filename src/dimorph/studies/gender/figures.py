"""The paper's Figures 4 to 7, and the figures of the further experiments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from dimorph.studies.gender.diversity import MEASURES
from dimorph.studies.gender.methods import MAIN, METHODS, PARTS
from dimorph.studies.gender.problems import PAPER
from dimorph.studies.gender.tables import final
from dimorph.studies.style import COLOURS, panels, to_png

_COLOURS = dict(zip([*MAIN, *PARTS], [*COLOURS, "0.55", "0.1"], strict=True))


def _present(values: Iterable[int], wanted: Sequence[int]) -> list[int]:
    """The paper's choice of values where the study has them, and otherwise its largest."""
    have = sorted(set(values))
    return [value for value in wanted if value in have] or have[-len(wanted) :]


def _draw(panel: Axes, cells: pd.DataFrame, x: str, y: str, scale: float = 1) -> None:
    """A line for each method, in the band of its 95% interval."""
    for method in MAIN:
        if len(own := cells[cells.method == method]):
            low, high, colour = scale * own[f"{y}_low"], scale * own[f"{y}_high"], _COLOURS[method]
            panel.fill_between(own[x], low, high, color=colour, alpha=0.15, lw=0)
            panel.plot(own[x], scale * own[y], "o-", ms=3, color=colour, label=MAIN[method].label)
    panel.set_xlabel(x.capitalize())


def _success(grid: pd.DataFrame, x: str, by: str, values: list[int]) -> Figure:
    problems = grid.problem.unique()
    figure, axes = panels(len(problems), len(values), share_y=True)
    for panel, (problem, value) in zip(axes, product(problems, values), strict=True):
        _draw(panel, grid[(grid.problem == problem) & (grid[by] == value)], x, "success_rate", 100)
        held = f"{value} generations" if by == "generations" else f"population {value}"
        panel.set(title=f"Problem {problem}, {held}", ylim=(-2, 102))
    for panel in axes[:: len(values)]:
        panel.set_ylabel("Success rate (%)")
    return figure


def _speed(grid: pd.DataFrame) -> Figure:
    figure, axes = panels(1, grid.problem.nunique())
    figure.set_figwidth(4.4 * len(axes) + 1)
    for panel, (problem, cells) in zip(axes, grid.groupby("problem"), strict=True):
        ggep, gep = (
            cells[cells.method == method].pivot_table("success_speed", "generations", "population")
            for method in ("ggep", "gep")
        )
        ratios = (ggep / gep).to_numpy()
        shown = np.clip(ratios, 1 / 6, 6)
        image = panel.imshow(
            shown, cmap="PiYG", norm=LogNorm(1 / 6, 6), origin="lower", aspect="auto"
        )
        for (row, column), ratio in np.ndenumerate(ratios):
            label = "–" if np.isnan(ratio) else "∞" if np.isinf(ratio) else f"{ratio:.1f}"
            colour = "white" if abs(np.log(shown[row, column])) > 1.2 else "black"
            panel.text(column, row, label, ha="center", va="center", size=8, color=colour)
        panel.set_xticks(range(gep.shape[1]), gep.columns)
        panel.set_yticks(range(gep.shape[0]), gep.index)
        panel.set(title=f"Problem {problem}", xlabel="Population", ylabel="Generations")
        panel.grid(False)
    bar = figure.colorbar(image, ax=axes, label="Success speed, GGEP ÷ GEP")
    bar.set_ticks([0.25, 0.5, 1, 2, 4], labels=["¼", "½", "1", "2", "4"])
    bar.ax.yaxis.set_minor_locator(NullLocator())
    return figure


def _fitness(grid: pd.DataFrame) -> Figure:
    figure, axes = panels(1, grid.problem.nunique())
    for panel, (problem, cells) in zip(axes, final(grid).groupby("problem"), strict=True):
        _draw(panel, cells, "population", "mean_best_fitness")
        panel.set_title(f"Problem {problem}")
        if problem != "3" and (cells.mean_best_fitness > 0).any():
            panel.set_yscale("log")
    axes[0].set_ylabel("Mean best fitness")
    return figure


def _methods(cells: pd.DataFrame) -> Figure:
    """Every method's success rate, against a line at GGEP's."""
    cells = cells[cells.problem != "1"] if cells.problem.nunique() > 1 else cells
    further = cells[~cells.method.isin(MAIN)]
    groups = list(
        cells[cells.population.isin(further.population)].groupby(["problem", "population"])
    )
    names = [name for name in METHODS if name in set(cells.method)]
    figure, axes = panels(1, len(groups), share_y=True)
    figure.set_figheight(1.6 + 0.27 * len(names))
    for panel, ((problem, population), own) in zip(axes, groups, strict=True):
        rates = 100 * own.set_index("method").filter(like="success_rate")
        for name, (rate, low, high) in zip(rates.index, rates.to_numpy(), strict=True):
            kind = 0 if name in MAIN else 1 if name in PARTS else 2
            label = ("Main methods", "One part off", "The outlook")[kind]
            row, colour = names.index(name), ("0.25", *COLOURS[3:5])[kind]
            panel.plot([low, high], [row, row], color=colour)
            panel.plot(rate, row, "o", color=colour, label=label)
            if name == "ggep":
                panel.axvline(rate, color="0.6", lw=1, zorder=1)
        panel.set(title=f"Problem {problem}, population {population}", xlim=(0, 103))
        panel.set_xlabel("Success rate (%)")
    axes[0].set_yticks(range(len(names)), [METHODS[name].label for name in names])
    axes[0].invert_yaxis()
    return figure


def _courses(courses: pd.DataFrame) -> Figure:
    problems = courses.problem.unique()
    figure, axes = panels(len(problems), len(MEASURES))
    for panel, (problem, measure) in zip(axes, product(problems, MEASURES), strict=True):
        for method, own in courses[courses.problem == problem].groupby("method", sort=False):
            name = str(method)
            smooth = own[measure].rolling(5, center=True, min_periods=1).mean()
            label, width = METHODS[name].label, 2.2 if name in MAIN else 1.0
            panel.plot(own.generation, smooth, color=_COLOURS[name], label=label, lw=width)
        panel.set(title=f"Problem {problem}", xlabel="Generation", ylabel=MEASURES[measure])
        if measure == "parent_diversity":
            panel.set_yscale("log")
            panel.set_yticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
            panel.yaxis.set_minor_locator(NullLocator())
        else:
            panel.set_ylim(bottom=0)
    return figure


def images(summary: pd.DataFrame, courses: pd.DataFrame) -> dict[str, bytes]:
    """Each figure for which the study has the cells, by its file's name."""
    exact, figures = summary[summary.problem.isin(PAPER)], {}
    if len(grid := exact[exact.method.isin(MAIN)]):
        generations = _present(grid.generations, (50, 100, 200, 300))
        figures["figure4"] = _success(grid, "population", "generations", generations)
        populations = _present(grid.population, (60, 80, 140, 200))
        figures["figure5"] = _success(grid, "generations", "population", populations)
        if {"gep", "ggep"} <= set(grid.method):
            figures["figure6"] = _speed(grid)
        figures["figure7"] = _fitness(grid)
    if len(grid) < len(exact):
        figures["methods"] = _methods(final(exact))
    if len(courses):
        figures["courses"] = _courses(courses)
    return {f"{name}.png": to_png(figure) for name, figure in figures.items()}
