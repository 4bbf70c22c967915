"""Options and output that several commands share."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, is_dataclass
from functools import partial
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from dimorph.io.grid import ReadOptions
    from dimorph.parallel.cluster import Cluster


def option(metavar: str | None, text: str, *flag: str, panel: str | None = None) -> Any:
    """Declares an option, which is named after its parameter unless a `flag` is given.

    A switch has no `metavar`, and needs its flag, or Typer would add the opposite one.
    """
    return typer.Option(*flag, metavar=metavar, help=text, rich_help_panel=panel)


_reading = partial(option, panel="Reading the file")
search_option = partial(option, panel="Search")
columns_option = partial(option, panel="Columns, by name or position")
known_option = partial(option, panel="What you know")
results_option = partial(option, panel="Results")

TableFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", help="A text table, workbook or Parquet file; - is standard input."
    ),
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `--out`.")]
Size = Annotated[int | None, option("N", "Use the front's formula of this size instead.")]
Target = Annotated[str | None, option("NAME", "Of several targets or classes, use this one.")]
Mapping = Annotated[
    list[str] | None,
    _reading("QUANTITY=COLUMN", "A closure's columns with other names, such as uv=Rxy.", "--map"),
]
Ignore = Annotated[list[str] | None, columns_option("LIST", "Leave these out.")]
Islands = Annotated[
    int | None, search_option("N", "Populations at first; they grow to 64. Default: 8.")
]
_ON_CLUSTER = "Run on this Dask cluster, such as tcp://host:8786."
SearchScheduler = Annotated[str | None, search_option("ADDRESS", _ON_CLUSTER)]
Scheduler = Annotated[str | None, option("ADDRESS", _ON_CLUSTER)]
Derive = Annotated[
    list[str] | None,
    results_option(
        "QUANTITY", "A quantity with its interval, such as 'half_life = log(2)/k'. May be repeated."
    ),
]
Force = Annotated[
    bool, results_option(None, "Replace a file that is not dimorph's own.", "--force")
]
ForceFolder = Annotated[bool, option(None, "Write among other files, and over them.", "--force")]
AsJson = Annotated[bool, results_option(None, "Print one JSON object.", "--json")]


@dataclass
class ReadFlags:
    """What settles an ambiguous file."""

    sheet: Annotated[str | None, _reading("NAME", "The sheet, by name or position.")] = None
    separator: Annotated[str | None, _reading("CHAR", "A character, 'tab' or 'space'.")] = None
    decimal: Annotated[str | None, _reading("MARK", "The decimal mark: . or ,")] = None
    header: Annotated[
        int | None, _reading("LINE", "The line that names the columns; 0 for none.")
    ] = None
    encoding: Annotated[
        str | None, _reading("NAME", "Needed unless it is Unicode or Windows-1252.")
    ] = None

    def options(self, every_row: bool = False) -> ReadOptions:
        """Returns the flags as the reader takes them."""
        from dimorph.io.grid import ReadOptions  # it loads Arrow

        return ReadOptions(**vars(self), every_row=every_row)


@dataclass
class SearchFlags:
    """The options that every search has. All but `jobs` are fields of `Options`."""

    time_limit: Annotated[
        float | None,
        search_option("SECONDS", "Search for this long, in place of the default budget."),
    ] = None
    max_evaluations: Annotated[
        float | None,
        search_option("N", "Try this many formulas. A seed then repeats on any count of cores."),
    ] = None
    seed: Annotated[int | None, search_option("N", "Default: a random one, printed.")] = None
    operators: Annotated[
        str | None, search_option("LIST", "Such as '+,-,*,/,exp' or 'default, f(a) = a/(1 + a)'.")
    ] = None
    max_size: Annotated[
        int | None, search_option("N", "The most operators, variables and constants in a formula.")
    ] = None
    jobs: Annotated[int, search_option("N", "Cores to use; -1 is all.")] = -1


@dataclass
class ResultFlags:
    """Where a search's result goes."""

    out: Annotated[
        Path | None,
        results_option("FILE", "Save the model, during the run and at its end."),
    ] = None
    resume: Annotated[
        bool,
        results_option(None, "Go on from the model in --out, for a further budget.", "--resume"),
    ] = False
    reports: Annotated[
        list[Path] | None,
        results_option(
            "FILE",
            "Write a page (.html), the figures (.pdf, .svg, .png) or the table of constants (.tex, "
            ".csv). May be repeated.",
            "--report",
        ),
    ] = None
    force: Force = False
    as_json: AsJson = False

    def check(self, *inputs: Path | None) -> None:
        """Refuses, before any work is done, to write over an input or a stranger's file."""
        from dimorph.io.overwriting import ANYTHING, MODEL, REPORT, check_outputs

        outputs = [(self.out, ANYTHING if self.resume else MODEL)]
        outputs += [(path, REPORT) for path in self.reports or ()]
        check_outputs(outputs, inputs, self.force)


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Puts each dataclass's fields in its place, since Typer knows no nested options."""
    records: dict[str, Any] = {}
    parameters: list[Parameter] = []
    for name, parameter in signature(command, eval_str=True).parameters.items():
        if is_dataclass(parameter.annotation):
            records[name] = parameter.annotation
            parameters += signature(records[name], eval_str=True).parameters.values()
        else:
            parameters.append(parameter)

    def flat(**given: Any) -> None:
        """Gathers the fields into their dataclasses, and runs the command."""
        for name, record in records.items():
            given[name] = record(**{field: given.pop(field) for field in record.__annotations__})
        command(**given)

    # Typer reads a command's name, help and options from these three.
    flat.__name__ = command.__name__
    flat.__doc__ = command.__doc__
    flat.__signature__ = Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    return flat


def cluster_for(context: typer.Context, scheduler: str | None) -> Cluster | None:
    """Returns any cluster, with its workers checked. It stays connected until the command ends."""
    from dimorph.parallel.cluster_access import connected

    if cluster := context.with_resource(connected(scheduler)):
        cluster.prepare()
    return cluster


@contextmanager
def stop_on_terminate() -> Iterator[None]:
    """Makes a batch system's SIGTERM and a closed terminal act as Ctrl-C does."""
    with ExitStack() as stack:
        # Windows has no SIGHUP. A signal that is ignored, as under nohup, stays so.
        for number in {signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}:
            if (before := signal.getsignal(number)) != signal.SIG_IGN:
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, before)
        yield


def one_line(text: str) -> str:
    """Escapes all that could move the cursor or change a terminal's state."""
    # Without its quotes, a character's repr is its escape, such as \x1b.
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.splitlines()))


def say(*lines: str) -> None:
    """Writes remarks to standard error, which keeps them apart from results."""
    for line in lines:
        print(one_line(line), file=sys.stderr, flush=True)
