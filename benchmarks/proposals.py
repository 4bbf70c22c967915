"""What each proposal gains and costs on clean laws, from runs that differ in nothing else.

    python benchmarks/proposals.py YARDSTICK LAWS.csv... --odds with_compounds > runs.jsonl
    python benchmarks/proposals.py --summary runs.jsonl

Each law is searched with all parts, and again without each proposal that gave a new best formula.
A proposal that gave none is taken to have cost only its own time. An odds of a restart changes the
whole course of a search, so each of `--odds` is set to 0 in a run of its own. A search that misses
its law counts with twice its time. Laws that are found at once are left out.
"""

import argparse
import json
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from parts import EASY, clean, without

from dimorph.inference.proposals.schedule import PROPOSALS


def trial(law, seed: int, evaluations: int, left_out: list[str]) -> tuple[dict, list[str], Counter]:
    """The run's record, the sources of its gains, and the seconds that each proposal took."""
    seconds = Counter()
    with without(left_out, seconds) as winners, np.errstate(all="ignore"):
        return clean(law, seed, evaluations), winners, seconds


def measure(args: argparse.Namespace) -> None:
    sys.path.insert(0, str(args.yardstick))
    from problems import read_laws

    laws = [law for path in args.files for law in read_laws(path)]
    names = [proposal.propose.__name__ for proposal in PROPOSALS]
    clean(laws[0], 0, EASY)  # loads the kernels
    end = time.process_time() + 60 * args.minutes
    for seed in args.seeds:
        for law in laws:
            whole, winners, seconds = trial(law, seed, args.evaluations, [])
            if whole["evaluations"] < args.least:
                continue
            for part in names + args.odds:
                if part in args.odds or (part in winners and part not in args.skip):
                    other = trial(law, seed, args.evaluations, [part])[0]
                    change = other["score"] - whole["score"]
                elif part not in args.skip:
                    other, change = whole, np.log1p(-seconds[part] / whole["seconds"])
                else:
                    continue
                row = {"name": law.name, "seed": seed, "part": part, "change": change}
                row |= {"lost": whole["found"] > other["found"]}
                print(json.dumps(row | {"won": whole["found"] < other["found"]}), flush=True)
            if time.process_time() > end:
                return


def summary(path: Path) -> pd.DataFrame:
    """For each part: the factor on the time without it, and the laws lost and won without it."""
    runs = pd.read_json(path, lines=True)
    table = runs.groupby("part")[["lost", "won"]].sum().assign(runs=runs.groupby("part").size())
    by_law = runs.groupby(["part", "name"])["change"].mean().groupby("part")
    return table.assign(factor=np.exp(by_law.mean()), margin=1.96 * by_law.sem()).round(2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yardstick", type=Path, nargs="?", help="the folder of problems.py")
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--evaluations", type=int, default=500_000, help="of each run")
    parser.add_argument("--least", type=int, default=20_000, help="evaluations that a law takes")
    parser.add_argument("--odds", nargs="+", default=[], help="names in hyperparameters.py")
    parser.add_argument("--skip", nargs="+", default=[], help="proposals that are not measured")
    parser.add_argument("--minutes", type=float, default=30, help="of CPU time")
    parser.add_argument("--summary", type=Path)
    arguments = parser.parse_args()
    if arguments.summary:
        print(summary(arguments.summary).to_string())
    else:
        measure(arguments)
