"""`dimorph fit`: find a formula in a table."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from dimorph.cli import common
from dimorph.cli.common import columns_option, known_option, results_option, search_option


def fit(
    file: common.TableFile,
    target: Annotated[
        str | None,
        columns_option(
            "COLUMN", "What to explain, or several: a,b. Default: the last with numbers."
        ),
    ] = None,
    columns: Annotated[
        list[str] | None, columns_option("LIST", "Use only these: a,b or 1-4.")
    ] = None,
    ignore: Annotated[list[str] | None, columns_option("LIST", "Leave these out.")] = None,
    group: Annotated[
        list[str] | None,
        columns_option("LIST", "Also these name groups, as text that repeats does."),
    ] = None,
    weights: Annotated[str | None, columns_option("COLUMN", "The rows' weights.")] = None,
    sigma: Annotated[
        str | None, columns_option("COLUMN", "The target's error bars; adds χ².")
    ] = None,
    x_sigma: Annotated[
        list[str] | None, columns_option("COLUMN=COLUMN", "An input's error bars, as in x=dx.")
    ] = None,
    time_limit: common.TimeLimit = None,
    max_evaluations: common.MaxEvaluations = None,
    seed: common.Seed = None,
    operators: common.Operators = None,
    max_size: common.MaxSize = None,
    preset: Annotated[
        str | None, search_option("gep|ggep", "The gender paper's algorithms.")
    ] = None,
    islands: common.Islands = None,
    jobs: common.Jobs = -1,
    scheduler: common.SearchScheduler = None,
    loss: Annotated[
        str | None,
        known_option("--loss", "auto (default), mse, mae, huber, relative or log.", "NAME"),
    ] = None,
    template: Annotated[
        str | None, known_option("--template", "Such as 'f(x)*z + c', or 'a*x/(b + x)'.", "FORMULA")
    ] = None,
    guesses: Annotated[
        list[str] | None, known_option("--guess", "Start from this. May be repeated.", "FORMULA")
    ] = None,
    constraints: Annotated[
        list[str] | None,
        known_option(
            "--constraint", "Such as 'y > 0' or 'rises with x'. May be repeated.", "LIMIT"
        ),
    ] = None,
    units: Annotated[
        bool, known_option("--units", "Obey the units in the table's header.")
    ] = False,
    unit: Annotated[
        list[str] | None,
        known_option("--unit", "Give units, as in dp=Pa,v=m/s, and obey them.", "LIST"),
    ] = None,
    out: common.Out = None,
    resume: common.Resume = False,
    test: Annotated[
        Path | None, results_option("--test", "Score on this table too.", "FILE")
    ] = None,
    reports: common.Reports = None,
    force: common.Force = False,
    as_json: common.AsJson = False,
    sheet: common.Sheet = None,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    header: common.Header = None,
    encoding: common.Encoding = None,
) -> None:
    """Find a short formula for a column of a table."""
    import pyarrow

    from dimorph.cli.running import deliver, previous_model, run_search, search_options
    from dimorph.cli.targets import TargetColumn, read_targets, read_units
    from dimorph.io.overwriting import ANYTHING, MODEL, REPORT, check_outputs
    from dimorph.io.selection import Choice
    from dimorph.io.table import ReadOptions, read_table
    from dimorph.report.table_findings import table_findings

    outputs = [(out, ANYTHING if resume else MODEL), *((path, REPORT) for path in reports or ())]
    check_outputs(outputs, [file, test], force)
    previous = previous_model(out, resume, "table")
    options = search_options(
        previous,
        islands,
        seed=seed,
        operators=operators,
        max_size=max_size,
        settings=preset,
        loss=loss,
        template=template,
        guesses=guesses or None,
        constraints=constraints or None,
        max_evaluations=max_evaluations,
        time_limit=time_limit,
    )
    reading = ReadOptions(sheet, separator, decimal, header, encoding)
    table = read_table(file, reading)
    choice = Choice(target, columns or (), ignore or (), weights, sigma, group or (), not previous)
    targets = [*read_targets(table, choice, x_sigma or [], previous)]
    problems = [each.problem for each in targets]
    if units or unit:
        options = replace(options, units=read_units(unit or [], table, problems) or True)
    del table
    pyarrow.default_memory_pool().release_unused()  # or it would keep the file's columns
    if test is not None:
        table = read_table(test, reading)
        targets = [each.with_test(table) for each in targets]
    notes = [note for each in targets for note in each.notes]
    result = run_search(problems, options, jobs, scheduler, previous, out, notes)
    assessed = map(TargetColumn.assessment, targets, result.models)
    deliver(result, [*map(table_findings, assessed)], as_json, out, *reports or ())
