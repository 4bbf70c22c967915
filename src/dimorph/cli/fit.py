"""`dimorph fit`: find a formula in a table."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from dimorph.cli import common
from dimorph.cli.common import columns_option, known_option, results_option, search_option
from dimorph.errors import InputError

if TYPE_CHECKING:
    from dimorph.io.selection import Choice, TableData
    from dimorph.io.table import Table
    from dimorph.model.model import Model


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
    report: common.Report = None,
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
    from dimorph.cli.targets import each_target
    from dimorph.io.overwriting import ANYTHING, MODEL, REPORT, check_outputs
    from dimorph.io.selection import Choice, for_testing
    from dimorph.io.table import ReadOptions, read_table
    from dimorph.report.assessment import Assessment
    from dimorph.report.table_findings import table_findings
    from dimorph.report.trust import Origin
    from dimorph.structure.problem import Problem

    check_outputs([(out, ANYTHING if resume else MODEL), (report, REPORT)], [file, test], force)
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
    sets = [_dataset(table, *pair) for pair in each_target(table, choice, previous)]
    problems = [
        Problem(d.X, d.y, d.weights, d.variables, d.target, table.named, d.source, labels=d.labels)
        for d in sets
    ]
    if units or unit:
        options = replace(options, units=_units(unit or [], table, sets) or True)
    notes = [_notes(table, data) for data in sets]
    origins = [Origin(table.unit, data.lines) for data in sets]
    del table
    pyarrow.default_memory_pool().release_unused()  # or it would keep the file's columns
    tests: list[TableData | None] = [None] * len(sets)
    if test is not None:
        test_table = read_table(test, reading)
        for k, problem in enumerate(problems):
            known = {name: set(own.tolist()) for name, own in sets[k].labels.items()}
            tests[k] = test_data = for_testing(test_table, problem.summary, known)
            notes[k] += _notes(test_table, test_data, "for testing")

    saved = run_search(problems, options, jobs, scheduler, previous, out, [*chain(*notes)])
    parts = []
    for k, model in enumerate(saved.models):
        found = Assessment.of(model, problems[k])._replace(notes=notes[k], origin=origins[k])
        parts.append(table_findings(found.tested(rows) if (rows := tests[k]) else found))
    deliver(saved, parts, as_json, out, report)


def _units(lists: list[str], table: Table, sets: list[TableData]) -> dict[str, str]:
    """Those in the table's row of units, and then those given."""
    used = {*sets[0].variables, *(data.target for data in sets)}
    units = {column: unit for column, unit in table.units.items() if column in used}
    for item in (item for text in lists for item in text.split(",") if item.strip()):
        column, equals, unit = item.rpartition("=")
        if not equals:
            raise InputError(f"--unit takes COLUMN=UNIT, not {item!r}")
        if column.strip() in used or column.strip() not in table.names:
            units[column.strip()] = unit.strip()
    return units


def _dataset(table: Table, choice: Choice, previous: Model | None) -> TableData:
    from dimorph.io.selection import for_fitting

    if previous is None:
        return for_fitting(table, choice)
    saved = previous.training
    weights, sigma = saved.source.get("weights"), saved.source.get("sigma")
    needed = {saved.target, *saved.variables, *saved.groups, weights or sigma} - {None}
    if needed <= set(table.names):  # so the options need no repeating
        choice = choice._replace(target=choice.target or saved.target)
        choice = choice._replace(groups=choice.groups or saved.groups)
        if not (choice.columns or choice.ignore):
            choice = choice._replace(columns=saved.variables)
        if not (choice.weights or choice.sigma):
            choice = choice._replace(weights=weights, sigma=sigma)
    data = for_fitting(table, choice)
    same = (data.target, data.variables) == (saved.target, saved.variables)
    if (saved.named and not same) or {*data.labels} != {*saved.groups}:
        raise table.error(
            f"cannot resume with other data: the model explains {saved.target!r} by "
            f"{', '.join(map(repr, saved.variables + saved.groups))}"
        )
    return data._replace(labels={name: data.labels[name] for name in saved.groups})


def _notes(table: Table, data: TableData, purpose: str = "") -> list[str]:
    more = f" and {len(data.variables) - 12} more" * (len(data.variables) > 12)
    purpose = purpose or f"to explain {data.target} by {', '.join(data.variables[:12])}{more}"
    rows = f"{len(data.y):,} row{'s' * (len(data.y) > 1)}"
    return [f"Using {rows} of {Path(table.source).name} {purpose}.", *data.notes]
