"""What each part of the default search is worth, at equal evaluations.

    python benchmarks/ablation.py YARDSTICK DATA > runs.jsonl
    python benchmarks/ablation.py --summary runs.jsonl

DATA holds laws/ and tables/. Every variant gets the same problems and seeds, so the intervals are
those of paired differences from the default. Laws that the default solves at once are left out.
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from arrays import find_formulas

from dimorph.formula.operator_sets import DEFAULT_OPERATORS
from dimorph.settings import Settings

EASY = 1 / 12  # of the budget
TABLES = ("airfoil", "concrete", "yacht", "nikuradse")
VARIANTS = {
    "default": {},
    "no gender": {"gender": "none"},
    "random gender": {"gender": "random"},
    "16 genders": {"sections": 4},
    "16 random genders": {"sections": 4, "gender": "random"},
    "opposing mates": {"sections": 4, "mate_choice": 4},
    "separate tournaments, balanced": {"separate_tournaments": True, "balance_replacement": True},
    "mutation alone": {"graft": 0.0, "gene_sharing": 0.0},
    "crossover within genes": {"gene_sharing": 0.0},
    "crossover between genes": {"graft": 0.0},
    "no symmetries": {"symmetries": False},
    "no tuning": {"tuning": False},
    "all operators": {
        "operators": (*DEFAULT_OPERATORS, "cube", "cbrt", "abs", "min", "max", "tan")
    },
}


def search(X, y, seed, evaluations, operators=None, **settings):
    return find_formulas(
        X,
        y,
        operators=operators,
        settings=Settings(**settings),
        seed=seed,
        max_evaluations=evaluations,
    )


def measure(args: argparse.Namespace) -> None:
    sys.path.insert(0, str(args.yardstick))
    from problems import read_laws, split_table

    files = [*sorted(args.data.glob("laws/*.csv")), Path(__file__).parent / "laws/development.csv"]
    laws = {
        law.name: law.sample(1000, np.random.default_rng(0)) for f in files for law in read_laws(f)
    }
    easy = round(EASY * args.evaluations)
    laws = {
        name: rows for name, rows in laws.items() if search(*rows, 999, easy).run.stop != "exact"
    }
    tables = {
        name: split_table(args.data / f"tables/{name}.csv", np.random.default_rng(0))[:2]
        for name in TABLES
    }
    for seed in args.seeds:
        jobs = [("law", name, seed, *rows) for name, rows in laws.items()]
        jobs += [
            ("table", name, 4 * seed + k, *rows) for name, rows in tables.items() for k in range(4)
        ]
        for kind, name, own, X, y in jobs:
            for variant in args.variants:
                result = search(X, y, own, args.evaluations, **VARIANTS[variant])
                loss = result.front[result.chosen].loss / y.var()
                found = result.run.history[-1].evaluations if loss < 1e-22 else None
                row = {"kind": kind, "name": name, "seed": own, "variant": variant}
                print(json.dumps(row | {"loss": loss, "found": found}), flush=True)


def ratio(values: pd.DataFrame, variant: str) -> str:
    """The geometric mean against the default, with its 95% interval."""
    logs = np.log(values[variant] / values["default"]).dropna()
    low, mean, high = np.exp(logs.mean() + 1.96 * logs.sem() * np.array([-1, 0, 1]))
    return f"{mean:.2f} ({low:.2f}–{high:.2f})"


def summarize(path: Path, evaluations: int) -> None:
    runs = pd.read_json(path, lines=True)
    runs["work"] = runs["found"].fillna(2 * evaluations)
    laws, tables = (
        runs[runs["kind"] == kind].pivot_table(value, ["name", "seed"], "variant", sort=False)
        for kind, value in (("law", "work"), ("table", "loss"))
    )
    print("| Variant | Runs on laws, tables | Evaluations needed | Error on tables |")
    print("|---|---|---|---|")
    for variant in laws.columns.drop("default"):
        counts = ", ".join(str(len(t[[variant, "default"]].dropna())) for t in (laws, tables))
        print(f"| {variant} | {counts} | {ratio(laws, variant)} | {ratio(tables, variant)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yardstick", type=Path, nargs="?", help="the folder of problems.py")
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--evaluations", type=int, default=300_000, help="of each run")
    parser.add_argument("--summary", type=Path)
    arguments = parser.parse_args()
    if arguments.summary:
        summarize(arguments.summary, arguments.evaluations)
    else:
        measure(arguments)
