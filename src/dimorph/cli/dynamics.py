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
    ignore: Annotated[list[str] | None, columns_option("LIST", "Leave these out.")] = None,
    group: Annotated[
        list[str] | None, columns_option("LIST", "These name the runs within a file.")
    ] = None,
    *,
    search: common.SearchFlags,
    loss: Annotated[
        str | None, known_option("--loss", "mse gives plain least squares. Default: auto.", "NAME")
    ] = None,
    templates: Annotated[
        list[str] | None,
        known_option(
            "--template",
            "Such as 'dA/dt = -k*A; dB/dt = f(A, B); A(0) = 2; A(12) += D'.",
            "EQUATIONS",
        ),
    ] = None,
    constraints: Annotated[
        list[str] | None,
        known_option(
            "--constraint", "Such as 'r > 0', 'size <= 9' or 'k by run'. May be repeated.", "LIMIT"
        ),
    ] = None,
    units: Annotated[bool, known_option("--units", "Obey the units in the header.")] = False,
    derive: common.Derive = None,
    results: common.ResultFlags,
    reading: common.ReadFlags,
) -> None:
    """Find the differential equations that measurements follow over time."""
    from dimorph.cli.running import deliver, previous_model, run_search, search_options
    from dimorph.dynamics.tables import read_series
    from dimorph.io.table import read_table
    from dimorph.model.derived import PROFILE_LEVEL
    from dimorph.report.estimates import named_quantities
    from dimorph.report.system_findings import system_findings

    results.check(*files)
    previous = previous_model(results, "dynamics")
    known = {"template": "; ".join(templates or ()) or None, "constraints": constraints}
    options = search_options(previous, search, None, units=units or None, loss=loss, **known)
    tables = [read_table(file, reading.options()) for file in files]
    series, notes = read_series(tables, time, columns, inputs, ignore, group)
    result = run_search(series, options, search.jobs, None, previous, results.out, notes)
    system = result.system
    derived = []
    assert system
    try:
        derived = named_quantities(lambda text: system.derive(text, PROFILE_LEVEL), derive or ())
    finally:  # a slip in --derive must not cost the search
        findings = system_findings(result, series.courses(system), notes, derived)
        deliver(result, [findings], results)
