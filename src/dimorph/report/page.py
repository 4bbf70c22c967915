"""Findings as HTML: a page with no script, which fetches nothing. All text is escaped here."""

import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from dimorph.errors import InputError
from dimorph.formula.export.excel import cell_legend
from dimorph.formula.export.mathml import to_mathml
from dimorph.formula.formula import Formula
from dimorph.formula.tidy import tidied
from dimorph.report import estimates
from dimorph.report.findings import (
    Block,
    Code,
    Equations,
    Exports,
    Findings,
    Listing,
    Plots,
    Sentences,
)

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_UNFOLDED = 24  # rows of a table of figures
_LONGEST_UNFOLDED = 2000  # characters of an export


def to_html(parts: Sequence[Findings]) -> str:
    """One page, with a part for each target."""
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
    front = _folded("Other formulas", _table(findings.front)) if findings.front else ""
    return f'<div class="tex2jax_ignore mathjax_ignore">{_blocks(findings.summary)}{front}</div>'


def _part(findings: Findings) -> str:
    sections = [f"<h1>{escape(findings.title)}</h1>", _blocks(findings.summary)]
    table = {"The table of constants": estimates.section(findings.estimates)}
    for heading, blocks in (findings.details() | (table if findings.estimates else {})).items():
        sections += [f"<h2>{escape(heading)}</h2>", _blocks(blocks)]
    return "\n".join(sections)


def _blocks(blocks: Iterable[Block]) -> str:
    return "\n".join(map(_block, blocks))


def _block(block: Block) -> str:
    match block:
        case Equations(sides, named):
            in_names, in_numbers = ("".join(map(_equation, e, e.values())) for e in (named, sides))
            in_numbers = f"<small>{in_numbers}</small>" if named else in_numbers
            return f'<div class="equation">{in_names}{in_numbers}</div>'
        case Sentences(lines):
            return f"<p>{'<br>'.join(map(escape, lines))}</p>"
        case Listing():
            return _table(block) if block.rows else ""
        case Plots():
            return _plots(block)
        case Code(text):
            return f"<pre>{escape(text)}</pre>"
        case Exports():
            return "".join(_export(block, language) for language in block.languages)


def _equation(left: str, formula: Formula) -> str:
    name = re.sub("`(`?)", r"\1", left)
    typeset = to_mathml(tidied(formula.tree), formula.form.variables, name)
    # A name such as dx/dt is bracketed for use within a formula, but here it stands alone.
    typeset = re.sub(r"<mtext>\[([^<]*)\](</mtext><mo>=)", r"<mtext>\1\2", typeset, count=1)
    return f'<div class="hanging">{typeset}</div>'


def _table(table: Listing) -> str:
    """Its few styles are written out, since a notebook has no style sheet of ours."""
    has_formulas, rows = table.chosen is not None, []
    for index, texts in enumerate([table.rows[0], *(row.values() for row in table.rows)], -1):
        tag, marks = "th" if index < 0 else "td", ""
        *figures, last = (escape(text).replace("\n", "<br>") for text in texts)
        if index == table.chosen:
            marks, figures[0] = ' class="chosen" style="font-weight:bold"', f"▸ {figures[0]}"
        last = f' style="text-align:left"><code>{last}</code>' if has_formulas else f">{last}"
        cells = "".join(f"<{tag}>{figure}</{tag}>" for figure in figures)
        rows.append(f"<tr{marks}>{cells}<{tag}{last}</{tag}></tr>")
    kind = "formulas" if has_formulas else "plain"
    html = f'<div class="scroll"><table class="{kind}">{"".join(rows)}</table></div>'
    is_long = not has_formulas and len(table.rows) > _MOST_UNFOLDED
    return _folded(f"{len(table.rows):,} rows", html) if is_long else html


def _plots(plots: Plots) -> str:
    from dimorph.report.drawing import to_file  # Matplotlib loads slowly

    heading, colours = plots.legend or ("", {})
    keys = "".join(
        f' <span class="key"><span style="color:{colour}">●</span> {escape(label)}</span>'
        for label, colour in colours.items()
    )
    html = f'<p>{keys and escape(heading) + ":" + keys}</p><div class="figures">'
    for panel in plots.panels:
        text, picture = escape(panel[0]), b64encode(to_file([Plots([panel])], "svg")).decode()
        image = f'<img alt="{text}" src="data:image/svg+xml;base64,{picture}">'
        html += f"<figure><figcaption>{text}</figcaption>{image}</figure>"
    return html + "</div>"


def _export(exports: Exports, language: str) -> str:
    try:
        body = _block(Code(exports.export(language)))
    except InputError as error:
        body = _block(Sentences([f"Not available: {error}."]))
    if language == "Excel" and exports.arguments:
        body += _block(Sentences([f"With {cell_legend(exports.arguments)}."]))
    return _folded(language, body, is_open=language == "Text" and len(body) < _LONGEST_UNFOLDED)


def _folded(summary: str, body: str, is_open: bool = False) -> str:
    return f"<details{' open' if is_open else ''}><summary>{summary}</summary>{body}</details>"
