"""What each proposal, each of a restart's odds and each price is worth.

    python benchmarks/parts.py YARDSTICK clean LAWS.csv... > clean.jsonl
    python benchmarks/parts.py YARDSTICK noisy LAWS.csv... > noisy.jsonl
    python benchmarks/parts.py YARDSTICK tables TABLE.csv... > tables.jsonl
    python benchmarks/parts.py --summary clean.jsonl noisy.jsonl tables.jsonl

It is a random factorial design. Each run leaves out a few parts at random, and a regression with
a level for each problem gives every part's effect, so all runs inform on all parts. The runs of a
problem come in pairs that share their rows and seed. A run's score is a logarithm, and less is
better: of the CPU time to a clean law, of the miss on a noisy one, or of the error on unseen rows.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from arrays import find_formulas

from dimorph.evolution.island import _common_rules
from dimorph.evolution.migration import Migration
from dimorph.hyperparameters import TUNED
from dimorph.inference.proposals.schedule import PROPOSALS

# A number is left out by setting it to 0, or to the value given here.
OFF = {"signal_share": 0.01, "prior_weight": 0.5}
BREEDING = "edit_copy copied_subtree elite_parent near_miss"
RESTARTS = """inverse_link root_link outer_link immigrant over_symmetry
    with_compounds with_kinks bounded"""
NOISE = """unweighted follows_noise
    migration_margin local_search_margin"""
PRICES = """prior_weight node_cost constant_cost signal_share coincidence_cost relative_noise_cost
    mixed_noise_cost pole_cost"""
NUMBERS = {
    "clean": f"{BREEDING} {RESTARTS}",
    "noisy": f"{NOISE} {PRICES} over_symmetry",
    "tables": f"{NOISE} {PRICES} bounded",
}
EVALUATIONS = {"clean": 400_000, "noisy": 150_000, "tables": 150_000}
EASY = 8000  # evaluations, within which hardly a part has had its turn
SHARE_LEFT_OUT = 0.12


@contextmanager
def without(parts: list[str], seconds: Counter | None = None) -> Iterator[list[str]]:
    """Gives a list that will hold the source of each new best formula.

    `seconds` gets the CPU time of each proposal, with that of judging its formulas.
    """
    numbers, proposals, take_in = dict(vars(TUNED)), [*PROPOSALS], Migration.take_in
    source, winners = ["islands"], []

    def watched(proposal):
        def propose(table, parent):
            name, started = proposal.propose.__name__, time.process_time()
            try:
                for tree in () if name in parts else proposal.propose(table, parent):
                    source[0] = name
                    yield tree
            finally:
                if seconds is not None:
                    seconds[name] += time.process_time() - started

        return proposal._replace(propose=propose)

    def watched_take_in(migration, *args):
        best, solved = migration.archive.best, migration.fitter.is_exact(migration.archive.best)
        origin, source[0] = source[0], "islands"
        take_in(migration, *args)
        if migration.archive.best is not best and not solved:
            winners.append(origin)

    vars(TUNED).update({name: OFF.get(name, 0.0) for name in parts if name in numbers})
    _common_rules.cache_clear()  # it holds the odds of breeding
    PROPOSALS[:], Migration.take_in = map(watched, proposals), watched_take_in
    try:
        yield winners
    finally:
        vars(TUNED).update(numbers)
        _common_rules.cache_clear()
        PROPOSALS[:], Migration.take_in = proposals, take_in


def clean(law, seed: int, evaluations: int) -> dict:
    X, y = law.sample(500, np.random.default_rng(seed))
    started = time.process_time()
    run = find_formulas(X, y, seed=seed, max_evaluations=evaluations, n_jobs=1).run
    seconds, found = time.process_time() - started, run.stop == "exact"
    score = np.log(seconds if found else 2 * seconds)
    return {"score": score, "found": found, "seconds": seconds, "evaluations": run.evaluations}


def noisy(law, seed: int, evaluations: int) -> dict:
    from problems import Noise

    rng = np.random.default_rng(seed)
    noise = Noise(("relative", "absolute", "outliers")[seed % 3], 0.03)
    X, y = law.sample(100, rng)
    model = find_formulas(X, noise.read(y, rng), seed=seed, max_evaluations=evaluations)
    X, y = law.sample(1000, rng)
    errors = np.nan_to_num(np.abs(model.entry().formula(X) - y) / noise.scale(y), nan=1e3)
    return {"score": np.log(np.clip(np.quantile(errors, 0.9), 0.05, 10))}


def tables(path: Path, seed: int, evaluations: int) -> dict:
    from problems import split_table

    X, y, X_unseen, y_unseen = split_table(path, np.random.default_rng(seed))
    model = find_formulas(X[:500], y[:500], seed=seed, max_evaluations=evaluations)
    error = np.mean((model.entry().formula(X_unseen) - y_unseen) ** 2) / y_unseen.var()
    return {"score": np.log(np.fmin(error, 2)) / 2}


def measure(args: argparse.Namespace) -> None:
    sys.path.insert(0, str(args.yardstick))
    from problems import read_laws

    score, evaluations = globals()[args.suite], args.evaluations or EVALUATIONS[args.suite]
    problems = args.files
    if args.suite != "tables":
        problems = [law for path in args.files for law in read_laws(path)][:: args.every]
    if args.suite == "clean":  # a seed that is not used again picks the laws on which parts matter
        trials = [clean(law, 999, 2 * evaluations) for law in problems]
        hard = [trial["found"] and trial["evaluations"] > EASY for trial in trials]
        problems = [law for law, wanted in zip(problems, hard, strict=True) if wanted]
    known = {field.name for field in dataclasses.fields(TUNED)}
    parts = [proposal.propose.__name__ for proposal in PROPOSALS]
    parts += [name for name in NUMBERS[args.suite].split() if name in known]
    shares = np.array([0.5 if part in args.suspects else SHARE_LEFT_OUT for part in parts])
    rng, end = np.random.default_rng(args.first_seed), time.process_time() + 60 * args.minutes
    for seed in count(args.first_seed):
        for problem in problems:
            draws = rng.random(len(parts))
            for chances in (draws, 1 - draws):  # no part is left out of both runs
                left_out = np.array(parts)[chances < shares].tolist()
                with without(left_out) as winners, np.errstate(all="ignore"):
                    row = score(problem, seed, evaluations)
                row |= {"name": problem.name, "seed": seed, "without": left_out}
                print(json.dumps(row | {"winner": (winners or ["none"])[-1]}), flush=True)
            if time.process_time() > end:
                return


def effects(path: Path) -> pd.Series:
    """For each part, the factor on the score without it, with its 95% interval."""
    runs = pd.read_json(path, lines=True)
    design = runs["without"].str.join("|").str.get_dummies().assign(score=runs["score"])
    within = design.groupby([runs["name"], runs["seed"]]).diff().dropna()
    X, y = within.drop(columns="score"), within["score"]
    solver = np.linalg.pinv(X)
    weights = solver @ y
    left_out_errors = (y - X @ weights) / (1 - np.einsum("ij,ji->i", X, solver))
    margins = 1.96 * np.sqrt(solver**2 @ left_out_errors**2)  # MacKinnon and White's HC3
    wins = runs["winner"].value_counts()
    print(f"{path.stem}: {len(runs)} runs on {runs['name'].nunique()}; won by", wins.to_dict())
    ends = np.exp([weights, weights - margins, weights + margins]).T
    return pd.Series(["{:.2f} ({:.2f}–{:.2f})".format(*row) for row in ends], X.columns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yardstick", type=Path, nargs="?", help="the folder of problems.py")
    parser.add_argument("suite", nargs="?", choices=NUMBERS)
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--minutes", type=float, default=5, help="of CPU time")
    parser.add_argument("--evaluations", type=int, help="of each run")
    parser.add_argument("--every", type=int, default=1, help="only every Nth law")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--suspects", nargs="+", default=[], help="left out of half of the runs")
    parser.add_argument("--summary", type=Path, nargs="+")
    arguments = parser.parse_args()
    if arguments.summary:
        table = pd.DataFrame({path.stem: effects(path) for path in arguments.summary})
        print(table.fillna("").to_string())
    else:
        measure(arguments)
