"""The time of a search on many cores, from the CPU time of each of its jobs; or on two, measured.

    python benchmarks/cores.py simulate [--evaluations N]
    python benchmarks/cores.py measure [--evaluations N]       # needs a quiet machine

A seed takes the same course on any count of cores, so a law is found sooner by the same factor.
The simulation packs and pickles every job and outcome as for another process. Before processes have
started, it takes a search to run as on one thread.
"""

import argparse
import heapq
import pickle
import time
from functools import partial

import numpy as np
from arrays import find_formulas
from engine import noisy_table

from dimorph.evolution.archipelago import Archipelago
from dimorph.evolution.executors import BEFORE_PROCESSES, BEFORE_THREADS
from dimorph.evolution.warm_up import load_kernels
from dimorph.structure.scalar import Structure

PER_TASK, LATENCY, STARTING = 0.0002, 0.0005, 1.0  # seconds of loky's, which are assumed


def timed(function, *arguments):
    started = time.thread_time()
    return function(*arguments), time.thread_time() - started


def record(evaluations):
    """For each job: the count of outcomes before it was queued, the evaluations after it, and the
    seconds to run it, to pack and unpack it on a worker, to send it, and to take it in.
    """
    load_kernels()
    search, queued, jobs = Archipelago(Structure.of(*noisy_table())), {}, []
    while search.evaluations < evaluations:
        job = search.next_job()
        for waiting in search.queue:
            queued.setdefault(waiting.number, len(jobs))
        message, sending = timed(pickle.dumps, job)
        job, opening = timed(pickle.loads, message)
        if job.island:
            island, unpacking = timed(search.worker.island, job)
            job, opening = job._replace(island=island), opening + unpacking
        outcome, running = timed(search.worker.run, job)
        island, packing = timed(outcome.island.packed) if outcome.island else (None, 0)
        reply, pickling = timed(pickle.dumps, outcome._replace(island=island))
        outcome, receiving = timed(pickle.loads, reply)
        _, taking = timed(search.advance, outcome)
        costs = running, opening + packing + pickling, sending + receiving, taking
        jobs.append((queued[job.number], search.evaluations, *costs))
    return np.array(jobs)


def simulated(jobs, cores, alone):
    """The seconds of a search that has no help for the first `alone` ones."""
    taken, free = [0.0], [0.0] * (cores - 1)  # when each outcome was in, and each worker is free
    for before, _, running, packing, sending, taking in jobs:
        if taken[-1] < alone:
            taken.append(taken[-1] + running + taking)
            continue
        start = max(taken[int(before)] + LATENCY, heapq.heappop(free), alone)
        heapq.heappush(free, end := start + running + packing)
        taken.append(max(end + LATENCY, taken[-1]) + sending + taking + PER_TASK)
    return taken[-1]


def simulate(evaluations):
    jobs = record(evaluations)
    for part in (jobs[jobs[:, 1] <= evaluations / share] for share in (10, 3, 0.9)):
        serial = part[:, 2].sum() + part[:, 5].sum()
        print(f"{part[-1, 1]:,.0f} evaluations, {serial:.1f} s on one core")
        for name, alone in (("warm", BEFORE_THREADS), ("cold", BEFORE_PROCESSES + STARTING)):
            gains = (f"{n}: {serial / simulated(part, n, alone):.1f}x" for n in (4, 8, 16, 32))
            print(f"    {name}", *gains, sep="   ")


def measure(evaluations):
    search = partial(find_formulas, *noisy_table(), max_evaluations=evaluations)
    one = search(n_jobs=1)
    for name in ("cold", "warm"):
        two = search(n_jobs=2)
        gain = one.run.seconds / two.run.seconds
        print(f"{name}: {gain:.2f}x of {one.run.seconds:.1f} s; same: {two.front == one.front}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["simulate", "measure"])
    parser.add_argument("--evaluations", type=int, default=10_000_000)
    arguments = parser.parse_args()
    globals()[arguments.what](arguments.evaluations)
