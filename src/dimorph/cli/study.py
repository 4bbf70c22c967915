"""`dimorph study`: one subcommand for each paper."""

from __future__ import annotations

import typer

from dimorph.cli.study_gender import gender
from dimorph.cli.study_recombination import recombination

app = typer.Typer(help="Reproduce the papers that dimorph comes from.")
app.command()(gender)
app.command()(recombination)
