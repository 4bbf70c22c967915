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


def _pivot(table: pd.DataFrame, rows: list[str], column: str, value: str) -> pd.DataFrame:
    return table.pivot_table(value, rows, column, aggfunc="first", sort=False)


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
    gaps = [
        {
            version: np.abs(curve - outcome.fitness.mean(axis=0)).max()
            for version, curve in predict(outcome.setting).items()
        }
        for outcome in outcomes
    ]
    index = pd.MultiIndex.from_frame(frame(outcomes)[["kind", "b", "m"]])
    return pd.DataFrame(gaps, index, list(VERSIONS), float).dropna(how="all")


def _titled(name: str, table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    by_block = {
        "figure2": ("Figure 2, parity blocks", ["kind", "m"]),
        "fixed_mb": ("A fixed m·b", ["kind", "mb"]),
        "no_mutation": ("No mutation", ["kind"]),
        "remedy": ("Crossover of whole blocks", ["m", "kind"]),
    }
    if name in by_block:
        title, rows = by_block[name]
        ordered = table.sort_values("mutation_rate", kind="stable") if name == "remedy" else table
        yield f"{title}: {_TIME}", _pivot(ordered, rows, "b", "result")
    elif name == "figure1":
        yield f"Figure 1, linear fitness: {_TIME}", _pivot(table, ["kind"], "mG", "result")
    elif name == "information":
        best = best_information(table).round({"bits_per_generation": 1})
        yield (
            "Bits gained a generation, at the best m",
            _pivot(best, ["kind"], "G", "bits_per_generation"),
        )
    elif name in ("plateau", "clones"):
        start = "clones" if name == "clones" else "random genomes"
        yield (
            f"Generations to a fitness of 0.6, from {start}",
            _pivot(table, ["N"], "b", "plateau_generations"),
        )
        yield (
            "Diversity at that time",
            _pivot(table, ["N"], "b", "diversity_after_plateau").round(3),
        )
    elif name == "mutation_rates":
        yield "The best and the highest bearable mG", _rate_limits(table)
    else:
        first = table.iloc[0]
        shown = table.set_index("kind")[
            ["generations_to_converge", "runs_converged", "final_fitness"]
        ]
        yield f"b = {first.b}, G = {first.G}, N = {first.N}, m = {first.m}", shown


def text(results: Results) -> str:
    """Every table, for a terminal."""
    tables = [each for name, outcomes in results.items() for each in _titled(name, frame(outcomes))]
    if "figure1" in results:
        gaps = theory_gaps([*results["figure1"], *results["figure2"]])
        worst = pd.concat([gaps.query("b == 1"), _worst_by_kind(gaps.query("b > 1"))])
        tables.append(("Largest gap between theory and simulated fitness", worst.round(3)))
    return "\n\n".join(
        f"{title}\n"
        + (
            "not reached"
            if table.empty
            else table.rename_axis(index=lambda name: None if name == "kind" else name).to_string(
                na_rep="-", float_format="{:g}".format
            )
        )
        for title, table in tables
    )


def _worst_by_kind(gaps: pd.DataFrame) -> pd.DataFrame:
    worst = gaps.groupby(["kind", "b"]).max()
    return worst.assign(m="any").set_index("m", append=True)


def _curves(name: str, outcome: Outcome) -> pd.DataFrame:
    setting, predicted = outcome.setting, predict(outcome.setting)
    return pd.DataFrame(
        {
            "experiment": name,
            "reproduction": setting.reproduction,
            "crossover": setting.crossover,
            "block": setting.block,
            "genome_length": setting.genome_length,
            "mutation_rate": setting.mutation_rate,
            "generation": np.arange(setting.generations + 1),
            "fitness": outcome.fitness.mean(axis=0).round(6),
            "lowest": outcome.fitness.min(axis=0).round(6),
            "highest": outcome.fitness.max(axis=0).round(6),
            "diversity": outcome.diversity.mean(axis=0).round(6),
            **{version: np.round(predicted.get(version, np.nan), 6) for version in VERSIONS},
        }
    )


def csv_files(results: Results) -> dict[str, str]:
    summary = pd.DataFrame(summaries(results)).drop(columns="final_fitness_interval")
    drawn = [(name, outcome) for name in WITH_CURVES for outcome in results.get(name, [])]
    distinct = list(dict.fromkeys(outcome for _, outcome in drawn))
    gaps = theory_gaps(distinct).rename_axis(["reproduction", "block", "mutation_rate"])
    return {
        "summary.csv": summary.to_csv(index=False),
        "curves.csv": pd.concat([_curves(*each) for each in drawn]).to_csv(index=False),
        "theory_gaps.csv": gaps.round(6).to_csv(),
    }
