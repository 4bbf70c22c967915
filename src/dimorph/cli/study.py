"""What the `dimorph study` commands share: options, and the folder that they write to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

import typer

from dimorph.cli.common import say
from dimorph.io.overwriting import check_outputs, make_folder, write_output

Generations = Annotated[int, typer.Option(help="The length of a run.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same results.")]
Jobs = Annotated[int, typer.Option(help="Cores to use; -1 is all.")]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Write the figures and CSV files here.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]


KIND = "a result of a study"


def check_results(folder: Path, names: Iterable[str], force: bool) -> None:
    """Fails before the runs, not after them."""
    make_folder(folder)
    check_outputs([(folder / name, KIND) for name in names], [], force)


def write_results(folder: Path, files: Mapping[str, str | bytes]) -> None:
    for name, content in files.items():
        write_output(folder / name, content, KIND)
    say(f"The results are in {folder}")
