"""The results as tables, to print and to save."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dimorph.studies.recombination.experiments import Results, summaries
from dimorph.studies.recombination.outcome import Outcome, summarize
from dimorph.studies.recombination.predictions import VERSIONS, predict

KINDS = {"none": "asexual", "uniform": "sexual", "block": "sexual, whole blocks"}
BEARABLE = 0.75  # a final fitness halfway from chance to the optimum
WITH_CURVES = ("setting", "figure1", "figure2", "remedy")

_TIME = "generations to 99% of the optimum, or (the final fitness)"
_PLATEAU = "Generations to a fitness of 0.6, from"
_PIVOTS = (  # the experiment, the title, the rows, the columns and the values
    ("figure1", f"Figure 1, linear fitness: {_TIME}", "kind", "mG", "result"),
    ("figure2", f"Figure 2, parity blocks: {_TIME}", "kind m", "b", "result"),
    ("fixed_mb", f"A fixed m·b: {_TIME}", "kind mb", "b", "result"),
    ("no_mutation", f"No mutation: {_TIME}", "kind", "b", "result"),
    ("remedy", f"Crossover of whole blocks: {_TIME}", "kind m", "b", "result"),
    ("information", "Bits gained a generation, at the best m", "kind", "G", "bits_per_generation"),
    ("plateau", f"{_PLATEAU} random genomes", "N", "b", "plateau_generations"),
    ("plateau", "Diversity at that time", "N", "b", "diversity_after_plateau"),
    ("clones", f"{_PLATEAU} clones", "N", "b", "plateau_generations"),
    ("clones", "Diversity at that time", "N", "b", "diversity_after_plateau"),
)


def frame(outcomes: list[Outcome]) -> pd.DataFrame:
    """The summaries, with the paper's symbols and each result as text beside them."""
    rows = [summarize(outcome) for outcome in outcomes]
    table = pd.DataFrame(rows)
    measures = ["generations_to_converge", "plateau_generations", "bits_per_generation"]
    return table.astype(dict.fromkeys([*measures, "diversity_after_plateau"], float)).assign(
        kind=table.crossover.map(KINDS),
        b=table.block,
        G=table.genome_length,
        N=table.population,
        m=table.mutation_rate.map("{:g}".format),
        mb=(table.mutation_rate * table.block).map("{:g}".format),
        mG=(table.mutation_rate * table.genome_length).round(9),
        result=[
            f"({row['final_fitness']:.3f})"
            if row["generations_to_converge"] is None
            else f"{row['generations_to_converge']:.0f}"
            for row in rows
        ],
    )


def best_information(table: pd.DataFrame) -> pd.DataFrame:
    """For each kind and G, the row of the mutation rate that gains information fastest."""
    ranked = table.sort_values("bits_per_generation", ascending=False, kind="stable")
    return ranked.drop_duplicates(["kind", "G"]).sort_index()


def _highest_bearable(ladder: pd.DataFrame) -> float:
    """The mG at which the final fitness falls through BEARABLE, interpolated in its logarithm."""
    rates, fitness = ladder.mG.to_numpy(), ladder.final_fitness.to_numpy()
    borne = np.flatnonzero(fitness >= BEARABLE)
    if not len(borne):
        return np.nan
    around = slice(borne[-1], borne[-1] + 2)
    return round(float(np.exp(np.interp(-BEARABLE, -fitness[around], np.log(rates[around])))), 2)


def _rate_limits(table: pd.DataFrame) -> pd.DataFrame:
    rows = {}
    for key, group in table.groupby(["b", "G", "kind"]):
        converged = group.dropna(subset="generations_to_converge")
        fastest = converged.nsmallest(1, "generations_to_converge")
        rows[key] = {
            "best mG": fastest.mG.max(),
            "its generations": fastest.generations_to_converge.max(),
            "highest to 99%": converged.mG.max(),
            f"highest to {BEARABLE:.0%}": _highest_bearable(group),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["b", "G", "kind"])


def theory_gaps(outcomes: list[Outcome]) -> pd.DataFrame:
    """For each version of the theory, its largest distance from the mean of the runs."""
    gaps = [c[[*VERSIONS]].sub(c.fitness, axis=0).abs().max() for c in map(curves, outcomes)]
    index = pd.MultiIndex.from_frame(frame(outcomes)[["kind", "b", "m"]])
    return pd.DataFrame(gaps).set_index(index).dropna(how="all")


def _tables(name: str, table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    if name == "setting":
        shown = ["generations_to_converge", "runs_converged", "final_fitness"]
        title = "b = {b}, G = {G}, N = {N}, m = {m}".format_map(table.iloc[0])
        yield title, table.set_index("kind")[shown]
    if name == "mutation_rates":
        yield "The best and the highest bearable mG", _rate_limits(table)
    if name == "information":
        table = best_information(table).round({"bits_per_generation": 1})
    for experiment, title, rows, column, value in _PIVOTS:
        if experiment == name:
            yield (
                title,
                table.pivot_table(value, rows.split(), column, "first", sort=False).round(3),
            )


def text(results: Results) -> str:
    """Every table, for a terminal."""
    tables = [each for name, outcomes in results.items() for each in _tables(name, frame(outcomes))]
    if "figure1" in results:
        gaps = theory_gaps([*results["figure1"], *results["figure2"]])
        worst = gaps.query("b > 1").groupby(["kind", "b"]).max().assign(m="any")
        gaps = pd.concat([gaps.query("b == 1"), worst.set_index("m", append=True)])
        tables.append(("Largest gap between theory and simulated fitness", gaps.round(3)))
    blocks = []
    for title, table in tables:
        body = table.to_string(na_rep="-", float_format="{:g}".format)
        blocks.append(f"{title}\n{'not reached' if table.empty else body}")
    return "\n\n".join(blocks)


def curves(outcome: Outcome) -> pd.DataFrame:
    """A row for each generation."""
    predicted = predict(outcome.setting)
    return pd.DataFrame(
        {
            "generation": range(outcome.setting.generations + 1),
            "fitness": outcome.fitness.mean(axis=0),
            "lowest": outcome.fitness.min(axis=0),
            "highest": outcome.fitness.max(axis=0),
            "diversity": outcome.diversity.mean(axis=0),
            **{version: predicted.get(version, np.nan) for version in VERSIONS},
        }
    ).round(6)


def csv_files(results: Results) -> dict[str, str]:
    summary = pd.DataFrame(summaries(results)).drop(columns="final_fitness_interval")
    outcomes = [outcome for group in results.values() for outcome in group]
    drawn = {k: outcomes[k] for k in summary.index[summary.experiment.isin(WITH_CURVES)]}
    each = pd.concat({k: curves(outcome) for k, outcome in drawn.items()}).droplevel(1)
    gaps = theory_gaps(list(dict.fromkeys(drawn.values())))
    return {
        "summary.csv": summary.to_csv(index=False),
        "curves.csv": summary.loc[:, :"mutation_rate"].join(each, how="inner").to_csv(index=False),
        "theory_gaps.csv": gaps.rename_axis(["reproduction", "block", "mutation_rate"])
        .round(6)
        .to_csv(),
    }
