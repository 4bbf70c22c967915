"""What groups add: laws in 6 groups of 15 rows with 2% noise, against one such group alone.

    python benchmarks/groups.py YARDSTICK LAWS.csv [--seeds 3] [--evaluations N]
    python benchmarks/groups.py --scaling

Two of a law's constants, drawn at random, differ by up to 30% between the groups. An overall factor
counts as one, and a whole exponent does not. Both formulas are judged on the first group's law.
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import sympy
from arrays import find_formulas

GROUPS, ROWS, NOISE, SPREAD = 6, 15, 0.02, 0.3


def varied(formula, rng):
    """The formula in each group, or None if it has fewer than two constants."""
    names = []

    def opened(node):
        if node.is_Number and abs(node) != 1:
            names.append(sympy.Dummy())
            return node * names[-1]
        if node.is_Pow and node.exp.is_Rational:
            return opened(node.base) ** node.exp
        return node.func(*map(opened, node.args)) if node.args else node

    form = opened(formula)
    if abs(formula.as_coeff_Mul()[0]) == 1:
        names.append(sympy.Dummy())
        form *= names[-1]
    if len(names) < 2:
        return None
    chosen = [names[k] for k in rng.choice(len(names), 2, replace=False)]
    factors = 1 + rng.uniform(-SPREAD, SPREAD, (GROUPS, 2))
    return [form.subs(dict.fromkeys(names, 1) | dict(zip(chosen, f, strict=True))) for f in factors]


def recovery(given):
    sys.path.insert(0, str(given.yardstick))
    from judge import recovers
    from problems import read_laws

    totals, labels = np.zeros(3, int), {"group": np.repeat(range(GROUPS), ROWS)}
    for seed in range(given.first, given.first + given.seeds):
        for number, law in enumerate(read_laws(given.laws)):
            rng = np.random.default_rng([seed, number])
            if not (formulas := varied(law.formula, rng)):
                continue
            laws = [replace(law, formula=formula) for formula in formulas]
            X, y = map(np.concatenate, zip(*(own.sample(ROWS, rng) for own in laws), strict=True))
            y = y * (1 + NOISE * rng.normal(size=len(y)))
            budget, start = (
                {"seed": seed, "max_evaluations": given.evaluations},
                time.process_time(),
            )
            grouped = find_formulas(X, y, labels=labels, **budget).entry().formula
            seconds = time.process_time() - start
            alone = find_formulas(X[:ROWS], y[:ROWS], **budget).entry().formula
            found = [recovers(f.sympy(), laws[0]) for f in (grouped.in_group(0), alone)]
            totals += [*found, 1]
            print(
                f"{law.name:<26}{found[0]:d} {found[1]:d} {seconds:5.1f} s  {grouped.form}",
                flush=True,
            )
    print("Recovered from six groups: {}; from one: {}; of {}".format(*totals))


def scaling(evaluations):
    rng = np.random.default_rng(0)
    for count in (10, 10, 100, 300, 1000):  # the first loads the kernels
        groups, x = np.repeat(range(count), ROWS), rng.uniform(0.1, 5, count * ROWS)
        top, half = np.exp(rng.normal(0, 0.3, (2, count)))[:, groups]
        y = top * x / (half + x) * (1 + NOISE * rng.normal(size=len(x)))
        for template in ("top*x/(half + x)", None):
            start = time.process_time()
            options = {"template": template, "max_evaluations": evaluations}
            formula = (
                find_formulas(x[:, None], y, labels={"group": groups}, **options).entry().formula
            )
            print(
                f"{count:>5} groups {time.process_time() - start:6.2f} s  {formula.form}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yardstick", type=Path, nargs="?", help="the folder of judge.py")
    parser.add_argument("laws", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--evaluations", type=int)
    parser.add_argument("--scaling", action="store_true")
    arguments = parser.parse_args()
    scaling(arguments.evaluations) if arguments.scaling else recovery(arguments)
