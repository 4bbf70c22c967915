"""`dimorph dynamics`: find differential equations in time series."""

from pathlib import Path
from typing import Annotated

import typer

from dimorph.cli import common
from dimorph.cli.common import columns_option, known_option


def dynamics(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Tables over time, one for each run.")
    ],
    time: Annotated[
        str | None, columns_option("COLUMN", "Default: one such as t or Year, or else the first.")
    ] = None,
    columns: Annotated[
        list[str] | None, columns_option("LIST", "The states. Default: all others with numbers.")
    ] = None,
    inputs: Annotated[
        list[str] | None, columns_option("LIST", "Known over time, and not to be explained.")
    ] = None,
    ignore: common.Ignore = None,
    group: Annotated[
        list[str] | None, columns_option("LIST", "These name the runs within a file.")
    ] = None,
    *,
    search: common.SearchFlags,
    loss: Annotated[
        str | None, known_option("NAME", "mse gives plain least squares. Default: auto.")
    ] = None,
    templates: Annotated[
        list[str] | None,
        known_option(
            "EQUATIONS",
            "Such as 'dA/dt = -k*A; dB/dt = f(A, B); A(0) = 2; A(12) += D'.",
            "--template",
        ),
    ] = None,
    constraints: Annotated[
        list[str] | None,
        known_option(
            "LIMIT", "Such as 'r > 0', 'size <= 9' or 'k by run'. May be repeated.", "--constraint"
        ),
    ] = None,
    units: Annotated[bool, known_option(None, "Obey the units in the header.", "--units")] = False,
    derive: common.Derive = None,
    results: common.ResultFlags,
    reading: common.ReadFlags,
) -> None:
    """Find the differential equations that measurements follow over time."""
    from dimorph.cli.running import deliver, previous_model, run_search, search_options
    from dimorph.dynamics.tables import read_series
    from dimorph.io.table import read_table
    from dimorph.report.constants import named_quantities
    from dimorph.report.system_findings import system_findings

    results.check(*files)
    previous = previous_model(results, "dynamics")
    template = "; ".join(templates or ()) or None
    options = search_options(
        previous, search, units=units or None, loss=loss, template=template, constraints=constraints
    )
    tables = [read_table(file, reading.options()) for file in files]
    series, notes = read_series(tables, time, columns, inputs, ignore, group)
    result = run_search(series, options, search.jobs, None, previous, results.out, notes)
    system = result.system
    derived = []
    assert system
    try:
        derived = named_quantities(system.derive, derive or ())
    finally:  # a slip in --derive must not cost the search
        findings = system_findings(result, series.courses(system), notes, derived)
        deliver(result, [findings], results)
