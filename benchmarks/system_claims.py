"""How often a system that is given 80% or more has the true form.

python benchmarks/system_claims.py SUITE.csv... [--seconds 2] [--seed 0]

A suite lists `derivatives` and `starts`, as benchmarks/laws/systems.csv does. The unit of time is
changed at random, so that no factor is a short number. Every other system is seen from two starts.
"""

import argparse
import csv
import json
import warnings
from pathlib import Path

import numpy as np
from scipy.integrate import odeint
from scipy.optimize import least_squares

from dimorph import DynamicsRegressor, Formula
from dimorph.formula.evaluate import evaluate
from dimorph.formula.tree import exact, leaves, with_each_leaf

TIMES, NOISE, SURE = np.linspace(0, 10, 150), 0.02, 0.8


def has_form(formula, points, wanted):
    """Whether some constants make it the true rate, with none of them at zero."""
    first = np.array([leaf.value for leaf in leaves(formula.tree)])

    def errors(factors):
        tree = with_each_leaf(formula.tree, dict(enumerate(map(exact, first * factors))))
        return np.nan_to_num((evaluate(tree, points) - wanted) / np.abs(wanted).mean(), nan=1e3)

    factors = np.ones(len(first))
    if len(first):
        factors = least_squares(errors, factors, max_nfev=30).x
    return np.abs(errors(factors)).max() < 1e-4 and bool((np.abs(factors) > 1e-3).all())


def trial(entry, runs, seconds, rng):
    starts, speed = json.loads(entry["starts"]), rng.uniform(0.7, 1.3)
    names = [f"x{j}" for j in range(len(starts[0]))]
    texts = [
        text.replace("Abs", "abs").replace("cot", "1/tan")
        for text in json.loads(entry["derivatives"])
    ]
    truth = [Formula.parse(text, names).tree for text in texts]

    def rates(state, _=None):
        return speed * np.array([evaluate(rate, state) for rate in truth])

    paths = [odeint(rates, start, TIMES / speed, rtol=1e-9, atol=1e-11) for start in starts[:runs]]
    readings = [path * rng.normal(1, NOISE, path.shape) for path in paths]
    system = DynamicsRegressor(time_limit=seconds, random_state=0, n_jobs=1)
    system.fit([TIMES / speed] * runs, readings)
    points = rng.permuted(np.vstack(paths), axis=0)[:60].T
    pairs = zip(system.formulas_, rates(points), strict=False)
    is_true = system.states_ == names and all(has_form(f.in_group(0), points, y) for f, y in pairs)
    return float(system.rivals_.probability[0]), bool(is_true)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    entries = [e for suite in args.suites for e in csv.DictReader(suite.read_text().splitlines())]
    rng, found = np.random.default_rng(args.seed), []
    for k in rng.permutation(len(entries)):
        found.append(trial(entries[k], 1 + len(found) % 2, args.seconds, rng))
        print(entries[k]["name"], *found[-1], flush=True)
    sure = [is_true for probability, is_true in found if probability >= SURE]
    print(f"{sum(t for _, t in found)} of {len(found)} true; {sum(sure)} of {len(sure)} sure ones")


if __name__ == "__main__":
    main()
