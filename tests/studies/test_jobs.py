import math
import threading
import time
from concurrent.futures import CancelledError
from functools import partial

import numpy as np
import pytest

from dimorph.errors import InputError
from dimorph.studies.jobs import run_jobs, stop_if_cancelled
from dimorph.studies.recombination.outcome import mean_interval, median_time


def test_results_keep_the_jobs_order_and_are_passed_on_as_they_come():
    kept, second_is_done = threading.Event(), threading.Event()

    def keep(result):
        kept.set()
        return result.upper()

    jobs = [
        lambda: second_is_done.wait(30) and "slow",
        lambda: second_is_done.set() or "quick",
        lambda: kept.wait(30) and "last",
    ]
    assert run_jobs(jobs, keep, n_jobs=2) == ["SLOW", "QUICK", "LAST"]


def test_an_error_stops_a_running_job():
    started, stopped = threading.Event(), threading.Event()

    def endless():
        started.set()
        try:
            for _ in range(3000):
                stop_if_cancelled()
                time.sleep(0.01)
        except CancelledError:
            stopped.set()

    with pytest.raises(ZeroDivisionError):
        run_jobs([lambda: started.wait(30) / 0, endless], n_jobs=2)
    assert stopped.is_set()


def test_the_bar_goes_to_standard_error_and_only_when_asked(capsys):
    run_jobs([int] * 3)
    assert capsys.readouterr() == ("", "")
    run_jobs([partial(int, 1)] * 3, progress=True)
    out, err = capsys.readouterr()
    assert out == ""
    assert "100%" in err


def test_zero_workers_are_refused():
    with pytest.raises(InputError, match="jobs"):
        run_jobs([int], n_jobs=0)


def test_mean_interval_uses_students_t():
    half = 2.776 * math.sqrt(2.5 / 5)
    assert mean_interval(np.arange(1, 6)) == pytest.approx((3 - half, 3 + half), abs=1e-3)
    assert mean_interval(np.ones(1)) is None


def test_runs_that_never_finish_count_in_the_median():
    assert median_time([10, 20, math.inf]) == 20
    assert median_time([10, math.inf]) is None
