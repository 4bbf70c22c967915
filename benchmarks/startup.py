"""What a tiny fit costs beyond its search: the first time, later, and inside the estimator.

python benchmarks/startup.py
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from arrays import find_formulas

from dimorph import SymbolicRegressor, api
from dimorph.model.result import Result

ESTIMATOR = """
import numpy as np, dimorph
X = np.random.default_rng(0).uniform(1, 2, (50, 2))
print(dimorph.SymbolicRegressor().fit(X, X[:, 0] / X[:, 1]).formula_)
"""


def process_seconds(arguments: list[str], **environment: str) -> float:
    command, start = [sys.executable, *arguments], time.perf_counter()
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    X = np.random.default_rng(0).uniform(1, 2, (1000, 2))
    y = X[:, 0] / X[:, 1]
    result = Result.of(find_formulas(X, y, None))  # also compiles, if need be
    with mock.patch.object(api, "fit", lambda *_, **__: result):
        start = time.perf_counter()
        for _ in range(200):
            SymbolicRegressor(random_state=0).fit(X, y)
    print(f"The estimator adds {(time.perf_counter() - start) * 5:.2f} ms to a fit of 1,000 rows.")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tiny.csv")
        pd.DataFrame({"a": X[:50, 0], "b": X[:50, 1], "y": y[:50]}).to_csv(path, index=False)
        jobs = {
            "import numba, pandas, sklearn": ["-c", "import numba, pandas, sklearn"],
            "dimorph fit": ["-m", "dimorph", "fit", str(path)],
            "SymbolicRegressor": ["-c", ESTIMATOR],
        }
        times = np.median([list(map(process_seconds, jobs.values())) for _ in range(5)], axis=0)
        for name, seconds in zip(jobs, times, strict=True):
            print(f"{name:32}{seconds:5.2f} s{seconds / times[0]:6.2f}×")
        for name in ("dimorph fit", "SymbolicRegressor"):
            seconds = process_seconds(jobs[name], NUMBA_CACHE_DIR=str(Path(folder, name)))
            print(f"{name + ', first run':32}{seconds:5.2f} s")


if __name__ == "__main__":
    main()
