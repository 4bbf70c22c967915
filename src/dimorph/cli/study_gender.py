"""`dimorph study gender`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dimorph.cli import common, study
from dimorph.cli.common import one_line, say
from dimorph.errors import InputError

if TYPE_CHECKING:
    from dimorph.io.table import ReadOptions
    from dimorph.studies.gender import StudyProblem

_FILES = [f"{name}.csv" for name in ("runs", "summary", "table2", "courses")]
_FILES += [
    f"{name}.png" for name in ["figure4", "figure5", "figure6", "figure7", "methods", "courses"]
]


def _part(metavar: str, text: str) -> Any:
    panel = "Part of the grid; each option may be repeated"
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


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
    generations: study.Generations = 300,
    runs: Annotated[int, typer.Option(help="Runs for each cell.")] = 100,
    seed: study.Seed = 0,
    extended: Annotated[
        bool,
        typer.Option("--extended", help="Also test the outlook, each part of gender, and sine."),
    ] = False,
    jobs: study.Jobs = -1,
    scheduler: common.Scheduler = None,
    out: study.Out = None,
    force: common.ForceFolder = False,
    as_json: study.AsJson = False,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Of each --table. Default: the last.")
    ] = None,
    sheet: common.Sheet = None,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    header: common.Header = None,
    encoding: common.Encoding = None,
) -> None:
    """Does gender help, and why? Runs the paper's Table II and Figures 4 to 7.

    An interrupted study resumes when the same command is given again.
    """
    from dimorph.io.table import ReadOptions
    from dimorph.kernels import jit
    from dimorph.kernels.gep.generation import evolve
    from dimorph.parallel.threads import thread_count
    from dimorph.studies.gender import diversity, named_problem, run_cells, summarize, tables
    from dimorph.studies.gender.cells import check_runs
    from dimorph.studies.gender.measures import summary_frame
    from dimorph.studies.gender.plan import default_journal, plan
    from dimorph.studies.gender.problems import PAPER

    if target and not table:
        raise InputError("--target names a column of --table, but no table is given")
    usual = [*PAPER, "sine"] if extended else [] if table else PAPER
    problems = [named_problem(name) for name in _names(problem) or usual]
    reading = ReadOptions(sheet, separator, decimal, header, encoding)
    for path in dict.fromkeys(table or ()):
        taken = {*PAPER, *(known.name for known in problems)}
        name = path.name if path.name not in taken else str(path.absolute())
        problems.append(_read(path, one_line(name), target, reading))
    cells = plan(problems, _names(method), population or (), generations, extended)
    check_runs(runs, seed)
    workers = thread_count(jobs)
    cluster = common.cluster_for(context, scheduler)
    if out:
        study.check_results(out, _FILES, force)
    journal = out / "journal.jsonl" if out else default_journal(cells, runs, seed)

    say(f"Seed {seed}")
    if not cluster and not jit.is_compiled(evolve):
        say("Compiling the engine for this machine. Only the first run does this.")
    how: dict[str, Any] = {"n_jobs": workers, "executor": cluster, "progress": True}
    outcomes = run_cells(cells, runs, seed, journal=journal, **how)
    summary = summary_frame(outcomes)
    if as_json:
        typer.echo(json.dumps([summarize(outcome) for outcome in outcomes], indent=2))
    else:
        typer.echo(tables.text(outcomes, summary))
    if out:
        from dimorph.studies.gender import figures

        followed = diversity.worth_following(cells) if extended else []
        courses = diversity.mean_courses(followed, runs, seed, **how)
        study.write_results(
            out,
            {**tables.csv_files(outcomes, summary, courses), **figures.images(summary, courses)},
        )
    elif journal:
        journal.unlink(missing_ok=True)


def _names(options: list[str] | None) -> list[str]:
    names = (name.strip().lower() for option in options or () for name in option.split(","))
    return list(dict.fromkeys(names))


def _read(path: Path, name: str, target: str | None, options: ReadOptions) -> StudyProblem:
    from dimorph.io.selection import Choice, for_fitting
    from dimorph.io.table import read_table
    from dimorph.kernels.workspace import MAX_ROWS
    from dimorph.studies.gender import table_problem

    data = for_fitting(read_table(path, options), Choice(target))
    say(*data.notes)
    if len(data.y) > MAX_ROWS:
        say(f"{name} has {len(data.y):,} rows; all runs use one sample of at most {MAX_ROWS:,}.")
    return table_problem(name, data.X, data.y)
