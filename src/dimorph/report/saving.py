"""Findings in a file, as its name asks: a page, the figures, or the table of constants."""

from collections.abc import Sequence
from pathlib import Path

from dimorph.errors import InputError
from dimorph.io.files import PathLike
from dimorph.io.overwriting import REPORT, write_output
from dimorph.report import estimates, page
from dimorph.report.findings import Findings, Plots

_PICTURES = ("pdf", "svg", "png")


def write_report(path: PathLike, parts: Sequence[Findings]) -> None:
    """Writes a page, unless the suffix asks for the figures or the table."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix in _PICTURES:
        content: str | bytes = _figures(parts, suffix)
    elif suffix == "tex":
        content = "\n".join(estimates.to_latex(findings.estimates) for findings in parts)
    elif suffix == "csv":
        content = estimates.to_csv([row for findings in parts for row in findings.estimates])
    else:
        content = page.to_html(parts)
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
