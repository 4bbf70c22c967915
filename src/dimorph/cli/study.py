"""`dimorph study`: one subcommand for each paper."""

from __future__ import annotations

import typer

app = typer.Typer(help="Reproduce the papers that dimorph comes from.")
