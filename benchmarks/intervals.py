"""The intervals of curve fits: against lmfit's, and how often they hold the truth.

    python benchmarks/intervals.py lmfit FOLDER ...
    python benchmarks/intervals.py coverage [--draws 200] [NAME ...]

A folder has `models.json` and a table for each set. lmfit starts from that file's values.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from dimorph import Formula
from dimorph.api import fit_target
from dimorph.model.derived import derive
from dimorph.model.inversion import invert
from dimorph.options import Options
from dimorph.structure.problem import Problem


def timed(function):
    start = time.process_time()
    return function(), time.process_time() - start


def by_lmfit(text, table, inputs, y, start):
    import lmfit

    names = [f"b{k + 1}" for k in range(len(start))]
    scope = {}
    exec(Formula.parse(text, [*inputs, *names]).export("python"), scope)
    columns, parameters = table[inputs].to_numpy(float).T, lmfit.Parameters()
    parameters.add_many(*zip(names, start, strict=True))

    def errors(values):
        return scope["formula"](*columns, *values.valuesdict().values()) - y

    def run():
        minimizer = lmfit.Minimizer(errors, parameters, nan_policy="propagate")
        ends = lmfit.conf_interval(minimizer, minimizer.minimize(), sigmas=[0.95])
        return {name: (ends[name][0][1], ends[name][-1][1]) for name in names}

    return timed(run)


def compare(folders):
    print(f"{'set':<12}{'of the end':>12}{'of the width':>14}{'seconds':>9}{'lmfit':>8}")
    ratios = []
    for folder in folders:
        for name, model in json.loads((folder / "models.json").read_text()).items():
            table, inputs = pd.read_csv(folder / f"{name}.csv"), model["inputs"]
            y = table.iloc[:, -1].to_numpy(float)
            problem = Problem(table[inputs].to_numpy(float), y, None, tuple(inputs), named=True)
            options = Options(template=model["model"], loss="mse")
            if not ratios:  # which loads the kernels
                fit_target(problem, options)
            entry, ours = timed(lambda: fit_target(problem, options).entry())  # noqa: B023
            start = model.get("certified", model["start"])
            try:
                wanted, theirs = by_lmfit(model["model"], table, inputs, y, start)
            except Exception as error:
                print(f"{name:<12} lmfit failed: {error!r:.60}")
                continue
            found = np.array([(c.low, c.high) for c in entry.parameters])
            ends = np.array([wanted[c.name] for c in entry.parameters])
            if len(set(order := np.abs(found[:, None] - ends).sum(2).argmin(1))) == len(ends):
                ends = ends[order]  # like terms may come in another order
            misses = np.abs(np.where(found == ends, 0, found - ends))
            of_end, of_width = (misses / np.abs(ends)).max(), (misses / np.diff(ends)).max()
            print(f"{name:<12}{of_end:>12.2%}{of_width:>14.2%}{ours:>9.3f}{theirs:>8.3f}")
            ratios.append(ours / theirs)
    print(f"time over lmfit's: median {np.median(ratios):.2f}, greatest {max(ratios):.2f}")


DOSES = np.repeat(np.geomspace(0.3, 30, 8), 3)
HILL = "top/(1 + (x/EC50)**h)", {"top": 8, "EC50": 3, "h": 2}, "EC50*9**(-1/h)", 3.5
DECAY = "A*exp(-k*x)", {"A": 10, "k": 0.4}, "log(2)/k", 2.0
SATURATION = "Vm*x/(K + x)", {"Vm": 10, "K": 3}, "Vm/K", 3.0
LINE = "a + b*x", {"a": 1, "b": 2}, "-a/b", 4.0
LIFE = "A*exp(E/x)", {"A": 1e-6, "E": 1e4}, "A*exp(E/403)", 450.0
# The law with a derived quantity and an input to read off; the design; the noise; what else is so.
CASES = {
    "dose": (HILL, DOSES, 0.4, {}),
    "few rows": (SATURATION, np.geomspace(0.5, 20, 8), 0.4, {}),
    "relative": (DECAY, np.linspace(0, 10, 30), 0.1, {"logarithmic": True}),
    "detection limit": (DECAY, np.linspace(0, 10, 30), 0.4, {"least": 1.0}),
    "run-outs": (
        LIFE,
        np.repeat([423.0, 443, 463, 493], 10),
        0.5,
        {"logarithmic": True, "most": 7e3},
    ),
    "line, errors in x": (LINE, np.linspace(0, 10, 40), 0.8, {"x_sigma": 0.6}),
    "curve, errors in x": (SATURATION, np.linspace(1, 15, 30), 0.2, {"x_sigma": 0.3}),
}


def draw(case, rng):
    """Whether each interval holds the truth."""
    (text, truth, quantity, unknown), x, noise, extra = case
    x = np.r_[x, unknown]
    clean, errors = Formula.parse(text)({"x": x} | truth), noise * rng.normal(size=len(x))
    *y, reading = clean * np.exp(errors) if extra.get("logarithmic") else clean + errors
    limited = np.clip(y, extra.get("least", -np.inf), extra.get("most", np.inf))
    censored = np.sign(y - limited).astype(np.int8) if (limited != y).any() else None
    x_sigma = np.full(len(y), extra.get("x_sigma", 0.0))
    X, stated = (x[:-1] + x_sigma * rng.normal(size=len(y)))[:, None], {"x": x_sigma}
    given = {"censored": censored, "x_sigma": stated if x_sigma.any() else {}}
    model = fit_target(Problem(X, limited, None, ("x",), **given), Options(template=text))
    found = [*model.entry().parameters, *derive(model, quantity), *invert(model, [reading])]
    wanted = [*(truth[c.name] for c in found[:-2]), Formula.parse(quantity)(truth), unknown]
    return [c.low <= value <= c.high for c, value in zip(found, wanted, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["lmfit", "coverage"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--draws", type=int, default=200)
    given = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    if given.what == "lmfit":
        return compare([*map(Path, given.names)])
    for name in given.names or CASES:
        held = [draw(CASES[name], np.random.default_rng(k)) for k in range(given.draws)]
        *constants, derived, inverted = (f"{share:.1%}" for share in np.mean(held, axis=0))
        print(
            f"{name:<20} {' '.join(constants)}; derived {derived}; inverted {inverted}", flush=True
        )


if __name__ == "__main__":
    main()
