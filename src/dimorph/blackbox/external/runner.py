"""Drives a search with a case's solver, on any executor.

Candidate n is asked for when the results up to n - batch are told, and those are told in the
order asked. So neither the timing nor the count of jobs changes the search, and a restart can
repeat it from the journal without the solver.
"""

import io
import secrets
import shutil
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from dimorph.blackbox.bias import KEPT, Bias
from dimorph.blackbox.external import sources
from dimorph.blackbox.external.case import Case
from dimorph.blackbox.external.job import RERUN, JobResult, SolverJob, run_job
from dimorph.blackbox.formats import Header, JournalLine, readable
from dimorph.blackbox.search import Candidate, Search
from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.io.files import write_atomically
from dimorph.io.journal import Journal
from dimorph.io.overwriting import check_folder, is_replaceable, make_folder, write_output

JOURNAL = "runs.jsonl"
DEFAULT_BATCH = 16
_SOURCE = "a source file for a solver"


class Runner:
    """It holds the folder's lock until it is closed."""

    def __init__(self, case: Case, force: bool = False) -> None:
        self.case, folder = case, case.folder
        self.search = _new_search(case, 0)  # a mistake in the case must leave no folder behind
        check_folder(folder, force or _holds_runs(folder))
        make_folder(folder)
        self.header: Header | None = None
        self.runs: dict[int, JournalLine] = {}  # by number
        self.biases: dict[int, Bias | None] = {}  # of those that are not yet told
        self.journal = Journal(folder / JOURNAL, self._take)
        self.close = self.journal.close
        succeeded = [run for run in self.runs.values() if run.cost is not None]
        self.leader = min(succeeded, key=_rank, default=None)
        self.waiting: deque[Candidate] = deque()  # asked for, and not yet told
        self.running: dict[Future[JobResult], Candidate] = {}
        self.numbers: list[int] = []  # of each candidate's run
        self.first_failure: tuple[JournalLine, str] | None = None
        self.exhausted = False

    def _take(self, line: Any) -> None:
        if self.header is None:
            self.header = Header.model_validate(readable(line))
        else:
            run = JournalLine.model_validate(line)
            self.biases[run.number], run.bias = Bias.from_json(run.bias), None
            self.runs[run.number] = run

    def resume(self, same_solver: bool = False) -> None:
        """Brings the search to where the journal ends, without the solver."""
        case, solver, old = self.case, self.case.fingerprint(), self.header
        if old and self.leader and old.solver != solver and not same_solver:
            raise InputError(
                f"the runs in {case.folder} had another template, command, variables or outputs, "
                "so their costs may no longer hold; name another --folder, or say --same-solver"
            )
        seed = old.seed if old else secrets.randbelow(10**6)
        batch = max(old.batch if old and self.leader else DEFAULT_BATCH, case.jobs or 1)
        self.seed, self.batch = seed if case.seed is None else case.seed, case.batch or batch
        self.search = _new_search(case, self.seed)
        if self.leader is None:  # what made every run fail may have been mended
            for name in ("runs", "logs"):
                shutil.rmtree(case.folder / name, ignore_errors=True)
            self.runs.clear()
            self.journal.file.truncate(0)
            self.header = Header(solver=solver, seed=self.seed, batch=self.batch)
            self.journal.add(dict(self.header))
        self._clear_unfinished()
        for number in range(1, max(self.runs, default=0) + 1):
            while len(self.waiting) >= self.batch and self._tell():
                pass
            run = self.runs.get(number)
            asked = [self.search.recall(run.origin, run.formulas)] if run else self.search.ask()
            self._wait_for(asked, number)

    def _clear_unfinished(self) -> None:
        """The folders of runs that were stopped or lost."""
        for folder in self.case.folder.glob("runs/*"):
            if folder.name.isdecimal() and int(folder.name) not in self.runs:
                shutil.rmtree(folder, ignore_errors=True)
        for folder in self.case.folder.glob(f"{RERUN}*"):
            shutil.rmtree(folder, ignore_errors=True)

    def _wait_for(self, asked: list[Candidate], number: int) -> list[Candidate]:
        self.waiting += asked
        self.numbers += range(number, number + len(asked))
        return asked

    def _ask(self) -> list[Candidate]:
        room = min(self.batch - len(self.waiting), self.case.runs - self.search.asked)
        return self._wait_for(self.search.ask(max(room, 0)), 1 + sum(self.numbers[-1:]))

    def _tell(self) -> bool:
        """Tells the oldest result, if it is there."""
        if done := self.numbers[self.waiting[0].id] in self.runs:
            self._report(self.waiting.popleft())
        return done

    def _report(self, candidate: Candidate) -> None:
        number, search, before = self.numbers[candidate.id], self.search, self.search.front
        bias = self.biases.pop(number)
        if bias and search.sections not in (0, bias.count):
            warnings.warn("the count of biases changes; runs with another have none", stacklevel=1)
            bias = None
        if bias and bias.errors is None:
            with suppress(OSError, ValueError, EOFError):  # only the front's are kept
                bias = replace(bias, errors=np.load(self._errors(number)))
        search.tell(candidate.id, self.runs[number].cost, bias)
        for id in {c.id for c in (candidate, *before)} - {c.id for c in search.front}:
            self._errors(self.numbers[id]).unlink(missing_ok=True)

    def _errors(self, number: int) -> Path:
        return self.case.folder / "errors" / f"{number:06}.npy"

    def run(
        self, executor: Executor, on_run: Callable[[JournalLine], None] = lambda run: None
    ) -> None:
        """Until the budget is spent, nothing new is left, or the first runs have all failed."""
        fresh = [c for c in self.waiting if self.numbers[c.id] not in self.runs]
        while self.leader or self.search.told < self.case.give_up_after:
            for candidate in fresh + self._ask():
                self.running[executor.submit(run_job, self._job(candidate))] = candidate
            fresh = []
            for future in [future for future in self.running if future.done()]:
                on_run(self._record(future))
            if not self.waiting:
                self.exhausted = self.search.asked < self.case.runs
                return
            if not self._tell():
                wait(self.running, 0.5, FIRST_COMPLETED)  # on Windows, Ctrl-C waits for this

    def finish(self) -> None:
        """Once the executor has stopped: keeps the runs that ended in time, and tells them all."""
        for future in list(self.running):
            if future.done() and not future.cancelled() and future.exception() is None:
                self._record(future)
        self._clear_unfinished()
        for candidate in self.waiting:  # Ctrl-C may have cut an ask short, before its number
            if self.numbers[candidate.id] in self.runs:
                self._report(candidate)
        for name, found in (("best", self.search.best), ("chosen", self.search.chosen)):
            if found:
                self._write_source(name, found)

    def folder(self, number: int) -> Path:
        return self.case.folder / "runs" / f"{number:06}"

    def log(self, number: int) -> Path:
        return self.case.folder / "logs" / f"{number:06}.log"

    def source_file(self, name: str) -> Path:
        return self.case.folder / f"{name}{Path(self.case.file).suffix}"

    def _write_source(self, name: str, candidate: Candidate) -> None:
        """A file that the user has edited is moved aside, since the runs must go on."""
        path, source = self.source_file(name), self._job(candidate).source
        if not is_replaceable(path, _SOURCE) and path.read_bytes() != source:
            backups = (path.with_stem(f"{name}-kept-{number}") for number in count(1))
            backup = path.rename(next(backup for backup in backups if not backup.exists()))
            warnings.warn(f"{path} may have been edited, so it is now {backup.name}", stacklevel=1)
        write_output(path, source, _SOURCE)

    def _job(self, candidate: Candidate) -> SolverJob:
        return self.case.job(candidate.formulas, self.folder(self.numbers[candidate.id]))

    def _record(self, future: Future[JobResult]) -> JournalLine:
        (cost, bias, seconds, error, log, folder), candidate = future.result(), self.running[future]
        number = self.numbers[candidate.id]
        if bias and bias.errors is not None and bias.count > KEPT:  # too long for the journal
            np.save(content := io.BytesIO(), bias.errors)
            self._errors(number).parent.mkdir(exist_ok=True)
            write_atomically(self._errors(number), content.getvalue())
            bias = replace(bias, errors=None)
        line = {"number": number, "formulas": candidate.texts, "cost": cost}
        line |= {"bias": bias and bias.to_json(), "seconds": round(seconds, 3), "error": error}
        line |= {"origin": self.search.history.trials[candidate.id].origin}
        self.journal.add(line)
        self._take(line)
        run = self.runs[number]
        if folder and folder != self.folder(run.number):  # a rerun takes the lost run's place
            shutil.rmtree(self.folder(run.number), ignore_errors=True)
            shutil.move(folder, self.folder(run.number))
        spare: JournalLine | None = run
        if cost is None:
            formulas = sources.definitions(candidate.formulas, "text")
            self.log(run.number).parent.mkdir(exist_ok=True)
            write_atomically(self.log(run.number), f"{formulas}Failed: {error}\n\n{log}")
            if not self.first_failure or run.number < self.first_failure[0].number:
                self.first_failure = run, log
            spare = run if self.leader else None  # the first failures are there to be looked into
        elif self.leader is None or _rank(run) < _rank(self.leader):
            self._write_source("best", candidate)
            spare, self.leader = self.leader, run
        del self.running[future]
        if spare and self.case.keep == "best":
            shutil.rmtree(self.folder(spare.number), ignore_errors=True)
        return run


def _holds_runs(folder: Path) -> bool:
    """Whether it has a journal of runs, or nothing but one that a crash left empty."""
    with suppress(OSError), (folder / JOURNAL).open("rb") as journal:
        start = journal.read(100)
        return b'"dimorph runs"' in start or (not start and len(list(folder.iterdir())) == 1)
    return False


def _new_search(case: Case, seed: int) -> Search:
    try:
        return Search(**case.search, random_state=seed)
    except InputError as error:
        raise InputError(f"{case.path}: {error}") from None


def _rank(run: JournalLine) -> tuple[float | None, int, int]:
    """As `Search.best` breaks a tie."""
    size = sum(Formula.parse(text).size for text in run.formulas.values())
    return run.cost, size, run.number
