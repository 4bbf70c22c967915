"""The report: one HTML page with no script, which fetches nothing."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import partial
from html import escape
from importlib.resources import files

from dimorph.errors import InputError
from dimorph.formula.export.excel import cell_legend
from dimorph.formula.formula import Formula
from dimorph.io.files import PathLike
from dimorph.io.overwriting import REPORT, write_output
from dimorph.model.intervals import likely
from dimorph.model.model import Model
from dimorph.report import markup, plots
from dimorph.report.dots import MAX_POINTS, Dots
from dimorph.report.findings import Findings, loss_in_words
from dimorph.report.wording import listed

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
EXPORTS = ("Text", "LaTeX", "Python", "C", "Fortran", "Julia", "MATLAB", "Torch", "JAX", "Excel")


def write_report(path: PathLike, fits: Sequence[tuple[Findings, Dots | None]]) -> None:
    """One page, with a part for each target."""
    titles = [f"A formula for {findings.model.training.target}" for findings, _ in fits]
    headings = ["", *(f"<hr>\n<h1>{escape(title)}</h1>\n" for title in titles[1:])]
    parts = (heading + _body(*fit) for heading, fit in zip(headings, fits, strict=True))
    write_output(path, document(titles[0], "\n".join(parts)), REPORT)


def _body(findings: Findings, dots: Dots | None) -> str:
    model = findings.model
    return f"""<div class="equation">{markup.equation(model)}</div>
{markup.groups_table(model)}
{markup.paragraph(findings.verdict())}
{_fit(model, dots) if dots else ""}
{_rivals(model)}
{front_section(model, markup.front_table(model, findings.figures)) if model.was_searched else ""}
<h2>Exports</h2>
{"".join(_export(model.entry().formula, language) for language in EXPORTS)}
{data_section(model, findings.notes)}"""


def document(title: str, body: str) -> str:
    style = files("dimorph.report").joinpath("page.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
<title>{escape(title)}</title>
<style>{style}</style>
</head>
<body>
<h1>{escape(title)}</h1>
{body}
<footer>Made with dimorph.</footer>
</body>
</html>
"""


def front_section(model: Model, table: str) -> str:
    figures = ""
    if not model.is_squared or model.front[0].has_square:
        figures += figure("Loss against size", partial(plots.draw_front, model))
        figures += figure("Progress of the search", partial(plots.draw_history, model))
    return f"""<h2>The front</h2>
<p>The best formula of each size. The loss is {escape(loss_in_words(model))}.
The progress follows the most probable formula, so a simpler one can raise the loss.</p>
<div class="figures">{figures}</div>
<div class="scroll">{table}</div>"""


def data_section(model: Model, notes: Sequence[str]) -> str:
    return f"""<h2>Data</h2>
<p>Outside these ranges the formula is an extrapolation.</p>
<div class="scroll">{_ranges(model)}</div>
{markup.paragraph(notes)}"""


def _fit(model: Model, dots: Dots) -> str:
    figures = [
        *(figure(f"Along {name}", draw) for name, draw in plots.curves(model, dots)),
        figure("Predicted against measured", partial(plots.draw_parity, model, dots)),
        figure("Residuals", partial(plots.draw_residuals, model, dots)),
    ]
    remarks = []
    drawn, has_curves = plots.drawn_groups(model), bool(model.entry().formula.used_variables)
    if has_curves and plots.has_bands(model):
        remarks.append(
            f"The curve lies in the dark band, and a new reading in the light one, with "
            f"probability {plots.LEVEL:.0%}."
        )
        remarks += ["The thin lines are rivals."] * bool(likely(model.rivals)[1:])
    if has_curves and len(drawn) == plots.MOST_CURVES:
        remarks.append(f"The curves are those of {len(drawn)} groups.")
    if dots.outlier.any():
        remarks.append("A cross marks an outlier.")
    if len(model.entry().formula.used_variables) > 1:
        remarks.append(
            "Each curve holds the other variables at their medians, and the formula moves the "
            "dots there."
        )
    if len(dots.y) == MAX_POINTS < model.training.rows:
        remarks.append(f"The dots are {MAX_POINTS:,} rows taken at random.")
    above = markup.paragraph(remarks) + _legend(dots)
    return f'<h2>The fit</h2>{above}<div class="figures">{"".join(figures)}</div>'


def _legend(dots: Dots) -> str:
    if not dots.groups:
        return ""
    heading, names = escape(listed(dots.groups.columns)), dots.groups.names
    if len(names) > plots.MOST_NAMED:
        return f"<p>The colour goes by {heading}.</p>"
    keys = (
        f'<span class="key"><span style="color:{colour}">●</span> {escape(name)}</span>'
        for name, colour in zip(names, plots.colours(dots), strict=True)
    )
    return f"<p>{heading}: {' '.join(keys)}</p>"


def _rivals(model: Model) -> str:
    if not (table := markup.rivals_table(model)):
        return ""
    return f"""<h2>Rivals</h2>
<p>The probabilities weigh the fit against the simplicity, among the formulas that were found.</p>
<div class="scroll">{table}</div>"""


def figure(caption: str, draw: plots.Draw) -> str:
    source = "data:image/svg+xml;base64," + b64encode(plots.to_svg(draw)).decode()
    text = escape(caption)
    return f'<figure><figcaption>{text}</figcaption><img alt="{text}" src="{source}"></figure>'


def _export(formula: Formula, language: str) -> str:
    remarks = [f"With {cell_legend(formula.arguments)}."] if language == "Excel" else []
    return export_section(formula.export, language, remarks)


def export_section(export: Callable[[str], str], language: str, remarks: Sequence[str] = ()) -> str:
    try:
        body = f"<pre>{escape(export(language))}</pre>"
    except InputError as error:
        body = markup.paragraph([f"Not available: {error}."])
    body += markup.paragraph(remarks)
    is_open = language == "Text" and len(body) < 2000
    return f"<details{' open' * is_open}><summary>{language}</summary>{body}</details>"


def _ranges(model: Model) -> str:
    used = model.entry().formula.used_variables
    rows = (
        (name, f"{low:.6g}", f"{high:.6g}", "yes" if name in used else "no")
        for name, (low, high) in zip(model.training.variables, model.training.ranges, strict=True)
    )
    return markup.table(("variable", "from", "to", "used"), rows)
