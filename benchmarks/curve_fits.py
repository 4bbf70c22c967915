"""Curve fits from the text alone, on data that imitate NIST's nonlinear regression sets.

    python benchmarks/curve_fits.py [--draws 3] [--data FOLDER] [NAME ...]

Each draw adds new noise to a model. The reference is SciPy's fit from the true constants. A folder
with `models.json` and a table for each set adds those that have certified values.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from dimorph import Formula
from dimorph.api import fit_target
from dimorph.options import Options
from dimorph.structure.problem import Problem

GAUSS = "b1*exp(-b2*x) + b3*exp(-(x - b4)**2/b5**2) + b6*exp(-(x - b7)**2/b8**2)"
CUBICS = "(b1 + b2*x + b3*x**2 + b4*x**3)/(1 + b5*x + b6*x**2 + b7*x**3)"
ENSO = (
    "b1 + b2*cos(2*pi*x/12) + b3*sin(2*pi*x/12) + b5*cos(2*pi*x/b4) + b6*sin(2*pi*x/b4)"
    " + b8*cos(2*pi*x/b7) + b9*sin(2*pi*x/b7)"
)
even, spread = np.linspace, np.geomspace
# The model, its constants, x, and the noise.
MODELS = {
    "Gauss1": (GAUSS, [98.8, 0.0105, 100, 67.5, 23.1, 72, 179, 18.4], even(1, 250, 250), 2.3),
    "Gauss3": (GAUSS, [98.9, 0.0109, 101, 112, 23.3, 73.7, 148, 19.7], even(1, 250, 250), 2.3),
    "Lanczos": (
        "b1*exp(-b2*x) + b3*exp(-b4*x) + b5*exp(-b6*x)",
        *([0.0951, 1, 0.861, 3, 1.56, 5], even(0, 1.15, 24), 3e-5),
    ),
    "ENSO": (ENSO, [10.5, 3.08, 0.53, 44.3, -1.62, 0.53, 26.9, 0.21, 1.5], even(1, 168, 168), 2.2),
    "MGH09": (
        "b1*(x**2 + x*b2)/(x**2 + x*b3 + b4)",
        *([0.193, 0.191, 0.123, 0.136], 1 / np.r_[0.25, 0.5, 1, 2:17:2], 0.004),
    ),
    "MGH10": ("b1*exp(b2/(x + b3))", [0.00561, 6181, 345.2], even(50, 125, 16), 2.6),
    "MGH17": (
        "b1 + b2*exp(-x*b4) + b3*exp(-x*b5)",
        *([0.375, 1.94, -1.46, 0.01287, 0.0221], even(0, 320, 33), 0.0014),
    ),
    "Hahn1": (
        CUBICS,
        [1.0776, -0.12269, 4.0864e-3, -1.4263e-6, -5.761e-3, 2.4054e-4, -1.2314e-7],
        *(spread(14, 850, 236), 0.08),
    ),
    "Thurber": (CUBICS, [1288, 1491, 583.2, 75.4, 0.966, 0.398, 0.0497], even(-3, 2.2, 37), 14),
    "Bennett5": ("b1*(b2 + x)**(-1/b3)", [-2523, 46.7, 0.932], spread(7.4, 12.3, 154), 0.0019),
    "Kirby2": (
        "(b1 + b2*x + b3*x**2)/(1 + b4*x + b5*x**2)",
        *([1.67, -0.139, 2.6e-3, -1.72e-3, 2.17e-5], even(9.6, 371, 151), 0.16),
    ),
    "Roszman1": (
        "b1 - b2*x - atan(b3/(x - b4))/pi",
        *([0.202, -6.2e-6, 1204, -181], -spread(464, 4868, 25), 0.0049),
    ),
    "Chwirut": (
        "exp(-b1*x)/(b2 + b3*x)",
        *([0.19, 0.00613, 0.0105], np.repeat(spread(0.5, 6, 18), 12), 3.4),
    ),
    "Misra1b": ("b1*(1 - (1 + b2*x/2)**(-2))", [338, 3.9e-4], even(77, 760, 14), 0.08),
    "Misra1c": ("b1*(1 - (1 + 2*b2*x)**(-0.5))", [636, 2.08e-4], even(77, 760, 14), 0.06),
    "Misra1d": ("b1*b2*x*((1 + b2*x)**(-1))", [437, 3.02e-4], even(77, 760, 14), 0.07),
    "Rat42": ("b1/(1 + exp(b2 - b3*x))", [72.5, 2.62, 0.0674], even(9, 79, 9), 1.2),
    "ringing": (
        "b1*exp(-b2*x)*sin(b3*x + b4) + b5",
        *([2, 0.3, 47, 1, 5], even(0, 10, 600), 0.2),
    ),
    "two waves": (
        "b1*sin(b2*x + b3) + b4*sin(b5*x + b6)",
        *([1, 3.1e3, 0.5, 0.4, 1.17e4, 2], even(0, 0.03, 3000), 0.3),
    ),
    "line": (
        "b1/(1 + ((x - b2)/b3)**2) + b4 + b5*x",
        *([4, 1581.3, 1.5, 10, -2e-3], even(1200, 1800, 500), 0.2),
    ),
    "dose": ("b1 + (b2 - b1)/(1 + (b3/x)**b4)", [5, 95, 3e-7, 1.4], spread(1e-9, 1e-4, 24), 3),
    "Arrhenius": ("b1*x**b2*exp(-b3/(8.314*x))", [2e7, 1.5, 8e4], even(600, 1200, 30), 2e5),
    "broken stick": ("b1 + b2*x + b3*max(x - b4, 0)", [1, 0.5, -2, 7.3], even(0, 10, 40), 0.2),
}


def imitated(name, rng):
    """The problem, and SciPy's sum of squares and standard errors from the true constants."""
    text, truth, x, noise = MODELS[name]
    names = [f"b{k + 1}" for k in range(len(truth))]
    formula = Formula.parse(text, ["x", *names])

    def values(shares):
        return formula({"x": x} | dict(zip(names, shares * truth, strict=True)))

    y = values(start := np.ones(len(truth))) + noise * rng.normal(size=len(x))
    best = least_squares(
        lambda b: values(b) - y, start, "3-point", ftol=1e-15, xtol=1e-15, gtol=None
    )
    variance = 2 * best.cost / (len(x) - len(truth))
    errors = np.linalg.norm(np.linalg.pinv(best.jac), axis=1) * variance**0.5 * np.abs(truth)
    return text, Problem(x[:, None], y, None, ("x",), named=True), 2 * best.cost, errors


def certified(folder):
    for name, model in json.loads((folder / "models.json").read_text()).items():
        if "certified" in model:
            table = np.genfromtxt(folder / f"{name}.csv", delimiter=",", names=True)
            X = np.column_stack([table[column] for column in model["inputs"]])
            (target,) = {*table.dtype.names} - {*model["inputs"]}
            names = [f"b{k + 1}" for k in range(len(model["certified"]))]
            formula = Formula.parse(model["model"], [*model["inputs"], *names])
            p = formula(np.c_[X, np.tile(model["certified"], (len(X), 1))])
            problem = Problem(X, table[target], None, tuple(model["inputs"]), named=True)
            squares = np.sum((p - table[target]) ** 2)
            yield name, (model["model"], problem, squares, model["standard_errors"])


def measure(text, problem, squares, errors):
    """The excess in the sum of squares, the worst error in a standard error, and CPU seconds."""
    start = time.process_time()
    entry = fit_target(problem, Options(template=text, loss="mse")).entry()
    seconds = time.process_time() - start
    excess = np.sum((entry.formula(problem.X) - problem.y) ** 2) / squares - 1
    found = np.sort([constant.standard_error for constant in entry.parameters])
    # Like terms may come in another order. A better optimum than the reference has other errors.
    return excess, np.abs(found / np.sort(errors) - 1).max() if excess > -1e-6 else 0.0, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--data", type=Path)
    given = parser.parse_args()
    measure(*imitated("Rat42", np.random.default_rng(0)))  # which loads the kernels
    sets = {name: [case] for name, case in certified(given.data)} if given.data else {}
    for name in given.names:
        sets[f"like {name}"] = [
            imitated(name, np.random.default_rng(k)) for k in range(given.draws)
        ]
    print(f"{'set':<20}{'reached':>8}{'excess':>10}{'errors':>9}{'seconds':>9}")
    for name, cases in sets.items():
        results = np.array([measure(*case) for case in cases])
        excess, errors, seconds = results.max(axis=0)
        reached = f"{np.sum(results[:, 0] < 1e-6)}/{len(cases)}"
        print(f"{name:<20}{reached:>8}{excess:>10.1e}{errors:>9.2%}{seconds:>9.2f}", flush=True)


if __name__ == "__main__":
    main()
