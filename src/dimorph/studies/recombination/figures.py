"""The figures. A line is the mean of the runs, and its band spans them."""

from __future__ import annotations

from typing import Any

import pandas as pd

from dimorph.studies.recombination.experiments import Results
from dimorph.studies.recombination.outcome import Outcome
from dimorph.studies.recombination.predictions import VERSIONS
from dimorph.studies.recombination.tables import best_information, curves, frame
from dimorph.studies.style import lines, to_png

# Of each figure of fitness against time: what has a line, what has a panel, the title and the rows.
_CURVES = {
    "setting": ("kind", ["b"], "b = {b}, G = {G}, N = {N}, m = {m}", 1),
    "figure1": ("kind", ["mG"], "mG = {mG:g}", 1),
    "figure2": ("b", ["kind", "m"], "{kind}, m = {m}", 2),
    "remedy": ("kind", ["m", "b"], "b = {b}, m = {m}", 2),
}


def _figure(name: str, outcomes: list[Outcome]) -> Any:
    table = frame(outcomes).assign(label=lambda table: table.kind)
    if name in _CURVES:
        return _fitness(table, outcomes, *_CURVES[name], few=name == "remedy")
    if name == "information":
        best = best_information(table).assign(**{VERSIONS["paper"]: _information_by_theory})
        return lines(best, "G", "bits_per_generation", ["b"], "", xscale="log", yscale="log")
    if name == "plateau":
        table["label"] = table.b.map("b = {}".format)
        measures = ["plateau_generations", "diversity_after_plateau"]
        long = table.melt(["label", "N"], measures, "measure")
        return lines(long, "N", "value", ["measure"], "", xscale="log", yscale="log")
    measures = ["generations_to_converge", "final_fitness"]
    long = table.melt(["label", "b", "G", "mG"], measures, "measure")
    return lines(long, "mG", "value", ["measure", "b", "G"], "b = {b}, G = {G}", 2, xscale="log")


def _fitness(
    table: pd.DataFrame,
    outcomes: list[Outcome],
    line: str,
    by: list[str],
    title: str,
    rows: int,
    few: bool,
) -> Any:
    """Time is logarithmic, since one panel holds runs of 20 generations and of 2,000."""
    if few:
        table = table.query("b in (2, 10, 25) and mutation_rate in (0.0001, 0.006)")
    table = table.assign(label=table.b.map("b = {}".format) if line == "b" else table.kind)
    each = pd.concat({k: curves(outcomes[k])[1:] for k in table.index}).droplevel(1)
    names = VERSIONS | {"lowest": "fitness_low", "highest": "fitness_high"}
    long = table[["label", "kind", "b", "G", "N", "m", "mG"]].join(each.rename(columns=names))
    return lines(long, "generation", "fitness", by, title, rows, "-", xscale="log")


def _information_by_theory(table: pd.DataFrame) -> Any:
    """MacKay (2003), chapter 19: one bit a generation without sex, and √G with it."""
    return (table.G**0.5).where(table.crossover != "none", 1)


def images(results: Results) -> dict[str, bytes]:
    names = [
        name for name in results if name in (*_CURVES, "information", "plateau", "mutation_rates")
    ]
    return {f"{name}.png": to_png(_figure(name, results[name])) for name in names}
