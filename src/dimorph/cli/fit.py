"""`dimorph fit`: find a formula in a table."""

from __future__ import annotations

import json
import re
import secrets
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dimorph.cli.common import Decimal, Encoding, Header, Separator, Sheet, TableFile, say
from dimorph.errors import InputError

if TYPE_CHECKING:
    from dimorph.data.model import Model
    from dimorph.data.selection import Choice, Dataset
    from dimorph.data.table import Table
    from dimorph.fitting import Options
    from dimorph.report.findings import Findings


def _columns(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Columns, by name or position")


def _search(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Search")


def _results(flag: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Results")


def fit(
    file: TableFile,
    target: Annotated[str | None, _columns("COLUMN", "What to explain. Default: the last.")] = None,
    columns: Annotated[list[str] | None, _columns("LIST", "Use only these: a,b or 1-4.")] = None,
    ignore: Annotated[list[str] | None, _columns("LIST", "Leave these out.")] = None,
    weights: Annotated[str | None, _columns("COLUMN", "The rows' weights.")] = None,
    sigma: Annotated[str | None, _columns("COLUMN", "The target's error bars; adds χ².")] = None,
    time_limit: Annotated[float | None, _search("SECONDS", "Search for this long.")] = None,
    max_evaluations: Annotated[float | None, _search("N", "Try this many formulas.")] = None,
    seed: Annotated[int | None, _search("N", "Default: a random one, which is printed.")] = None,
    operators: Annotated[str | None, _search("LIST", "Such as '+,-,*,/,sqrt,exp'.")] = None,
    max_size: Annotated[int | None, _search("N", "The most nodes in a formula.")] = None,
    preset: Annotated[str | None, _search("gep|ggep", "The gender paper's algorithms.")] = None,
    jobs: Annotated[int, _search("N", "Threads; -1 is all cores.")] = -1,
    out: Annotated[
        Path | None, _results("--out", "Save the model and checkpoints.", "FILE")
    ] = None,
    resume: Annotated[bool, _results("--resume", "Go on from the model in --out.")] = False,
    test: Annotated[Path | None, _results("--test", "Score on this table too.", "FILE")] = None,
    report: Annotated[Path | None, _results("--report", "Write an HTML page.", "FILE")] = None,
    as_json: Annotated[bool, _results("--json", "Print one JSON object.")] = False,
    sheet: Sheet = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    encoding: Encoding = None,
) -> None:
    """Find a short formula for one column of a table."""
    from dimorph.cli.running import run_search
    from dimorph.data.files import check_outputs
    from dimorph.data.model_file import load_model
    from dimorph.data.selection import Choice, for_testing
    from dimorph.data.table import ReadOptions, read_table
    from dimorph.fitting import Problem

    check_outputs([out, report], [file, test])
    if resume and out is None:
        raise InputError("--resume needs --out, the model file to go on from")
    if max_evaluations is not None and max_evaluations.is_integer():
        max_evaluations = int(max_evaluations)  # so that 1e6 will do
    previous = load_model(out) if resume and out else None
    options = _options(
        previous,
        seed=seed,
        operators=None if operators is None else _operator_names(operators),
        max_size=max_size,
        settings=preset,
        max_evaluations=max_evaluations,
        time_limit=time_limit,
    )
    reading = ReadOptions(sheet, separator, decimal, header, encoding)
    table = read_table(file, reading)
    data = _dataset(table, Choice(target, columns or (), ignore or (), weights, sigma), previous)
    problem = Problem(
        data.X, data.y, data.weights, data.variables, data.target, table.named, data.source
    )
    notes = _notes(table, data)
    del table
    test_data = None
    if test is not None:
        test_table = read_table(test, reading)
        test_data = for_testing(test_table, problem.summary())
        notes += _notes(test_table, test_data, "for testing")

    model = run_search(problem, options, jobs, previous, out, notes)
    _deliver(_findings(model, notes, data, test_data), data, as_json, out, report)


def _operator_names(text: str) -> list[str]:
    """Takes "+,-,*,sqrt", "+ - * sqrt" and "+-*/" alike."""
    return re.findall(r"\w+|\*\*|[^\s,]", text)


def _options(previous: Model | None, **given: Any) -> Options:
    """A resumed search keeps its seed and whatever is not given anew, but for its budget."""
    from dataclasses import replace

    from dimorph.fitting import Options

    if given["seed"] is not None and not 0 <= given["seed"] < 2**63:
        raise InputError(f"--seed must be from 0 to 2**63 - 1, not {given['seed']}")
    if previous is None:
        options = Options(seed=secrets.randbelow(10**6))
    else:
        options = Options.from_json(
            previous.options | {"max_evaluations": None, "time_limit": None}
        )
        given["seed"] = None
    return replace(options, **{name: value for name, value in given.items() if value is not None})


def _dataset(table: Table, choice: Choice, previous: Model | None) -> Dataset:
    from dimorph.data.selection import for_fitting

    if previous is None:
        return for_fitting(table, choice)
    saved = previous.training
    weights, sigma = saved.source.get("weights"), saved.source.get("sigma")
    needed = {saved.target, *saved.variables, weights or sigma} - {None}
    if needed <= set(table.names):  # so the options need no repeating
        choice = choice._replace(target=choice.target or saved.target)
        if not (choice.columns or choice.ignore):
            choice = choice._replace(columns=saved.variables)
        if not (choice.weights or choice.sigma):
            choice = choice._replace(weights=weights, sigma=sigma)
    data = for_fitting(table, choice)
    if saved.named and (data.target, data.variables) != (saved.target, saved.variables):
        raise table.error(
            f"cannot resume with other data: the model explains {saved.target!r} by "
            f"{', '.join(map(repr, saved.variables))}"
        )
    return data


def _notes(table: Table, data: Dataset, purpose: str = "") -> list[str]:
    more = f" and {len(data.variables) - 12} more" * (len(data.variables) > 12)
    purpose = purpose or f"to explain {data.target} by {', '.join(data.variables[:12])}{more}"
    rows = f"{len(data.y):,} row{'s' * (len(data.y) > 1)}"
    return [f"Using {rows} of {Path(table.source).name} {purpose}.", *data.notes]


def _findings(model: Model, notes: list[str], data: Dataset, test: Dataset | None) -> Findings:
    from dimorph.data.model import score
    from dimorph.report.findings import Findings

    findings = Findings(model, notes)
    if data.weights is not None and "sigma" in data.source:
        findings = findings._replace(chi2_scale=float(data.weights.sum()))
    if test is not None:
        scores = [score(entry.formula, test.X, test.y, test.weights) for entry in model.front]
        findings = findings._replace(test=scores, test_rows=len(test.y))
    return findings


def _deliver(
    findings: Findings, data: Dataset, as_json: bool, out: Path | None, report: Path | None
) -> None:
    """Saves and prints. If either fails, the other still keeps the result."""
    from dimorph.data.model_file import save_model
    from dimorph.report.terminal import print_findings

    try:
        if out is not None:
            save_model(findings.model, out)
    finally:
        if as_json:
            print(json.dumps(findings.to_json(), indent=2), flush=True)
        else:
            print_findings(findings)
    if out is not None:
        say(f"Saved the model in {out}.")
    if report is not None:
        from dimorph.report.page import write_report
        from dimorph.report.sample import sample_rows

        write_report(report, findings, sample_rows(data.X, data.y, data.weights))
        say(f"Wrote the report to {report}.")
