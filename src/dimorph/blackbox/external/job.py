"""One run of the solver. A job and its result are plain values, so any executor can carry them."""

import math
import os
import re
import shlex
import shutil
import stat
import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from itertools import count
from pathlib import Path
from subprocess import TimeoutExpired
from typing import IO, NamedTuple, Protocol

import numpy as np

from dimorph.blackbox.bias import MAX_ERRORS, Bias
from dimorph.blackbox.external.processes import INTERRUPTED, running
from dimorph.errors import ClusterError
from dimorph.parallel.threads import is_abandoned

MAX_OUTPUT = 10**9  # bytes, after which a run is taken to be out of control
READ_BYTES = 1 << 23  # from the end of an output
GLANCE = 0.1  # seconds between two looks at a run
LOG_BYTES = 1 << 16
RERUN = "dimorph-rerun-"  # and its number: the folder that stands in for that of the runs
OUTPUT, ERRORS = "dimorph-output.txt", "dimorph-errors.txt"

# Fortran writes 1.0D-05, and drops the letter where an exponent has three digits.
_EXPONENT = re.compile(r"(?i)(?<=[\d.])(d|(?=[+-]\d{3}$))")
_PAYLOAD = re.compile(r"(?i)(?<=nan)\(\w*\)$")  # as in C's nan(ind)
# A key ("cost" or "bias") and the rest, parted by = or : or else by a space before a number
_LINE = re.compile(
    r"(cost|bias)(?:\s*[=:]|\s(?=\s*(?:[-+.\d\[*]|nan\b|inf(?:inity)?\b)))(.*)", re.I
)


class Failed(Exception):
    """The run has no cost, for this reason."""


class Judge(Protocol):
    """Reads a run's folder, for a solver that prints no cost. Its methods may raise `Failed`."""

    def check(self, folder: Path) -> None:
        """Raises `Failed` if the commands so far show that the run is lost."""

    def result(self, folder: Path) -> tuple[float, np.ndarray]:
        """Returns the run's cost and its signed errors."""


class SolverJob(NamedTuple):
    template: Path
    folder: Path  # where the copy goes
    file: str
    source: bytes  # what that file gets
    commands: Sequence[Sequence[str]]
    time_limit: float
    result: str | None  # the file with the cost, if it is not printed
    environment: dict[str, str]  # added to the worker's; it crosses the network
    bias_file: str | None = None
    judge: Judge | None = None  # with one, the template's links are copied as links


class JobResult(NamedTuple):
    folder: Path  # where it ran
    seconds: float
    cost: float | None = None  # None for a failure
    bias: Bias | None = None
    error: str = ""
    log: str = ""  # of a failure: the end of what it wrote


class Stopped(Exception):
    """The user ended the run, which says nothing about its formulas."""


def run_job(job: SolverJob) -> JobResult:
    """Runs the solver in a copy of the template.

    Whatever the solver does is a result. An OSError, such as a full disk, is not its fault.
    """
    job = job._replace(folder=_claim(job.folder))
    _prepare(job)
    start = time.monotonic()
    with (job.folder / OUTPUT).open("w+b") as output, (job.folder / ERRORS).open("w+b") as errors:
        try:
            for command in job.commands:
                _run(command, job, (output, errors), start + job.time_limit)
                if job.judge:
                    job.judge.check(job.folder)
            cost, signed = job.judge.result(job.folder) if job.judge else _result(job, output)
            return JobResult(job.folder, time.monotonic() - start, cost, Bias.of(signed))
        except Failed as failure:
            log = _tail(output, LOG_BYTES) + _tail(errors, LOG_BYTES)
            return JobResult(job.folder, time.monotonic() - start, error=str(failure), log=log)


def check_shared(*folders: Path) -> None:
    """Raises an error if this worker of a cluster cannot see the folders."""
    for folder in folders:
        if not folder.is_dir():
            raise ClusterError(f"a Dask worker cannot see {folder}: it must be on a shared disk")


def _claim(wanted: Path) -> Path:
    """Makes and returns a new folder. A rerun gets another, as a lost worker may still write."""
    folder, attempts = wanted, count(2)
    while True:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        folder = wanted.parent.with_name(f"{RERUN}{next(attempts)}") / wanted.name


def _prepare(job: SolverJob) -> None:
    """Makes a writable copy of the template, with its times for make, and adds the formulas."""
    # The third argument is `symlinks`: with a judge, links are copied as links.
    shutil.copytree(job.template, job.folder, job.judge is not None, dirs_exist_ok=True)
    for path in (job.folder, *job.folder.rglob("*")):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode | stat.S_IWUSR)
    file = job.folder / job.file
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(job.source)
    for name in filter(None, (job.result, job.bias_file)):
        (job.folder / name).unlink(missing_ok=True)  # the template's would pass for this run's


def _run(
    command: Sequence[str], job: SolverJob, files: tuple[IO[bytes], ...], deadline: float
) -> None:
    """Runs one command, and raises `Failed` unless it succeeds before the deadline."""
    name = shlex.quote(command[0])
    with ExitStack() as stack:
        try:
            process = stack.enter_context(running(command, job.folder, job.environment, files))
        except OSError as error:
            raise Failed(f"cannot start {name}: {error.strerror}") from None
        while process.poll() is None and not is_abandoned():
            with suppress(TimeoutExpired):
                process.wait(GLANCE)
                break
            if time.monotonic() > deadline:
                raise Failed(f"{name} passed the time limit of {job.time_limit:g} s")
            if sum(os.fstat(file.fileno()).st_size for file in files) > MAX_OUTPUT:
                raise Failed(f"{name} wrote more than {MAX_OUTPUT // 10**6:,} MB")
        status = process.poll()
    # A command that still ran, or that failed while the user was stopping the search, was stopped.
    if status is None or status == INTERRUPTED or (status and is_abandoned()):
        raise Stopped
    if status:
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        raise Failed(f"{name} {how}")


def _tail(file: IO[bytes], count: int) -> str:
    """Returns the whole lines among the last so many bytes."""
    start = max(0, file.seek(0, os.SEEK_END) - count)
    file.seek(start)
    if start:
        file.readline(count)  # the rest of a line
    return file.read(count).decode("utf-8-sig", errors="replace")


def _result(job: SolverJob, output: IO[bytes]) -> tuple[float, np.ndarray]:
    """Returns the cost and the signed errors of a run whose commands have succeeded."""
    with _written(job, job.result) if job.result else nullcontext(output) as file:
        cost, errors = read_cost(_tail(file, READ_BYTES))
    if job.bias_file:
        with _written(job, job.bias_file) as file:
            if file.seek(0, os.SEEK_END) > READ_BYTES:
                raise Failed(f"{job.bias_file} is larger than {READ_BYTES >> 20} MB")
            errors = read_bias(_tail(file, READ_BYTES))
    return cost, np.array(errors)


def _written(job: SolverJob, name: str) -> IO[bytes]:
    """Opens a file that the solver must have written."""
    if not (job.folder / name).is_file():
        raise Failed(f"it wrote no {name}")
    return (job.folder / name).open("rb")


def read_cost(text: str) -> tuple[float, list[float]]:
    """Returns the last `cost = ...` and `bias = ...`. On a lone line of numbers, cost is first."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    found = {match[1].lower(): match[2] for match in map(_LINE.fullmatch, lines) if match}
    if not found and len(lines) == 1 and (bare := _numbers(lines[0])):
        cost, bias = bare[:1], bare[1:]
    elif "cost" not in found:
        raise Failed("its result has no line `cost = NUMBER`")
    else:
        cost = _read("cost", found["cost"], 1)
        bias = read_bias(found["bias"]) if "bias" in found else []
    if not math.isfinite(cost[0]):
        raise Failed("its result gives a cost that is not finite")
    return cost[0], bias if len(bias) <= MAX_ERRORS else []


def read_bias(text: str) -> list[float]:
    """Returns the numbers on any count of lines, less the comments."""
    return _read("bias", re.sub(r"#.*", "", text), MAX_ERRORS)


def _read(key: str, text: str, most: int) -> list[float]:
    """Returns from one to `most` numbers, or raises `Failed`."""
    values = _numbers(text)
    if not values or len(values) > most:
        wanted = "one number" if most == 1 else f"1 to {most:,} numbers"
        raise Failed(
            f"it gives the {key} {text.strip()[:40]!r}: write {wanted}, with decimal points"
        )
    return values


def _numbers(text: str) -> list[float] | None:
    """Returns the numbers of a text, or None if it holds anything else."""
    if re.search(r"\d,\d", text) and "." not in text:  # the comma may be a decimal mark
        return None
    # Spaces, commas, semicolons and square brackets all part numbers, so a printed list is read.
    words = re.findall(r"[^\s,;\[\]]+", text.strip().removeprefix("(").removesuffix(")"))
    with suppress(ValueError):  # the quick way, for 100,000 of them
        return list(map(float, words))
    with suppress(ValueError):
        return [float(_EXPONENT.sub("e", _PAYLOAD.sub("", word))) for word in words]
    return None
