"""The report: one HTML page with no script, which fetches nothing."""

from __future__ import annotations

from base64 import b64encode
from functools import partial
from html import escape
from importlib.resources import files

from dimorph.data.files import PathLike, write_atomically
from dimorph.data.model import Model
from dimorph.errors import InputError
from dimorph.formula.export.excel import cell_legend
from dimorph.formula.formula import Formula
from dimorph.report import markup, plots
from dimorph.report.findings import Findings
from dimorph.report.sample import MAX_POINTS, Sample

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_EXPORTS = ("Text", "LaTeX", "Python", "C", "Fortran", "Excel")


def write_report(path: PathLike, findings: Findings, sample: Sample | None) -> None:
    write_atomically(path, render(findings, sample))


def render(findings: Findings, sample: Sample | None) -> str:
    model = findings.model
    title = escape(f"A formula for {model.training.target}")
    style = files("dimorph.report").joinpath("page.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<h1>{title}</h1>
<div class="equation">{markup.equation(model)}</div>
{markup.paragraph(findings.verdict())}
{_fit(model, sample) if sample else ""}
<h2>The front</h2>
<p>The best formula of each size. The loss is the mean squared error.</p>
<div class="figures">
{_figure("Loss against size", partial(plots.draw_front, model))}
{_figure("Progress of the search", partial(plots.draw_history, model))}
</div>
<div class="scroll">{markup.front_table(findings)}</div>
<h2>Exports</h2>
{"".join(_export(model.entry().formula, language) for language in _EXPORTS)}
<h2>Data</h2>
<p>Outside these ranges the formula is an extrapolation.</p>
<div class="scroll">{_ranges(model)}</div>
{markup.paragraph(findings.notes)}
<footer>Made with dimorph.</footer>
</body>
</html>
"""


def _fit(model: Model, sample: Sample) -> str:
    figures = [
        _figure("Predicted against measured", partial(plots.draw_parity, model, sample)),
        _figure("Residuals", partial(plots.draw_residuals, model, sample)),
        *(_figure(f"Along {name}", draw) for name, draw in plots.curves(model, sample)),
    ]
    remarks = []
    if len(model.entry().formula.used_variables) > 1:
        remarks.append("Each curve holds the other variables at their medians; the dots do not.")
    if len(sample.y) == MAX_POINTS < model.training.rows:
        remarks.append(f"The dots are {MAX_POINTS:,} rows taken at random.")
    return (
        f'<h2>The fit</h2>{markup.paragraph(remarks)}<div class="figures">{"".join(figures)}</div>'
    )


def _figure(caption: str, draw: plots.Draw) -> str:
    source = "data:image/svg+xml;base64," + b64encode(plots.to_svg(draw)).decode()
    text = escape(caption)
    return f'<figure><figcaption>{text}</figcaption><img alt="{text}" src="{source}"></figure>'


def _export(formula: Formula, language: str) -> str:
    try:
        body = f"<pre>{escape(formula.export(language))}</pre>"
    except InputError as error:
        body = markup.paragraph([f"Not available: {error}."])
    if language == "Excel":
        body += markup.paragraph([f"With {cell_legend(formula.variables)}."])
    return f"<details{' open' * (language == 'Text')}><summary>{language}</summary>{body}</details>"


def _ranges(model: Model) -> str:
    used = model.entry().formula.used_variables
    rows = "".join(
        f"<tr><td>{escape(name)}</td><td>{low:.6g}</td><td>{high:.6g}</td>"
        f"<td>{'yes' if name in used else 'no'}</td></tr>"
        for name, (low, high) in zip(model.training.variables, model.training.ranges, strict=True)
    )
    head = "<tr><th>variable</th><th>from</th><th>to</th><th>used</th></tr>"
    return f'<table class="ranges">{head}{rows}</table>'
