"""How many laws are recovered when the columns' SI units are given, on one core.

    python benchmarks/units.py YARDSTICK LAWS.csv [--noise 0.01] [--every 3] [--no-units]

The rows, the time limit and the judge are the yardstick's. It prints a JSON line for each law.
"""

from __future__ import annotations

import argparse
import csv
import json
import sys
import time
from pathlib import Path

import numpy as np

from dimorph import SymbolicRegressor


def written(exponents: dict[str, float]) -> str:
    return "*".join(f"{base}**{power}" for base, power in exponents.items() if power)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yardstick", type=Path)
    parser.add_argument("laws", type=Path)
    parser.add_argument("--units", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--noise", type=float, default=0, help="as a share of the target's RMS")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--only", nargs="+", help="the names of some laws")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cpu-clock", action="store_true", help="for a machine that is busy")
    args = parser.parse_args()
    if args.cpu_clock:
        time.perf_counter = time.process_time
    sys.path.insert(0, str(args.yardstick))
    from judge import recovers
    from problems import read_laws

    with args.laws.open(encoding="utf-8") as file:
        outputs = {row["name"]: json.loads(row["output_units"]) for row in csv.DictReader(file)}
    laws = [law for law in read_laws(args.laws) if not args.only or law.name in args.only]
    results = []
    for law in laws[:: args.every]:
        rng = np.random.default_rng(args.seed)
        X, y = law.sample(1000, rng)
        y = y + rng.normal(0, args.noise * np.sqrt(np.mean(y**2)), len(y))
        units = [*(written(v["units"]) for v in law.variables), written(outputs[law.name])]
        model = SymbolicRegressor(
            time_limit=args.seconds, random_state=args.seed, units=args.units and units
        )
        started = time.process_time()
        formula = model.fit(X, y).formula_
        seconds = round(time.process_time() - started, 2)
        results.append(recovers(formula.sympy(), law))
        row = {"name": law.name, "recovered": results[-1], "seconds": seconds}
        print(json.dumps(row | {"formula": str(formula)}), flush=True)
    print(json.dumps({"laws": len(results), "recovered": sum(results)}))


if __name__ == "__main__":
    main()
