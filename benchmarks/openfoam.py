"""How frozen fits do in OpenFOAM, against DNS. It needs OpenFOAM to be set up.

    python benchmarks/openfoam.py FOLDER [--flows duct,hill,channel] [--seeds 5]

FOLDER holds the files that are named below. Errors are the RMS of the velocity over the flow's
area, in units of the bulk velocity. `--work` keeps the cases and the models.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from dimorph.blackbox.external.job import Failed
from dimorph.cli.main import run
from dimorph.closure import Closure, write_case
from dimorph.io.table import read_table
from dimorph.turbulence.openfoam.baseline import Baseline, converge
from dimorph.turbulence.openfoam.reference import read_reference

FILES = {
    "duct": "square_duct_Retau180_dns.csv",
    "hill": "periodic_hill_Re5600_alpha1.0_dns.csv",
    "channel": "channel_hj_Re550.csv",
}
REYNOLDS = {"duct": 2500, "hill": 5600, "channel": 10060}
CELLS = {"duct": 20, "hill": 36, "channel": 48}


class Bench:
    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work = data, work
        self.baseline = cache(self._baseline)
        work.mkdir(exist_ok=True)
        for flow in FILES:
            self._in_case_units(flow).to_csv(work / f"{flow}.csv", index=False)

    def _in_case_units(self, flow: str) -> pd.DataFrame:
        dns = pd.read_csv(self.data / FILES[flow])
        if flow == "hill":
            return dns[["x", "y", "U", "V"]]
        if flow == "channel":
            bulk = np.trapezoid(dns["U"], dns["y"])
            return dns[["y"]].assign(U=dns["U"] / bulk, weight=np.gradient(dns["y"]))[:-1]
        # The duct's axis is at the origin, its half-width 1 mm and its bulk velocity 37.5 m/s.
        places, velocity = 1 - 1000 * dns[["y", "z"]], dns[["U", "V", "W"]] * [1, -1, -1] / 37.5
        centres = np.unique(places["y"].round(7))
        areas = np.interp(places, centres, np.gradient(centres)).prod(axis=1)
        return pd.concat([places, velocity], axis=1).assign(weight=areas)

    def _baseline(self, flow: str) -> Baseline:
        case = self.work / flow
        shutil.rmtree(case, ignore_errors=True)
        write_case(flow, case, REYNOLDS[flow], CELLS[flow])
        reference = read_reference(read_table(self.work / f"{flow}.csv"), {})
        return converge(case, reference, self.work / "baselines")

    def score(self, closure: Closure, flow: str) -> str:
        baseline = self.baseline(flow)
        try:
            return f"{baseline.rms(baseline.solve(closure))['velocity']:.4f}"
        except Failed as failure:
            return str(failure).removeprefix(f"{baseline.name} ")

    def peers(self, flow: str) -> None:
        for name in ("SST", "QCR2000"):
            print(f"{flow}, {name}: {self.score(Closure.load(name), flow)}", flush=True)


def closure_command(*arguments: object) -> dict:
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = run(["closure", *map(str, arguments), "--jobs", "1", "--json"])
    if status:
        raise SystemExit(err.getvalue())
    return json.loads(out.getvalue())


def frozen(bench: Bench, flow: str, seed: int) -> None:
    out = bench.work / f"frozen-{flow}-{seed}.json"
    result = closure_command(bench.data / FILES[flow], "--seed", seed, "--out", out)
    print(
        f"{flow}, seed {seed}: {bench.score(Closure.load(out), flow)}; size {result['size']}, "
        f"{result['n_constants']} constants, error of b {result['rms']:.4f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--flows")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as spare:
        bench = Bench(options.folder, options.work or Path(spare))
        for flow in (options.flows or "duct,hill,channel").split(","):
            bench.peers(flow)
            for seed in range(1, options.seeds + 1):
                frozen(bench, flow, seed)


if __name__ == "__main__":
    main()
