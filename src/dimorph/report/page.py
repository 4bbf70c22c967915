"""Findings as a report: a page, or only its figures or its table of constants.

A page has no script, and fetches nothing. All text is escaped here.
"""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path

from dimorph.errors import InputError
from dimorph.formula.export.excel import cell_legend
from dimorph.formula.export.mathml import to_mathml
from dimorph.formula.formula import Formula
from dimorph.formula.tidy import tidied
from dimorph.io.files import PathLike
from dimorph.io.overwriting import REPORT, write_output
from dimorph.report.constants import to_csv, to_latex
from dimorph.report.findings import Block, Code, Equations, Exports, Findings, Listing, Plots

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_UNFOLDED = 24  # rows of a table of figures
_LONGEST_UNFOLDED = 2000  # characters of an export


def write_report(path: PathLike, parts: Sequence[Findings]) -> None:
    """Writes a page, unless the suffix asks for the figures or the table."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix in ("pdf", "svg", "png"):
        content: str | bytes = _figures(parts, suffix)
    elif suffix == "tex":
        content = "\n".join(to_latex(findings.estimates) for findings in parts)
    elif suffix == "csv":
        content = to_csv([row for findings in parts for row in findings.estimates])
    else:
        content = _page(parts)
    write_output(path, content, REPORT)


def _figures(parts: Sequence[Findings], suffix: str) -> bytes:
    """Draws the figures that a page would have."""
    from dimorph.report.drawing import to_file  # Matplotlib loads slowly

    plots = []
    for findings in parts:
        for blocks in findings.details().values():
            plots += [block for block in blocks if isinstance(block, Plots) and block.panels]
    if not plots:
        raise InputError("there is nothing to draw without rows: give X and y")
    return to_file(plots, suffix)


def _page(parts: Sequence[Findings]) -> str:
    """Returns one page, with a part for each target."""
    style = files("dimorph.report").joinpath("page.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
<title>{escape(parts[0].title)}</title>
<style>{style}</style>
</head>
<body>
{"<hr>".join(map(_part, parts))}
<footer>Made with dimorph.</footer>
</body>
</html>
"""


def notebook_view(findings: Findings) -> str:
    """Returns the summary, with the other formulas folded away."""
    front = _folded("Other formulas", _table(findings.front)) if findings.front else ""
    return f'<div class="tex2jax_ignore mathjax_ignore">{_blocks(findings.summary)}{front}</div>'


def _part(findings: Findings) -> str:
    """Writes the summary of one target, and then each section of its details."""
    sections = [f"<h1>{escape(findings.title)}</h1>", _blocks(findings.summary)]
    details = findings.details()
    if findings.estimates:
        texts = {"LaTeX": to_latex(findings.estimates), "CSV": to_csv(findings.estimates)}
        details["The table of constants"] = [
            Exports(texts.__getitem__, [*texts]),
            "A report named .tex or .csv holds this table, and one named .pdf or .svg the figures.",
        ]
    for heading, blocks in details.items():
        sections += [f"<h2>{escape(heading)}</h2>", _blocks(blocks)]
    return "\n".join(sections)


def _blocks(blocks: Iterable[Block]) -> str:
    """Writes blocks of findings, with successive lines of prose in one paragraph."""
    return "\n".join(map(_block, blocks)).replace("</p>\n<p>", "<br>")


def _block(block: Block) -> str:
    """Writes one block of findings."""
    match block:
        case Equations(sides, named):
            html = _equations(sides)
            if named:
                html = f"{_equations(named)}<small>{html}</small>"
            return f'<div class="equation">{html}</div>'
        case str():
            return f"<p>{escape(block)}</p>"
        case Listing():
            return _table(block) if block.rows else ""
        case Plots():
            return _plots(block)
        case Code(text):
            return f"<pre>{escape(text)}</pre>"
        case Exports():
            return "".join(_export(block, language) for language in block.languages)


def _equations(sides: Mapping[str, Formula]) -> str:
    """Typesets each formula after its left side."""
    html = ""
    for left, formula in sides.items():
        # The name loses the backticks that quote it. A doubled one stands for itself.
        name = re.sub("`(`?)", r"\1", left)
        typeset = to_mathml(tidied(formula.tree), formula.form.variables, name)
        # A name such as dx/dt is bracketed for use within a formula, but here it stands alone.
        typeset = re.sub(r"<mtext>\[([^<]*)\](</mtext><mo>=)", r"<mtext>\1\2", typeset, count=1)
        html += f'<div class="hanging">{typeset}</div>'
    return html


def _table(table: Listing) -> str:
    """Writes a table with its few styles inline, since a notebook has no style sheet of ours."""
    has_formulas = table.chosen is not None

    def row(tag: str, texts: Iterable[str], is_chosen: bool = False) -> str:
        """Writes a row whose cells have this tag."""
        *figures, last = (escape(text).replace("\n", "<br>") for text in texts)
        html = "<tr>"
        if is_chosen:
            html = '<tr class="chosen" style="font-weight:bold">'
            figures[0] = f"▸ {figures[0]}"
        html += "".join(f"<{tag}>{figure}</{tag}>" for figure in figures)
        if has_formulas:
            return f'{html}<{tag} style="text-align:left"><code>{last}</code></{tag}></tr>'
        return f"{html}<{tag}>{last}</{tag}></tr>"

    html = row("th", table.rows[0])
    for index, cells in enumerate(table.rows):
        html += row("td", cells.values(), index == table.chosen)
    kind = "formulas" if has_formulas else "plain"
    html = f'<div class="scroll"><table class="{kind}">{html}</table></div>'
    is_long = not has_formulas and len(table.rows) > _MOST_UNFOLDED
    return _folded(f"{len(table.rows):,} rows", html) if is_long else html


def _plots(plots: Plots) -> str:
    """Writes the legend, and each panel as a picture within the page."""
    from dimorph.report.drawing import to_file  # Matplotlib loads slowly

    heading, colours = plots.legend or ("", {})
    keys = "".join(
        f' <span class="key"><span style="color:{colour}">●</span> {escape(label)}</span>'
        for label, colour in colours.items()
    )
    # Without keys, the legend has no heading either.
    html = f'<p class="legend">{keys and escape(heading) + ":" + keys}</p><div class="figures">'
    for panel in plots.panels:
        text = escape(panel[0])
        picture = b64encode(to_file([Plots([panel])], "svg")).decode()
        image = f'<img alt="{text}" src="data:image/svg+xml;base64,{picture}">'
        html += f"<figure><figcaption>{text}</figcaption>{image}</figure>"
    return html + "</div>"


def _export(exports: Exports, language: str) -> str:
    """Writes the formula in one language, folded away unless it is short text."""
    try:
        body = _block(Code(exports.export(language)))
    except InputError as error:
        body = _block(f"Not available: {error}.")
    if language == "Excel" and exports.arguments:
        body += _block(f"With {cell_legend(exports.arguments)}.")
    return _folded(language, body, is_open=language == "Text" and len(body) < _LONGEST_UNFOLDED)


def _folded(summary: str, body: str, is_open: bool = False) -> str:
    """Puts HTML under a heading that opens on a click."""
    return f"<details{' open' if is_open else ''}><summary>{summary}</summary>{body}</details>"
