"""`dimorph study gender` and `dimorph study recombination`."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from dimorph.cli import common
from dimorph.cli.common import one_line, option, say
from dimorph.errors import InputError
from dimorph.io.overwriting import check_outputs, make_folder, write_output

Generations = Annotated[int, typer.Option(help="The length of a run.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same results.")]
Jobs = Annotated[int, typer.Option(help="Cores to use; -1 is all.")]
Out = Annotated[Path | None, option("DIR", "Write the figures and CSV files here.")]
AsJson = Annotated[bool, option(None, "Print JSON in place of tables.", "--json")]

KIND = "a result of a study"


def _check_results(folder: Path, tables: list[str], figures: list[str], force: bool) -> None:
    """Refuses a folder that cannot take the results, before the runs and not after them."""
    names = [f"{name}.csv" for name in tables] + [f"{name}.png" for name in figures]
    make_folder(folder)
    check_outputs([(folder / name, KIND) for name in names], [], force)


def _write_results(folder: Path, tables: dict, figures: dict) -> None:
    """Saves the tables as CSV and the figures as PNG."""
    from dimorph.studies.style import to_png

    for name, table in tables.items():
        write_output(folder / f"{name}.csv", table.to_csv(index=False), KIND)
    for name, figure in figures.items():
        write_output(folder / f"{name}.png", to_png(figure), KIND)
    say(f"The results are in {folder}")


_part = partial(option, panel="Part of the grid; each option may be repeated")


def gender(
    context: typer.Context,
    problem: Annotated[
        list[str] | None, _part("NAME", "1, 2 or 3; or sine or scattered, which vary 3.")
    ] = None,
    population: Annotated[list[int] | None, _part("N", "Default: 20 to 800.")] = None,
    method: Annotated[
        list[str] | None, _part("NAME", "gep, ggep, random, or one of those of --extended.")
    ] = None,
    table: Annotated[
        list[Path] | None, _part("FILE", "Measurements, as a problem with no exact answer.")
    ] = None,
    generations: Generations = 300,
    runs: Annotated[int, typer.Option(help="Runs for each cell.")] = 100,
    seed: Seed = 0,
    extended: Annotated[
        bool, option(None, "Also test the outlook, each part of gender, and sine.", "--extended")
    ] = False,
    jobs: Jobs = -1,
    scheduler: common.Scheduler = None,
    out: Out = None,
    force: common.ForceFolder = False,
    as_json: AsJson = False,
    target: Annotated[str | None, option("COLUMN", "Of each --table. Default: the last.")] = None,
    *,
    reading: common.ReadFlags,
) -> None:
    """Does gender help, and why? Runs the paper's Table II and Figures 4 to 7.

    An interrupted study resumes when the same command is given again.
    """
    from dimorph.io.selection import Choice, for_fitting
    from dimorph.io.table import read_table
    from dimorph.kernels import jit
    from dimorph.kernels.gep.generation import evolve
    from dimorph.kernels.workspace import MAX_ROWS
    from dimorph.parallel.threads import thread_count
    from dimorph.settings import whole_number
    from dimorph.studies.gender import tables
    from dimorph.studies.gender.cells import plan
    from dimorph.studies.gender.problems import PAPER, named_problem, table_problem
    from dimorph.studies.gender.runs import MOST_RUNS, fingerprint, mean_courses, run_cells

    if target and not table:
        raise InputError("--target names a column of --table, but no table is given")
    usual: tuple = () if table else PAPER
    if extended:
        usual = (*PAPER, "sine")
    problems = [named_problem(name) for name in _names(problem) or usual]
    for path in dict.fromkeys(table or ()):
        # A table is named after its file, or after its whole path if that name is taken.
        taken = {*PAPER, *(known.name for known in problems)}
        name = one_line(path.name if path.name not in taken else str(path.absolute()))
        data = for_fitting(read_table(path, reading.options()), Choice(target))
        say(*data.notes)
        if len(data.y) > MAX_ROWS:
            say(f"{name} has {len(data.y):,} rows; all runs use a sample of at most {MAX_ROWS:,}.")
        problems.append(table_problem(name, data.X, data.y))
    cells = plan(problems, _names(method), population or (), generations, extended)
    whole_number("the number of runs", runs, 1, MOST_RUNS)
    whole_number("the seed", seed, 0)
    workers: dict = {"n_jobs": thread_count(jobs), "progress": True}
    workers["executor"] = common.cluster_for(context, scheduler)
    # Without --out the journal is in the cache, if there is one, under a name for this study.
    journal = jit.CACHE and jit.CACHE / f"gender-{fingerprint(cells, seed, runs)}.jsonl"
    if out:
        pictures = ["figure4", "figure5", "figure6", "figure7", "methods", "courses"]
        _check_results(out, ["runs", "summary", "table2", "courses"], pictures, force)
        journal = out / "journal.jsonl"

    say(f"Seed {seed}")
    if not scheduler and not jit.is_compiled(evolve):
        say("Compiling the engine for this machine. Only the first run does this.")
    readings = run_cells(cells, runs, seed, journal=journal, **workers)
    summary = tables.summarize(readings)
    print(json.dumps(tables.to_json(summary), indent=2) if as_json else tables.text(summary))
    if out:
        from dimorph.studies.gender.figures import figures_of

        # The courses of the runs are followed only with --extended.
        courses = mean_courses(cells if extended else [], runs, seed, **workers)
        files = tables.files(runs=readings, summary=summary, courses=courses)
        _write_results(out, files, figures_of(summary, courses))
    elif journal:
        journal.unlink(missing_ok=True)


def _names(options: list[str] | None) -> list[str]:
    """Lists the names in options that may be repeated or hold commas, once each."""
    names = (name.strip().lower() for text in options or () for name in text.split(","))
    return list(dict.fromkeys(names))


def _one(text: str) -> Any:
    """Makes an option of the one setting that replaces the paper's figures."""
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
    generations: Generations = 2500,
    runs: Annotated[int, typer.Option(help="Runs for each curve.")] = 5,
    seed: Seed = 0,
    extended: Annotated[
        bool, option(None, "Also test the paper's conjectures and the remedy.", "--extended")
    ] = False,
    jobs: Jobs = -1,
    scheduler: common.Scheduler = None,
    out: Out = None,
    force: common.ForceFolder = False,
    as_json: AsJson = False,
) -> None:
    """When does recombination beat mutation? Runs the paper's Figures 1 and 2."""
    from dimorph.studies.recombination import experiments, tables
    from dimorph.studies.recombination.model import usual_setting
    from dimorph.studies.recombination.outcome import affordable_workers, run_settings

    custom = block, genome_length, mutation_rate
    if not crossover and custom == (None, None, None):
        plan = experiments.paper(population, generations)
        if extended:
            plan |= experiments.extended(population, generations)
    elif extended:
        raise InputError(
            "--extended has settings of its own: leave out --block, --mutation-rate, "
            "--genome-length and --crossover"
        )
    else:
        # The user's setting runs twice: with crossover, and with mutation alone.
        crossovers = [crossover or "uniform", "none"]
        plan = {"setting": [usual_setting(c, *custom, population, generations) for c in crossovers]}
    settings = [setting for group in plan.values() for setting in group]
    affordable_workers(settings, runs, seed, jobs)  # refuses before anything is written
    cluster = common.cluster_for(context, scheduler)
    if out:
        _check_results(out, ["summary", "curves", "theory_gaps"], list(plan), force)

    say(f"Seed {seed}")
    outcomes = run_settings(settings, runs, seed, n_jobs=jobs, executor=cluster, progress=True)
    names = [name for name, group in plan.items() for _ in group]
    results = list(zip(names, outcomes, strict=True))
    print(json.dumps(tables.summaries(results), indent=2) if as_json else tables.text(results))
    if out:
        from dimorph.studies.recombination.figures import figures_of

        _write_results(out, tables.files(results), figures_of(results))
