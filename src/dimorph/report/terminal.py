"""Progress and results in a terminal. Users' text is never read as Rich's markup."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Timer

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from dimorph.evolution.progress import Progress
from dimorph.report.findings import Equations, Findings, Listing

_LOG_SECONDS = 10.0
_MOST_CONSTANTS = 60
_NO_WIDTH = 1_000_000  # characters
_COMPILING = "Compiling the search for this machine. Only the first run does this."
_HINT = "Ctrl-C stops, and keeps the best so far."


def _console(stderr: bool) -> Console:
    """Returns a console that prints text as it is."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@contextmanager
def watch(introduction: Sequence[str] = ()) -> Iterator[Callable[[Progress], None]]:
    """Shows a search on standard error: live in a terminal, and as a rare line in a log.

    It is silent until the search has accepted its arguments, so that an error stands alone.
    """
    from dimorph.evolution.warm_up import is_compiled

    console = _console(stderr=True)
    unsaid = deque(introduction)
    next_line = _LOG_SECONDS
    live = Live(console=console, auto_refresh=False, transient=True)

    def introduce() -> None:
        """Prints the introduction, once."""
        while unsaid:
            console.print(unsaid.popleft(), soft_wrap=True)

    def update(progress: Progress) -> None:
        """Shows the best formula so far."""
        nonlocal next_line
        introduce()
        seconds = progress.seconds
        status = f"{seconds:.0f} s, {progress.evaluations:,} formulas, loss {progress.loss:.4g}"
        if console.is_interactive:
            line = Table.grid(padding=(0, 1))
            line.add_row(ProgressBar(1, progress.done, width=20), status)
            best = Text(progress.best, "bold", overflow="fold")
            live.start()
            live.update(Group(line, best, Text(_HINT, "dim")), refresh=True)
        elif seconds >= next_line:
            # In a log, the lines grow rarer as the search goes on.
            next_line = seconds + max(_LOG_SECONDS, seconds / 10)
            console.print(f"{status}: {progress.best}", soft_wrap=True)

    # No progress is reported while the search compiles, so a timer prints the introduction then.
    timer = Timer(0.5, introduce)
    if not is_compiled():
        unsaid.append(_COMPILING)
        timer.start()
    try:
        yield update
        introduce()
    finally:
        timer.cancel()
        live.stop()


def show(*parts: Findings, stderr: bool = False) -> None:
    """Prints the front with the chosen row marked, then that formula on one line, and the rest."""
    console = _console(stderr)
    for index, findings in enumerate(parts):
        if index:
            console.print()
        for block in (findings.front, *findings.summary):
            match block:
                case Equations(sides):
                    for left, formula in sides.items():
                        # The values that differ by group are left out if they are very many.
                        is_short = len(formula.constants) <= _MOST_CONSTANTS
                        shown = formula if is_short else formula.form
                        console.print(f"{left} = {shown}", style="bold", soft_wrap=True)
                    console.print()
                case str():
                    console.print(block, soft_wrap=True)
                case Listing(rows) if rows:
                    _print_table(console, block)


def _print_table(console: Console, table: Listing) -> None:
    """Prints a table, of which only the last column may be folded."""
    rows = table.rows[: table.limit]
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    # The first column holds the mark of the chosen row.
    grid.add_column("", no_wrap=True, min_width=1)
    *headings, last = rows[0]
    for heading in headings:
        grid.add_column(heading, justify="right", no_wrap=True)
    # The last column is set left if it holds formulas or words, and right if it holds numbers.
    is_text = table.chosen is not None or not rows[0][last].lstrip("-")[:1].isdigit()
    grid.add_column(last, overflow="fold", justify="left" if is_text else "right")
    for index, row in enumerate(rows):
        if index == table.chosen:
            grid.add_row(">", *row.values(), style="bold green")
        else:
            grid.add_row("", *row.values())
    if console.is_terminal or console.is_jupyter:
        console.print(grid)
    else:  # a file or a pipe has no width, so no formula is folded
        console.width = _NO_WIDTH
        with console.capture() as capture:
            console.print(grid)
        console.out(*map(str.rstrip, capture.get().splitlines()), sep="\n")
    if more := len(table.rows) - len(rows):
        console.print(f"The report and the model file have {more:,} more.")
    console.print()
