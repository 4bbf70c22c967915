"""Drives a search with a case's solver, on any executor.

Candidate n is asked for when the results up to n - batch are told, and those are told in the
order asked. So neither the timing nor the count of jobs changes the search, and a restart can
repeat it from the journal without the solver.
"""

import shutil
import warnings
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, FiniteFloat, PlainValidator, PositiveInt

from dimorph.blackbox.bias import KEPT, Bias
from dimorph.blackbox.external import sources
from dimorph.blackbox.external.case import Case
from dimorph.blackbox.external.job import RERUN, JobResult, run_job
from dimorph.blackbox.search import VERSION, Candidate, Search, readable
from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.io.files import about, write_atomically
from dimorph.io.journal import Journal
from dimorph.io.overwriting import check_folder, is_replaceable, make_folder, write_output

JOURNAL = "runs.jsonl"
DEFAULT_BATCH = 16
LONGEST_WAIT = 0.5  # seconds, since on Windows a Ctrl-C takes effect only after it
_SOURCE = "a source file for a solver"
_remove = partial(shutil.rmtree, ignore_errors=True)


class Header(BaseModel):
    format: Literal["dimorph runs"] = "dimorph runs"
    version: int = VERSION
    solver: str  # the case's fingerprint
    seed: int
    batch: PositiveInt


class FinishedRun(BaseModel):
    number: PositiveInt  # its candidate's id, counted from 1
    formulas: dict[str, str]
    cost: FiniteFloat | None
    bias: Annotated[Any, PlainValidator(Bias.from_json)]
    seconds: FiniteFloat
    error: str
    origin: Literal["ask", "blend"] = "ask"

    def rank(self) -> tuple:
        """Returns the key that sorts the runs. It breaks a tie as `Search.best` does."""
        size = sum(Formula.parse(text).size for text in self.formulas.values())
        return self.cost, size, self.number


class Runner:
    """A search with its folder, whose lock it holds until it is closed."""

    def __init__(self, case: Case, force: bool = False) -> None:
        self.case = case
        with about(case.path):  # a mistake in the case must leave no folder behind
            self.search = Search(**case.search)
        check_folder(case.folder, force or _holds_runs(case.folder))
        make_folder(case.folder)
        self.header: Header | None = None
        self.runs: dict[int, FinishedRun] = {}  # by number
        self.journal = Journal(case.folder / JOURNAL, self._take_line)
        self.close = self.journal.close
        succeeded = [run for run in self.runs.values() if run.cost is not None]
        # The best run so far, which the search may not have been told of yet
        self.leader = min(succeeded, key=FinishedRun.rank, default=None)
        self.running: dict[Future[JobResult], Candidate] = {}

    def _take_line(self, line: Any) -> None:
        """Takes in a line of the journal: the first is its header, and each other is a run."""
        if self.header is None:
            self.header = Header.model_validate(readable(line))
        else:
            run = FinishedRun.model_validate(line)
            self.runs[run.number] = run

    def resume(self, same_solver: bool = False) -> None:
        """Brings the search to where the journal ends, without the solver."""
        case, saved = self.case, self.header
        solver = case.fingerprint()
        if saved and self.leader and saved.solver != solver and not same_solver:
            raise InputError(f"the runs in {case.folder} {case.if_changed}")
        seed = saved.seed if saved and case.seed is None else case.seed
        self.search = Search(**case.search, random_state=seed)
        batch = saved.batch if saved and self.leader else DEFAULT_BATCH
        self.batch = case.batch or max(batch, case.jobs or 1)
        if self.leader is None:  # what made every run fail may have been mended
            _remove(case.folder / "logs")
            self.runs.clear()
            self.journal.file.truncate(0)
            self.header = Header(solver=solver, seed=self.search.seed, batch=self.batch)
            self.journal.add(dict(self.header))
        self._clear_unfinished()
        self._replay()

    def _replay(self) -> None:
        """Opens and tells the journal's runs in the order in which the search first did."""
        search, last = self.search, max(self.runs, default=0)
        for number in range(1, last + 1):
            # As in `run`, the oldest results are told until the batch has room for one more.
            while search.asked - search.told >= self.batch and self._tell(search.pending[0]):
                pass
            # A run that never finished is asked for again. If none is left, a repeat stands in.
            if number in self.runs or not search.ask():
                run = self.runs.get(number, self.runs[last])
                search.recall(run.origin, run.formulas)

    def _clear_unfinished(self) -> None:
        """Removes the folders of runs that were stopped or lost."""
        for folder in self.case.folder.glob("runs/*"):
            if folder.name.isdecimal() and int(folder.name) not in self.runs:
                _remove(folder)
        for folder in self.case.folder.glob(f"{RERUN}*"):
            _remove(folder)

    def _tell(self, candidate: Candidate) -> bool:
        """Tells the search a candidate's result, and says whether that was there."""
        if not (run := self.runs.get(candidate.id + 1)):
            return False
        bias, search = run.bias, self.search
        if bias and search.history.bias_length not in (0, bias.length):
            warnings.warn("the count of biases changes; runs with another have none", stacklevel=1)
            bias = None
        if bias and bias.errors is None:
            with suppress(OSError, ValueError, EOFError):  # only the front's are kept
                bias = bias._replace(errors=np.load(self._bias_file(run.number)))
        contenders = [*search.front, candidate]
        search.tell(candidate.id, run.cost, bias)
        # Those that left the front, or never reached it, need their full errors no more.
        for id in {c.id for c in contenders} - {c.id for c in search.front}:
            self._bias_file(id + 1).unlink(missing_ok=True)
        return True

    def run(self, executor: Executor, show_progress: Callable[[], None] = lambda: None) -> None:
        """Runs until the budget is spent, nothing new is left, or the first runs all failed."""
        search, case = self.search, self.case
        # These were under way when an earlier search stopped.
        lost = [candidate for candidate in search.pending if candidate.id + 1 not in self.runs]
        while self.leader or search.told < case.give_up_after:
            # At most a batch is pending, and the count of runs is never passed.
            room = min(search.told + self.batch, case.runs) - search.asked
            for candidate in lost + search.ask(max(room, 0)):
                job = case.job(candidate.formulas, self.folder(candidate.id + 1))
                self.running[executor.submit(run_job, job)] = candidate
            lost = []
            self._record_finished()
            show_progress()
            if not search.pending:
                return
            if not self._tell(search.pending[0]):  # the oldest is still running
                wait(self.running, LONGEST_WAIT, FIRST_COMPLETED)

    def finish(self) -> None:
        """Keeps and tells the runs that ended in time. The executor must have stopped."""
        for future in list(self.running):
            if not future.done() or future.cancelled() or future.exception():
                del self.running[future]
        self._record_finished()
        self._clear_unfinished()
        for candidate in self.search.pending:
            self._tell(candidate)
        for name, found in (("best", self.search.best), ("chosen", self.search.chosen)):
            if found:
                self._write_source(name, found)

    def folder(self, number: int) -> Path:
        """Returns the folder of a run's copy of the template."""
        return self.case.folder / "runs" / f"{number:06}"

    def log(self, number: int) -> Path:
        """Returns the file that explains a failed run."""
        return self.case.folder / "logs" / f"{number:06}.log"

    def _bias_file(self, number: int) -> Path:
        """Returns the file for a run's bias, if that is too long for the journal."""
        return self.case.folder / "errors" / f"{number:06}.npy"

    def source_file(self, name: str) -> Path:
        """Returns the file for the "best" or the "chosen" formulas."""
        return self.case.folder / f"{name}{Path(self.case.file).suffix}"

    def _write_source(self, name: str, candidate: Candidate) -> None:
        """Writes the "best" or the "chosen" formulas to their file.

        If the user has edited that, it is moved aside, since the runs must go on.
        """
        path = self.source_file(name)
        source = self.case.source(candidate.formulas)
        if not is_replaceable(path, _SOURCE) and path.read_bytes() != source:
            backups = (path.with_stem(f"{name}-kept-{number}") for number in count(1))
            backup = path.rename(next(backup for backup in backups if not backup.exists()))
            warnings.warn(f"{path} may have been edited, so it is now {backup.name}", stacklevel=1)
        write_output(path, source, _SOURCE)

    def _record_finished(self) -> None:
        """Records the runs that have ended since the last call."""
        for future in [future for future in self.running if future.done()]:
            self._record(self.running[future], future.result())
            del self.running[future]

    def _record(self, candidate: Candidate, result: JobResult) -> None:
        """Puts a run in the journal. A long bias goes into a file of its own."""
        number, bias = candidate.id + 1, result.bias
        if bias and bias.errors is not None and bias.length > KEPT:
            make_folder(self._bias_file(number).parent)
            np.save(self._bias_file(number), bias.errors)
            bias = bias._replace(errors=None)
        line = {
            "number": number,
            "formulas": candidate.texts,
            "cost": result.cost,
            "bias": bias and bias.to_json(),  # None if there is no bias
            "seconds": round(result.seconds, 3),
            "error": result.error,
            "origin": self.search.history.trials[candidate.id].origin,
        }
        self.journal.add(line)
        self._take_line(line)
        self._keep_files(self.runs[number], candidate, result)

    def _keep_files(self, run: FinishedRun, candidate: Candidate, result: JobResult) -> None:
        """Writes a failure's log or a new leader's source, and removes an unneeded folder."""
        folder, log = self.folder(run.number), self.log(run.number)
        if result.folder != folder:  # a rerun takes the lost run's place
            _remove(folder)
            shutil.move(result.folder, folder)
        unneeded = run if self.leader else None  # the first failures are there to be looked into
        if run.cost is None:
            formulas = sources.definitions(candidate.formulas, "text")
            make_folder(log.parent)
            write_atomically(log, f"{formulas}Failed: {run.error}\n\n{result.log}")
        elif self.leader is None or run.rank() < self.leader.rank():
            self._write_source("best", candidate)
            unneeded, self.leader = self.leader, run
        if unneeded and self.case.keep == "best":
            _remove(self.folder(unneeded.number))


def _holds_runs(folder: Path) -> bool:
    """Says whether the folder has a journal of runs, or only one that a crash left empty."""
    with suppress(OSError), (folder / JOURNAL).open("rb") as journal:
        start = journal.read(100)  # enough for the header's format
        return b'"dimorph runs"' in start or (not start and len(list(folder.iterdir())) == 1)
    return False
