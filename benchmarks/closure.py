"""How well `dimorph closure` fits DNS data with its defaults and with --a-priori, on one core.

    python benchmarks/closure.py FOLDER [--seconds 4] [--seeds 3] [--cases channel,planted]

FOLDER holds the files that are named below, with the columns of docs/how-to/closures.md.
Every error is the RMS over the nine components of b.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from dimorph import Formula
from dimorph.cli.main import run
from dimorph.closure import Closure
from dimorph.turbulence.flows import GRADIENT, STRESSES

FLOWS = {  # the training file and, if there is one, the test file
    "channel": ("channel_hj_Re550.csv", "channel_hj_Re950.csv"),
    "hill": ("periodic_hill_Re5600_alpha1.0_dns.csv",),
    "duct": ("square_duct_Retau180_dns.csv",),
}
PLANTED = [
    {"T1": "-0.09/(1 + 0.5*I1)", "T2": "0.03*I2", "T3": "0.02"},
    {"T1": "0.01*I1 - 0.12", "T2": "-0.05/(2 + I1 - I2)", "T4": "0.04*exp(0.3*I2)"},
    {"T1": "-0.09", "T3": "0.05*I3", "T6": "0.01*sqrt(I1)"},
    {"T1": "-0.2/(3 + I1)", "T2": "0.1/(3 + I1)", "T5": "0.02*I1*I2"},
]


def closure(seed: int, seconds: float, *arguments: object) -> dict:
    options = ("--seed", seed, "--time-limit", seconds, "--jobs", 1, "--json")
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = run(["closure", *map(str, (*arguments, *options))])
    if status:
        raise SystemExit(err.getvalue())
    return json.loads(out.getvalue())


def flow(name: str, folder: Path, seeds: int, seconds: float, *options: str) -> None:
    training, *test = (folder / file for file in FLOWS[name])
    errors = []
    for seed in range(1, seeds + 1):
        result = closure(seed, seconds, training, *(["--test", *test] if test else []), *options)
        scored = result["files"][-1]
        errors.append(scored["rms"])
        print(
            f"{name}, seed {seed}: {scored['rms']:.4f} with {result['n_constants']} constants, "
            f"after {result['evaluations']:,} formulas",
            flush=True,
        )
    print(
        f"{' '.join([name, *options])} ({scored['role']}): median {median(errors):.4f}, "
        f"worst {max(errors):.4f}; Boussinesq {scored['boussinesq_rms']:.4f}"
    )


def planted(seeds: int, seconds: float) -> None:
    """Recovered means that it has the same tensors, and the same values on other gradients."""
    times = []
    for texts in PLANTED:
        law = _parsed(texts)
        for seed in range(1, seeds + 1):
            rng = np.random.default_rng(seed)
            gradient, fresh = rng.normal(0, 0.7, (2, 300, 3, 3))
            table = pd.DataFrame(gradient.reshape(-1, 9), columns=GRADIENT)
            table["epsilon"] = 1 / rng.uniform(0.5, 2, len(table))
            stress = 2 * law.predict(gradient, 1 / table["epsilon"]) + 2 / 3 * np.eye(3)
            table = table.assign(**{name: stress[:, i, j] for name, (i, j) in STRESSES.items()})
            with tempfile.TemporaryDirectory() as folder:
                table.to_csv(Path(folder, "planted.csv"), index=False)
                result = closure(seed, seconds, Path(folder, "planted.csv"))
            found = _parsed(result["coefficients"])
            same = np.allclose(found.predict(fresh, 3), law.predict(fresh, 3), 1e-9, 1e-9)
            if same and list(found.terms) == list(law.terms):
                times.append(result["seconds"])
            else:
                print(f"planted, seed {seed}: missed {texts}", flush=True)
    spent = (
        f", in a median of {median(times):.1f} s and at most {max(times):.1f} s" if times else ""
    )
    print(f"planted: recovered {len(times)} of {len(PLANTED) * seeds}{spent}")


def _parsed(texts: dict[str, str]) -> Closure:
    invariants = ["I1", "I2", "I3", "I4", "I5"]
    return Closure({name: Formula.parse(g, invariants) for name, g in texts.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cases", default="channel,hill,duct,planted")
    arguments = parser.parse_args()
    for case in arguments.cases.split(","):
        if case == "planted":
            planted(arguments.seeds, arguments.seconds)
        else:
            for options in ((), ("--a-priori",)):
                flow(case, arguments.folder, arguments.seeds, arguments.seconds, *options)


if __name__ == "__main__":
    main()
