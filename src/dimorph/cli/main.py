"""The `dimorph` command."""

from __future__ import annotations

import typer

from dimorph.cli import study

app = typer.Typer(add_completion=False, help="Find a short formula in a table of measurements.")
app.add_typer(study.app, name="study")


def main() -> None:
    app()
