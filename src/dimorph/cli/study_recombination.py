"""`dimorph study recombination`."""

from __future__ import annotations

import json
from typing import Annotated, Any, Literal

import typer

from dimorph.cli import common, study
from dimorph.errors import InputError


def _one(text: str) -> Any:
    panel = "One setting, in place of the paper's figures"
    return typer.Option(help=text, case_sensitive=False, rich_help_panel=panel)


def recombination(
    context: typer.Context,
    block: Annotated[
        int | None, _one("Bits in a parity block. 1, the default, is the linear fitness.")
    ] = None,
    mutation_rate: Annotated[
        float | None, _one("The chance that a bit flips. Default: 0.25 / genome length.")
    ] = None,
    genome_length: Annotated[
        int | None, _one("In bits. Default: 100 blocks, or 1000 if linear.")
    ] = None,
    crossover: Annotated[
        Literal["uniform", "block"] | None, _one("Mix single bits (the default) or whole blocks.")
    ] = None,
    population: Annotated[int, typer.Option(help="Parents in a generation.")] = 500,
    generations: study.Generations = 2500,
    runs: Annotated[int, typer.Option(help="Runs for each curve.")] = 5,
    seed: study.Seed = 0,
    extended: Annotated[
        bool, typer.Option("--extended", help="Also test the paper's conjectures and the remedy.")
    ] = False,
    jobs: study.Jobs = -1,
    scheduler: common.Scheduler = None,
    out: study.Out = None,
    force: common.ForceFolder = False,
    as_json: study.AsJson = False,
) -> None:
    """When does recombination beat mutation? Runs the paper's Figures 1 and 2."""
    from dimorph.studies.recombination import experiments
    from dimorph.studies.recombination.outcome import affordable_workers, run_settings

    if all(option is None for option in (block, mutation_rate, genome_length, crossover)):
        plan = experiments.paper(population, generations)
        if extended:
            plan |= experiments.extended(population, generations)
    elif extended:
        raise InputError(
            "--extended has settings of its own: leave out --block, --mutation-rate, "
            "--genome-length and --crossover"
        )
    else:
        plan = experiments.one_setting(
            1 if block is None else block,
            genome_length,
            mutation_rate,
            crossover or "uniform",
            population,
            generations,
        )
    settings = [setting for group in plan.values() for setting in group]
    workers = affordable_workers(settings, runs, seed, jobs)
    cluster = common.cluster_for(context, scheduler)
    if out:
        tables = ["summary.csv", "curves.csv", "theory_gaps.csv"]
        study.check_results(out, [*tables, *(f"{name}.png" for name in plan)], force)

    typer.echo(f"Seed {seed}", err=True)
    outcomes = iter(
        run_settings(settings, runs, seed, n_jobs=workers, executor=cluster, progress=True)
    )
    results = {name: [next(outcomes) for _ in group] for name, group in plan.items()}
    if as_json:
        typer.echo(json.dumps(experiments.summaries(results), indent=2))
    else:
        from dimorph.studies.recombination.tables import text

        typer.echo(text(results))
    if out:
        from dimorph.studies.recombination.figures import images
        from dimorph.studies.recombination.tables import csv_files

        study.write_results(out, {**csv_files(results), **images(results)})
