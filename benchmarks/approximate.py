"""The size of the shortest formula within a tolerance, beside SciPy's AAA (SciPy 1.15 or later).

    python benchmarks/approximate.py [--seconds 4]

AAA's barycentric form has 12 nodes for each support point: w*f/(x - z) and w/(x - z), each added.
"""

import argparse

import numpy as np
from scipy import special
from scipy.interpolate import AAA

from dimorph import SymbolicRegressor

FUNCTIONS = {"j0": (special.j0, 0, 2), "gamma": (special.gamma, 1, 4), "k0": (special.k0, 0.1, 5)}


def colebrook(rows, rng):
    """The friction factor, by Reynolds number and relative roughness."""
    X = np.exp(rng.uniform(np.log([4e3, 1e-6]), np.log([1e8, 5e-2]), (rows, 2)))
    root = np.full(rows, 7.0)
    for _ in range(40):
        root = -2 * np.log10(X[:, 1] / 3.7 + 2.51 * root / X[:, 0])
    return X, root**-2


def report(name, tolerance, table, fresh, seconds, peer=""):
    model = SymbolicRegressor(tolerance=tolerance, time_limit=seconds, random_state=0).fit(*table)
    worst = np.abs(model.predict(fresh[0]) / fresh[1] - 1).max()
    sizes = f"{model.formula_.size} nodes{peer}"
    print(f"{name} to {tolerance:g}: {sizes}; {model.loss_:.1e}, and {worst:.1e} on fresh rows")
    print("   ", model.formula_, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4)
    seconds, rng = parser.parse_args().seconds, np.random.default_rng(0)
    report("Colebrook", 1e-3, colebrook(2000, rng), colebrook(100_000, rng), 5 * seconds)
    for name, (function, low, high) in FUNCTIONS.items():
        x, fine = np.linspace(low, high, 400), np.linspace(low, high, 100_001)
        for tolerance in (1e-3, 1e-6, 1e-9):
            peers = (AAA(x, function(x), rtol=rtol) for rtol in np.geomspace(1e-1, 1e-13, 49))
            peer = next(p for p in peers if np.abs(p(x) / function(x) - 1).max() <= tolerance)
            tables = ((v[:, None], function(v)) for v in (x, fine))
            report(name, tolerance, *tables, seconds, f" against {12 * len(peer.support_points)}")
