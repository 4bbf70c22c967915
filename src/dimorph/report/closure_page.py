"""The report on a closure."""

from __future__ import annotations

from functools import partial
from html import escape

from dimorph.formula.export.mathml import to_mathml
from dimorph.formula.formula import Formula
from dimorph.io.files import PathLike
from dimorph.io.overwriting import REPORT, write_output
from dimorph.report import closure_plots, markup, page
from dimorph.report.closure_findings import ClosureFindings, Comparison
from dimorph.report.plots import Draw
from dimorph.turbulence.export import conventions

_EXPORTS = ("Text", "LaTeX", "Python", "C", "Fortran")


def write_closure_report(path: PathLike, findings: ClosureFindings) -> None:
    model, closure = findings.model, findings.closure
    total = Formula.parse(str(closure).splitlines()[0].removeprefix("b = "))
    equations = {"b": total} | {f"g{name[1:]}": g for name, g in closure.terms.items()}
    typeset = (to_mathml(g.tree, g.variables, name) for name, g in equations.items())
    body = f"""<div class="equation">
{"".join(f'<div class="hanging">{line}</div>' for line in typeset)}
</div>
<div class="scroll">{_files(findings.file_figures())}</div>
{markup.paragraph(findings.verdict())}
<h2>Conventions</h2>
<pre>{escape(chr(10).join(conventions(closure.terms, closure.reach)))}</pre>
{"".join(map(_flow, findings.comparisons))}
{page.front_section(model, markup.front_table(model, findings.front_figures))}
<h2>Exports</h2>
{"".join(page.export_section(closure.export, language) for language in _EXPORTS)}
{page.data_section(model, findings.notes)}"""
    write_output(path, page.document("A closure for the anisotropy", body), REPORT)


def _files(files: list[dict[str, str]]) -> str:
    rows = [{"file": file["file"]} | file for file in files]  # here the name stands first
    return markup.table(rows[0], (row.values() for row in rows))


def _flow(comparison: Comparison) -> str:
    figures: list[tuple[str, Draw]] = [
        ("Barycentric map", partial(closure_plots.draw_map, comparison)),
        *closure_plots.profiles(comparison),
    ]
    return (
        f"<h2>{escape(comparison.flow.name)} ({comparison.role})</h2>"
        "<p>A point outside the triangle is unrealizable. In the profiles, circles are the data, "
        "lines the closure and dotted lines Boussinesq's.</p>"
        f'<div class="figures">{"".join(page.figure(*figure) for figure in figures)}</div>'
    )
