"""The results as tables, to print and to save."""

import math
from functools import lru_cache

import numpy as np
import pandas as pd

from dimorph.studies.recombination import corrected, theory
from dimorph.studies.recombination.model import Setting
from dimorph.studies.recombination.outcome import Outcome, summarize

Results = list[tuple[str, Outcome]]  # each with its experiment

KINDS = {"none": "asexual", "uniform": "sexual", "block": "sexual, whole blocks"}
BEARABLE = 0.75  # a final fitness halfway from chance to the optimum
VERSIONS = ["paper", "paper_mended", "corrected"]  # of the theory
MOST_BLOCKS = 10_000  # past this, the recursion on the distribution outlasts the simulation

_TIME = "generations to 99% of the optimum, or (the final fitness)"
_PLATEAU = "Generations to a fitness of 0.6, from"
_PIVOTS = (  # the experiment, the title, the rows, the columns and the values
    ("figure1", f"Figure 1, linear fitness: {_TIME}", "kind", "mG", "result"),
    ("figure2", f"Figure 2, parity blocks: {_TIME}", "kind m", "b", "result"),
    ("fixed_mb", f"A fixed m·b: {_TIME}", "kind mb", "b", "result"),
    ("information", "Bits gained a generation, at the best m", "kind", "G", "bits_per_generation"),
    ("plateau", f"{_PLATEAU} random genomes", "N", "b", "plateau_generations"),
    ("plateau", "Diversity at that time", "N", "b", "diversity_after_plateau"),
    ("clones", f"{_PLATEAU} clones", "N", "b", "plateau_generations"),
    ("clones", "Diversity at that time", "N", "b", "diversity_after_plateau"),
    ("no_mutation", f"No mutation: {_TIME}", "kind", "b", "result"),
    ("remedy", f"Crossover of whole blocks: {_TIME}", "kind m", "b", "result"),
)


@lru_cache
def predict(setting: Setting) -> dict[str, np.ndarray]:
    """Returns the curve of each version of the theory that covers the setting.

    "paper_mended" divides equation 5's step by G, and starts equations 11 to 16 with the
    imbalance of α and β that a random population has.
    """
    if setting.clones or setting.blocks > MOST_BLOCKS:
        return {}
    G, N, generations = setting.blocks, setting.population, setting.generations
    rate = corrected.block_flip_rate(setting.block, setting.mutation_rate)
    curves = {}
    if setting.crossover == "none":
        if setting.block == 1:
            curves["paper"] = theory.iterate(generations, theory.asexual_step, G, rate)
        curves["corrected"] = corrected.asexual(G, rate, N, generations)
    elif setting.block == 1 or setting.crossover == "block":  # a whole block acts as one bit
        if setting.block == 1:
            curves["paper"] = theory.iterate(generations, theory.sexual_step_as_printed, G)
            curves["paper_mended"] = theory.iterate(generations, theory.sexual_step, G)
        curves["corrected"] = corrected.sexual_linear(G, rate, N, generations)
    elif setting.block == 2:
        curves["paper"] = theory.sexual_pairs(G, generations)
        # Among N random genomes, α − β has the variance 0.5/N.
        curves["paper_mended"] = theory.sexual_pairs(G, generations, math.sqrt(0.5 / N))
        curves["corrected"] = corrected.sexual_pairs(G, setting.mutation_rate, N, generations)
    return curves


def summaries(results: Results) -> list[dict]:
    """Returns each outcome's experiment, setting and measures."""
    return [{"experiment": name, **summarize(outcome)} for name, outcome in results]


def frame(results: Results) -> pd.DataFrame:
    """Tabulates the summaries, with the paper's symbols, each result as text, and its outcome."""
    table = pd.DataFrame(summaries(results))
    # A measure that is None in every row would not be taken for a number.
    table = table.astype(dict.fromkeys(table.filter(regex="^generations_|plateau|bits"), float))
    time = table.generations_to_converge.map("{:.0f}".format, na_action="ignore")
    return table.assign(
        kind=table.crossover.map(KINDS),
        b=table.block,
        G=table.genome_length,
        N=table.population,
        m=table.mutation_rate.map("{:g}".format),
        mb=(table.mutation_rate * table.block).map("{:g}".format),
        mG=(table.mutation_rate * table.genome_length).round(9),
        result=time.astype(object).fillna(table.final_fitness.map("({:.3f})".format)),
        outcome=np.array([outcome for _, outcome in results]),
    )


def curves(table: pd.DataFrame) -> pd.DataFrame:
    """Repeats these rows of a `frame` for each generation, with the theories' curves."""
    by_row = {}
    for row, outcome in table.outcome.items():
        columns = {
            "generation": range(outcome.setting.generations + 1),
            "fitness": outcome.fitness.mean(axis=0),
            "lowest": outcome.fitness.min(axis=0),
            "highest": outcome.fitness.max(axis=0),
            "diversity": outcome.diversity.mean(axis=0),
        }
        theories = dict.fromkeys(VERSIONS, np.nan) | predict(outcome.setting)
        by_row[row] = pd.DataFrame(columns | theories).round(6)
    return table.join(pd.concat(by_row).droplevel(1))  # joins on the frame's row alone


def theory_gaps(curves: pd.DataFrame) -> pd.DataFrame:
    """Returns each theory's largest distance from the mean of the runs."""
    gaps = curves[VERSIONS].sub(curves.fitness, axis=0).abs().round(6)
    return gaps.groupby([curves.kind, curves.b, curves.m], sort=False).max().dropna(how="all")


def _rate_limits(ladder: pd.DataFrame) -> pd.Series:
    """Returns the best mG of a series, and the highest bearable, interpolated in its logarithm."""
    converged = ladder.dropna(subset="generations_to_converge")
    fastest = converged.nsmallest(1, "generations_to_converge")
    highest = np.nan
    if len(borne := np.flatnonzero(ladder.final_fitness >= BEARABLE)):
        around = ladder.iloc[borne[-1] :].head(2)  # the last rate that is borne, and the next
        # The fitness falls as mG grows, and np.interp needs rising values, hence the minus signs.
        highest = np.exp(np.interp(-BEARABLE, -around.final_fitness, np.log(around.mG)))
    return pd.Series(
        {
            "best mG": fastest.mG.max(),
            "its generations": fastest.generations_to_converge.max(),
            "highest to 99%": converged.mG.max(),
            f"highest to {BEARABLE:.0%}": round(highest, 2),
        }
    )


def text(results: Results) -> str:
    """Returns every table as text for a terminal."""
    table = frame(results).round({"bits_per_generation": 1})
    tables: list[tuple] = []
    for name, group in table.groupby("experiment", sort=False):
        if name == "setting":
            shown = ["generations_to_converge", "runs_converged", "final_fitness"]
            title = "b = {b}, G = {G}, N = {N}, m = {m}".format_map(group.iloc[0])
            tables.append((title, group.set_index("kind")[shown]))
        if name == "mutation_rates":
            limits = group.groupby(["b", "G", "kind"]).apply(_rate_limits, include_groups=False)
            tables.append(("The best and the highest bearable mG", limits))
        tables += [
            (title, group.pivot_table(value, rows.split(), column, "max", sort=False).round(3))
            for experiment, title, rows, column, value in _PIVOTS
            if experiment == name
        ]
    if len(paper := table[table.experiment.str.startswith("figure")]):
        # On parity blocks, one row stands for all mutation rates.
        paper = paper.assign(m=paper.m.where(paper.b == 1, "any"))
        gaps = theory_gaps(curves(paper)).round(3)
        tables.append(("Largest gap between theory and simulated fitness", gaps))
    printed = []
    for title, cells in tables:
        body = cells.to_string(na_rep="-", float_format="{:g}".format)
        printed.append(f"{title}\n{'not reached' if cells.empty else body}")
    return "\n\n".join(printed)


def files(results: Results) -> dict[str, pd.DataFrame]:
    """Returns the tables to save, by name."""
    table = frame(results)
    long = curves(table[table.experiment.str.match("setting|figure|remedy")])
    return {
        # The slices go by the order of the columns, which `summarize` and `frame` set.
        "summary": table.loc[:, :"bits_per_generation"].drop(columns="final_fitness_interval"),
        "curves": long.drop(columns=table.loc[:, "population":].columns),
        "theory_gaps": theory_gaps(long).reset_index(
            names=["reproduction", "block", "mutation_rate"]
        ),
    }
