"""The search's speed with an operator of the user's, against one with a built-in in its place.

python benchmarks/own_operators.py
"""

from __future__ import annotations

import time

import numpy as np

from dimorph import SymbolicRegressor

PAIRS = [
    ("tanh", "sigmoid(a) = 1/(1 + exp(-a))"),
    ("tanh", "gelu(a) = 0.5*a*(1 + tanh(0.7978845608*(a + 0.044715*a**3)))"),
    ("pow", "hill(a, n) = a**n/(1 + a**n)"),
]


def speed(operator: str, X: np.ndarray, y: np.ndarray, seed: int) -> float:
    """Evaluations in a second of CPU time."""
    model = SymbolicRegressor(
        operators=[*"+-*/", operator], max_evaluations=300_000, random_state=seed
    )
    started = time.process_time()
    return model.fit(X, y).n_evaluations_ / (time.process_time() - started)


def main() -> None:
    rng = np.random.default_rng(0)
    X = rng.uniform(0.5, 3, (1000, 4))
    y = np.sin(X[:, 0] * X[:, 1]) + np.log(X[:, 2]) * X[:, 3] + rng.normal(0, 0.05, 1000)
    SymbolicRegressor(max_evaluations=0).fit(X, y)  # loads the kernels
    for built_in, own in PAIRS:
        ratios = [speed(own, X, y, seed) / speed(built_in, X, y, seed) for seed in range(3)]
        print(f"{np.median(ratios):.2f} times the speed with {built_in}: {own}")


if __name__ == "__main__":
    main()
