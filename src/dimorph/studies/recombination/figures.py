"""The figures. A line is the mean of the runs, and its band spans them."""

from dimorph.studies.recombination.tables import Results, curves, frame
from dimorph.studies.style import lines

# For each figure of fitness against time: what has a line, the titles and the count of rows.
_CURVES: dict = {
    "setting": ("kind", "b = {b}, G = {G}, N = {N}, m = {m}", 1),
    "figure1": ("kind", "mG = {mG:g}", 1),
    "figure2": ("blocks", "{kind}, m = {m}", 2),
    "remedy": ("kind", "m = {m}, b = {b}", 2),
}


def figures_of(results: Results) -> dict:
    """Returns the figures by experiment. Time is logarithmic, as runs take 20 to 2,000 steps."""
    whole = frame(results)
    figures = {}
    whole["blocks"] = whole.b.map("b = {}".format)
    for name, table in whole.groupby("experiment"):
        if name == "remedy":
            table = table.query("b in (2, 10, 25) and mutation_rate in (0.0001, 0.006)")
        if name in _CURVES:
            long = curves(table).query("generation > 0")
            long = long.rename(columns={"lowest": "fitness_low", "highest": "fitness_high"})
            label, title, rows = _CURVES[name]
            figures[name] = lines(
                long, "generation", "fitness", label, title, rows, "-", share_y=True, xscale="log"
            )
        if name == "information":
            best = table.groupby(["b", "kind", "G"]).bits_per_generation.max().reset_index()
            # MacKay (2003), chapter 19: one bit a generation without sex, and √G with it.
            best["paper"] = (best.G**0.5).where(best.kind == "sexual", 1)
            figures[name] = lines(
                best, "G", "bits_per_generation", "kind", "b = {b}", xscale="log", yscale="log"
            )
        if name == "plateau":
            long = table.melt(
                ["blocks", "N"], ["plateau_generations", "diversity_after_plateau"], "measure"
            )
            figures[name] = lines(long, "N", "value", "blocks", xscale="log", yscale="log")
        if name == "mutation_rates":
            long = table.melt(
                ["kind", "b", "G", "mG"], ["generations_to_converge", "final_fitness"], "measure"
            )
            figures[name] = lines(long, "mG", "value", "kind", "b = {b}, G = {G}", 2, xscale="log")
    return figures
