"""`dimorph fit`: find a formula in a table."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from dimorph.cli import common
from dimorph.cli.common import columns_option, known_option, results_option, search_option
from dimorph.errors import InputError


def fit(
    file: common.TableFile,
    target: Annotated[
        str | None,
        columns_option(
            "COLUMN", "What to explain, or several: a,b. Default: the last column of numbers."
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        columns_option(
            "LIST",
            "The inputs, such as a,b or 1-4. Default: all other numbers, and text that repeats.",
        ),
    ] = None,
    ignore: common.Ignore = None,
    group: Annotated[
        list[str] | None,
        columns_option("LIST", "Also these name groups, as text that repeats does."),
    ] = None,
    weights: Annotated[
        str | None,
        columns_option("COLUMN", "Each row's weight: 0 drops it, and 2 counts it twice."),
    ] = None,
    sigma: Annotated[
        str | None,
        columns_option(
            "COLUMN", "The target's error bars. The standard errors follow them, and χ² is judged."
        ),
    ] = None,
    x_sigma: Annotated[
        list[str] | None,
        columns_option("COLUMN=COLUMN", "An input's error bars, as in x=dx. May be repeated."),
    ] = None,
    *,
    search: common.SearchFlags,
    tolerance: Annotated[
        str | None,
        search_option(
            "ERROR",
            "Find the shortest formula within this relative error on every row, such as 0.1%.",
        ),
    ] = None,
    preset: Annotated[
        str | None, search_option("gep|ggep", "The gender paper's algorithms.")
    ] = None,
    islands: common.Islands = None,
    scheduler: common.SearchScheduler = None,
    loss: Annotated[
        str | None,
        known_option(
            "NAME",
            "auto (the default) infers the noise. Or else poisson, binomial, gamma, mse, mae, "
            "huber, relative or log.",
        ),
    ] = None,
    templates: Annotated[
        list[str] | None,
        known_option(
            "FORMULA",
            "A curve such as 'a*x/(b + x)', a law's name such as gompertz, or a formula with an "
            "unknown function, such as 'f(x)*z + c'. Repeat it to compare several.",
            "--template",
        ),
    ] = None,
    guesses: Annotated[
        list[str] | None, known_option("FORMULA", "Start from this. May be repeated.", "--guess")
    ] = None,
    constraints: Annotated[
        list[str] | None,
        known_option(
            "LIMIT",
            "Such as 'y > 0', 'rises with x', '0 < K < 50', 'h shared' or 'y = 0 at x = 0'. May be "
            "repeated.",
            "--constraint",
        ),
    ] = None,
    units: Annotated[
        bool, known_option(None, "Obey the units in the table's header.", "--units")
    ] = False,
    unit: Annotated[
        list[str] | None,
        known_option("LIST", "Give units, as in dp=Pa,v=m/s, and obey them."),
    ] = None,
    derive: common.Derive = None,
    results: common.ResultFlags,
    test: Annotated[
        Path | None,
        results_option("FILE", "Score on this table too. It has no part in the search."),
    ] = None,
    reading: common.ReadFlags,
) -> None:
    """Find a short formula for a column of a table."""
    import pyarrow

    from dimorph.cli.running import deliver, previous_model, run_search, search_options
    from dimorph.cli.targets import TargetColumn, read_targets, read_units
    from dimorph.io.selection import Choice
    from dimorph.io.table import read_table
    from dimorph.model import derived
    from dimorph.report.constants import named_quantities
    from dimorph.report.table_findings import table_findings

    results.check(file, test)
    previous = previous_model(results, "table")
    options = search_options(
        previous,
        search,
        islands,
        settings=preset,
        loss=loss,
        template=templates,
        tolerance=tolerance and _share(tolerance),  # or None, if it is not given
        guesses=guesses,
        constraints=constraints,
    )
    table = read_table(file, reading.options())
    # Only a new search looks for groups in the columns of text. A resumed one has its own.
    choice = Choice(target, columns or (), ignore or (), weights, sigma, group or (), not previous)
    targets = [*read_targets(table, choice, x_sigma or [], previous)]
    problems = [each.problem for each in targets]
    if units or unit:
        # If no unit is found here, True takes them from names such as "dp [Pa]".
        options = replace(options, units=read_units(unit or [], table, problems) or True)
    del table
    pyarrow.default_memory_pool().release_unused()  # or it would keep the file's columns
    if test is not None:
        table = read_table(test, reading.options())
        for each in targets:
            each.read_test(table)
    notes = [note for each in targets for note in each.notes]
    result = run_search(problems, options, search.jobs, scheduler, previous, results.out, notes)
    assessed = [*map(TargetColumn.assessment, targets, result.models)]
    try:
        for assessment in assessed:
            estimate = partial(derived.derive, assessment.model, rows=assessment.dots)
            assessment.derived = named_quantities(estimate, derive or ())
    finally:  # a slip in --derive must not cost the search
        deliver(result, [*map(table_findings, assessed)], results)


def _share(text: str) -> float:
    """Reads a share that is written as a number or in percent."""
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise InputError(f"--tolerance takes an error such as 0.1% or 1e-3, not {text!r}") from None
