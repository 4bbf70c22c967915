"""The figures. A line is the mean of the runs, and its band spans them."""

import pandas as pd

from dimorph.studies.recombination.tables import Results, curves, frame
from dimorph.studies.style import lines, to_png

_CURVES = {  # of each figure of fitness against time: what has a line, the titles and the rows
    "setting": ("kind", "b = {b}, G = {G}, N = {N}, m = {m}", 1),
    "figure1": ("kind", "mG = {mG:g}", 1),
    "figure2": ("blocks", "{kind}, m = {m}", 2),
    "remedy": ("kind", "m = {m}, b = {b}", 2),
}


def images(results: Results) -> dict[str, bytes]:
    """Time is logarithmic, since one panel holds runs of 20 generations and of 2,000."""
    whole, figures = frame(results), {}
    whole["blocks"] = whole.b.map("b = {}".format)
    for name in whole.experiment.unique():
        table = whole[whole.experiment == name]
        if name == "remedy":
            table = table.query("b in (2, 10, 25) and mutation_rate in (0.0001, 0.006)")
        if name in _CURVES:
            long = curves(results, table).query("generation > 0")
            long = long.rename(columns={"lowest": "fitness_low", "highest": "fitness_high"})
            figures[name] = lines(
                long, "generation", "fitness", *_CURVES[name], "-", True, xscale="log"
            )
        if name == "information":
            best = table.groupby(["b", "kind", "G"]).bits_per_generation.max().reset_index()
            # MacKay (2003), chapter 19: one bit a generation without sex, and √G with it.
            best["paper"] = (best.G**0.5).where(best.kind == "sexual", 1)
            figures[name] = lines(
                best, "G", "bits_per_generation", "kind", "b = {b}", xscale="log", yscale="log"
            )
        if name == "plateau":
            long = _long(table, "plateau_generations", "diversity_after_plateau")
            figures[name] = lines(long, "N", "value", "blocks", xscale="log", yscale="log")
        if name == "mutation_rates":
            long = _long(table, "generations_to_converge", "final_fitness")
            figures[name] = lines(long, "mG", "value", "kind", "b = {b}, G = {G}", 2, xscale="log")
    return {f"{name}.png": to_png(figure) for name, figure in figures.items()}


def _long(table: pd.DataFrame, *measures: str) -> pd.DataFrame:
    return table.melt(["kind", "blocks", "b", "G", "N", "mG"], measures, "measure")
