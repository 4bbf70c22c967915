"""A search as a command runs it: with progress, checkpoints and a clean stop."""

import json
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dimorph.api import fit
from dimorph.cli.common import ResultFlags, SearchFlags, one_line, say, stop_on_terminate
from dimorph.dynamics.series import Series
from dimorph.errors import ClusterError, InputError
from dimorph.evolution.progress import Progress
from dimorph.io.grid import counted
from dimorph.model.model_file import load, save
from dimorph.model.result import Result
from dimorph.model.saved import as_json
from dimorph.options import Options
from dimorph.parallel.threads import thread_count
from dimorph.report import terminal
from dimorph.report.findings import Findings
from dimorph.report.page import write_report
from dimorph.settings import resolve_settings
from dimorph.structure.problem import Problem

FIRST_CHECKPOINT = 1.0  # seconds
LONGEST_GAP = 59.0  # seconds; FIRST_CHECKPOINT is added to every gap, which makes it a minute
GAP_SHARE = 0.2  # of the time so far
SAVING_SHARE = 0.1  # of all time, at most
_SEEDS = 1_000_000  # few enough to type


@dataclass
class Checkpoints:
    """Saves at growing intervals. Where saving is slow, it waits longer."""

    path: Path
    start: float = 0.0  # the time of the first report of progress
    wait: float = 0.0  # from then until the next checkpoint, beyond the shortest gap
    has_failed: bool = False

    def __call__(self, progress: Progress) -> None:
        """Saves the search so far, if that is due."""
        now = time.monotonic()
        self.start = self.start or now
        elapsed = now - self.start
        if elapsed < self.wait + FIRST_CHECKPOINT:
            return
        try:
            save(progress.checkpoint(), self.path)
        except InputError as error:  # the disk may have room again by the end
            if not self.has_failed:
                say(f"Warning: {error}. The search goes on, and will try again.")
            self.has_failed = True
        saving = time.monotonic() - now  # the seconds that it took
        # The gap grows with the search up to a limit, but saving may take only its share of time.
        self.wait = elapsed + max(min(GAP_SHARE * elapsed, LONGEST_GAP), saving / SAVING_SHARE)


def previous_model(results: ResultFlags, kind: str) -> Result | None:
    """Loads the model to go on from, if --resume is given."""
    if not results.resume:
        return None
    if results.out is None:
        raise InputError("--resume needs --out, the model file to go on from")
    saved = load(results.out)
    if saved.kind != kind:
        raise InputError(
            f"cannot resume: {results.out} holds a {saved.kind} model, not a {kind} model"
        )
    return saved


def search_options(
    previous: Result | None, search: SearchFlags, islands: int | None = None, **given: Any
) -> Options:
    """Returns the options. A resumed search keeps its seed and all but its budget, unless given."""
    given |= vars(search)
    del given["jobs"]
    if previous:
        options = replace(
            Options.from_json(previous.options), max_evaluations=None, time_limit=None
        )
        del given["seed"]
    else:
        options = Options(seed=secrets.randbelow(_SEEDS))
    options = replace(options, **{key: value for key, value in given.items() if value is not None})
    if islands is None:
        return options
    return replace(options, settings=replace(resolve_settings(options.settings), islands=islands))


def deliver(result: Result | None, parts: Sequence[Findings], results: ResultFlags) -> None:
    """Saves and prints the result, and writes any reports. It prints even if saving fails."""
    try:
        if result and results.out:
            save(result, results.out)
    finally:
        if results.as_json:
            each = [as_json(findings.to_json()) for findings in parts]
            # Several targets are listed under "outputs", and a single one stands alone.
            print(json.dumps({"outputs": each} if each[1:] else each[0], indent=2), flush=True)
        else:
            terminal.show(*parts)
    if results.out:
        say(f"Saved the model in {results.out}.")
    for report in results.reports or ():
        write_report(report, parts)
        say(f"Wrote the report to {report}.")


def run_search(
    problems: Sequence[Problem] | Series,
    options: Options,
    jobs: int,
    scheduler: str | None,
    previous: Result | None,
    out: Path | None,
    notes: Sequence[str],
) -> Result:
    """Returns the result of a search, which shows its progress and saves checkpoints in `out`."""
    threads = thread_count(jobs)
    checkpoints = None
    if out and (out.is_file() or not out.exists()):  # a pipe takes only the final model
        checkpoints = Checkpoints(out)
    tried = previous.evaluations if previous else 0
    start = f"Resuming after {tried:,} formulas" if previous else "Searching"
    place = f"the cluster at {scheduler}" if scheduler else counted(threads, "thread")
    introduction = list(map(one_line, [*notes, f"{start} with seed {options.seed} on {place}."]))
    with stop_on_terminate(), terminal.watch(introduction) as show:

        def on_progress(progress: Progress) -> None:
            show(progress)
            if checkpoints:
                checkpoints(progress)

        try:
            return fit(
                problems,
                options,
                jobs=threads,
                scheduler=scheduler,
                previous=previous,
                on_progress=on_progress,
            )
        except ClusterError as error:
            if error.model is None:
                raise
            path = checkpoints.path if checkpoints else f"dimorph-{secrets.token_hex(4)}.json"
            save(error.model, path)
            advice = f"The search so far is saved: go on with --out {path} --resume"
            raise ClusterError(f"{error}. {advice}") from None
