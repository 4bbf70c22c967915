"""The evaluations until a hard law is exact, with a template that states half of it and without.

    python benchmarks/templates.py YARDSTICK LAWS_FOLDER [--seeds 3] [NAME ...]

A search that fails counts as the whole budget, so a ratio may be understated.
"""

import argparse
import sys
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from dimorph.api import fit_target
from dimorph.options import Options
from dimorph.structure.problem import Problem

ROWS = 300
TEMPLATES = {
    "ergun": "150*mu*v*(1 - e)**2/(d**2*e**3) + f(rho, v, e, d)",
    "swamee_jain": "a/log(f(e, Re))**2",
    "van_der_waals": "R*T/(V - b) + f(V)",
    "log_law": "u*f(y*u/nu)",
    "lennard_jones": "e*f(s/r)",
    "friedman_1": "h(a, b) + k*(c - c0)**2 + p*d + q*e",
    "gnielinski": "(f/8)*(Re_ - 1000)*Pr/g(f, Pr)",
    "borehole": "6.28319*Tu*(Hu - Hl)/(log(r/rw)*f(L*Tu/(log(r/rw)*rw**2*Kw), Tu/Tl))",
    "mass_formula": "a*A - b*A**(2/3) - c*(A - 2*Z)**2/A - f(A, Z)",
    "ripple": "(a - 3)*(b - 3) + f(a, b)",
    "ring_down": "f(t)*cos(w*t + p) + c",
}


def evaluations(problem, budget, **options):
    """And whether it got there."""
    run = fit_target(problem, Options(max_evaluations=budget, **options)).run
    exact = (spent for spent, _, loss, _ in run.history if loss < 1e-18 * problem.y.var())
    return (next(exact, run.evaluations), True) if run.stop == "exact" else (budget, False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yardstick", type=Path, help="the folder of problems.py")
    parser.add_argument("laws", type=Path, help="the folder of engineering.csv and hard.csv")
    parser.add_argument("names", nargs="*", default=list(TEMPLATES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--evaluations", type=int, default=3_000_000)
    given = parser.parse_args()
    sys.path.insert(0, str(given.yardstick))
    from problems import read_laws

    laws = {
        law.name: law for f in ("engineering", "hard") for law in read_laws(given.laws / f"{f}.csv")
    }
    for name in given.names:
        law, line = laws[name], f"{name:<16}"
        names = tuple(variable["name"] for variable in law.variables)
        for template in (None, TEMPLATES[name]):
            runs = []
            for seed in range(given.seeds):
                X, y = law.sample(ROWS, np.random.default_rng(seed))
                problem = Problem(X, y, None, names, "law", named=True)
                runs.append(evaluations(problem, given.evaluations, template=template, seed=seed))
            spent, solved = zip(*runs, strict=True)
            line += f"{geometric_mean(max(n, 1) for n in spent):>12,.0f} ({sum(solved)} exact)"
        print(line, flush=True)


if __name__ == "__main__":
    main()
