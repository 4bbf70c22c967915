"""The `dimorph` command."""

import gc
import io
import sys
import warnings
from typing import Annotated

import typer

import dimorph
from dimorph.cli.closure import closure
from dimorph.cli.common import say, with_flags
from dimorph.cli.dynamics import dynamics
from dimorph.cli.evolve import evolve
from dimorph.cli.export import export
from dimorph.cli.fit import fit
from dimorph.cli.predict import predict
from dimorph.cli.study import gender, recombination
from dimorph.errors import InputError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for command in (fit, predict, export, dynamics, closure, evolve):
    app.command()(with_flags(command))
study = typer.Typer(help="Reproduce the papers that dimorph comes from.")
study.command()(with_flags(gender))
study.command()(recombination)
app.add_typer(study, name="study")


def _print_version(wanted: bool) -> None:
    """Ends the command at once if --version is given."""
    if wanted:
        print(f"dimorph {dimorph.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find a short formula in a table of measurements."""


def run(arguments: list[str]) -> int:
    """Runs a command and returns its exit status. Bad input is one line and status 2."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            return app(arguments or ["--help"], prog_name="dimorph", standalone_mode=False) or 0
    except (InputError, OSError) as error:  # such as no room for standard output
        say(f"dimorph: {error}")
    except typer.TyperException as error:
        say(f"dimorph: {error.format_message()} See --help.")
    return 2


def main() -> None:
    """Sets the process up, runs its command line and exits."""
    for stream in (sys.stdout, sys.stderr):
        # Files and pipes get UTF-8 on every system, so that no column's name is lost.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    # The libraries make a million lasting objects. Walking them again and again, and once more at
    # exit, would take a third of a short command's time.
    gc.set_threshold(1_000_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
