"""`dimorph closure --openfoam`: train a closure with the solver in the loop."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dimorph.blackbox.external.runner import Runner
from dimorph.cli.common import one_line, say
from dimorph.cli.evolve import drive, explain_failure, say_how_it_ended, write_report
from dimorph.errors import InputError
from dimorph.io.grid import ReadOptions
from dimorph.io.overwriting import check_folder
from dimorph.io.table import read_table
from dimorph.model.model import Model
from dimorph.model.model_file import save
from dimorph.options import Options
from dimorph.parallel.threads import thread_count
from dimorph.settings import resolve_settings, whole_number
from dimorph.turbulence.flows import parse_mapping
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam import programs, staging
from dimorph.turbulence.openfoam.baseline import converge
from dimorph.turbulence.openfoam.loop import (
    CHANNEL_WEIGHT,
    USUAL_FEATURES,
    LoopCase,
    Plan,
    check_plan,
    loop_case,
)
from dimorph.turbulence.openfoam.reference import QUANTITIES, Reference, read_reference

if TYPE_CHECKING:
    from dimorph.parallel.cluster import Cluster

RUNS = 200
BATCH = 4


class Results(NamedTuple):
    """Where they go."""

    folder: Path
    out: Path | None
    report: Path | None
    as_json: bool
    force: bool


def folder_for(out: Path | None) -> Path:
    return out.with_name("-".join([*out.stem.split(), "runs"])) if out else Path("closure-runs")


def plan(
    tensors: Sequence[str],
    invariants: Sequence[str],
    features: Sequence[str],
    guesses: Sequence[Path],
    operators: str | None,
    max_size: int | None,
    preset: str | None,
    runs: int | None,
    seed: int | None,
    jobs: int,
    channel_weight: float | None,
) -> Plan:
    """Checked now, as the baselines may take long."""
    Options(operators=operators, max_size=max_size, settings=preset)
    resolve_settings(preset)
    keys = {"runs": RUNS if runs is None else whole_number("--runs", runs, 1), "batch": BATCH}
    if seed is not None:
        keys["seed"] = whole_number("--seed", seed, 0, 2**63 - 1)
    if jobs != -1:
        keys |= {"jobs": (count := thread_count(jobs)), "batch": max(BATCH, count)}
    weight = CHANNEL_WEIGHT if channel_weight is None else channel_weight
    if not 0 <= weight <= 100:
        raise InputError(f"--channel-weight must be from 0 to 100, not {weight}")
    listed = re.findall(r"[^,\s]+", " ".join(features)) or USUAL_FEATURES
    names = [name for name in listed if name != "none"]
    closures = list(map(Closure.load, guesses))
    return Plan(tensors, invariants, names, closures, operators, max_size, preset, weight, keys)


def read_references(
    files: Sequence[Path], cases: Sequence[Path], reading: ReadOptions, mapping: Sequence[str]
) -> list[Reference]:
    if len(files) != len(cases):
        raise InputError(
            f"give --openfoam CASE once for each reference file, not {len(cases)} for {len(files)}"
        )
    mapped = parse_mapping(mapping, QUANTITIES)
    return [read_reference(read_table(path, reading), mapped) for path in files]


def train(
    cases: Sequence[Path],
    references: Sequence[Reference],
    plan: Plan,
    cluster: Cluster | None,
    results: Results,
) -> None:
    folder = results.folder.resolve()
    check_plan(plan)
    if unfit := re.search(r"""[\s"'$]""", str(folder)):
        raise InputError(
            f"OpenFOAM cannot run in {folder}, which holds {unfit[0]!r}; name another --folder"
        )
    for path in cases:
        if folder.is_relative_to(path.resolve()) and folder.parent != path.resolve():
            raise InputError(f"--folder must lie apart from the files of the case {path}")
        staging.needed_folders(path)
    check_folder(folder, results.force or (folder / "baselines").is_dir())
    library = programs.library(say)
    say(*(note for reference in references for note in reference.notes))
    baselines = [
        converge(path, reference, folder / "baselines", library, say)
        for path, reference in zip(cases, references, strict=True)
    ]
    case = loop_case(baselines, folder / "search", library, plan)
    with closing(Runner(case)) as runner:
        if runner.leader and runner.header and runner.header.solver != case.fingerprint():
            raise InputError(
                f"the runs in {folder} had other cases, references, variables or weights, so "
                "their costs do not hold; name another --folder"
            )
        stopped = drive(runner, cluster)
        if runner.search.best is None:
            explain_failure(runner, stopped)
        seconds = sum(run.seconds for run in runner.runs.values())
        model = case.model(runner.search, seconds, "interrupt" if stopped else "evaluations")
        findings = _findings(case, runner, model)
        try:
            if results.out:
                save(model, results.out)
        finally:
            print(json.dumps(findings, indent=2) if results.as_json else _text(findings, model))
        say_how_it_ended(runner, stopped)
        if results.out:
            say(f"Saved the model in {results.out}.")
        if results.report:
            write_report(results.report, runner, f"A closure for {', '.join(map(str, cases))}")


def _findings(case: LoopCase, runner: Runner, model: Model) -> dict[str, Any]:
    search, front = runner.search, []
    biases = {candidate.cost: candidate.bias for candidate in search.front}
    for entry in model.front:
        terms, bias = Closure.of(model, entry.size).terms, biases[entry.loss]
        front.append(
            {
                "coefficients": {name: str(g) for name, g in terms.items()},
                "formula": str(entry.formula),
                "size": entry.size,
                "cost": entry.loss,
                "rms": case.jury.rms(bias) if bias else None,
            }
        )
    cases = [
        {"case": b.name, "sst_rms": float(np.linalg.norm(b.misses(b.solution.velocity)))}
        for b in case.jury.baselines
    ]
    counts = {"runs": search.told, "failed": search.failed, "seed": runner.seed}
    return front[model.chosen] | {"reach": case.reach, "cases": cases, **counts, "front": front}


def _text(findings: dict[str, Any], model: Model) -> str:
    lines = [f"{'size':>6} {'cost':>10}  RMS error of the velocity"]
    for k, row in enumerate(findings["front"]):
        errors = "  ".join(f"{rms:.4g}" for rms in row["rms"] or ())
        lines.append(f"{'>' * (k == model.chosen):1}{row['size']:5} {row['cost']:10.4g}  {errors}")
    lines += ["", str(Closure.of(model)), ""]
    for case, rms in zip(findings["cases"], findings["rms"] or (), strict=False):
        text = f"{case['case']}: an RMS error of {rms:.4g}, where SST has {case['sst_rms']:.4g}."
        lines.append(one_line(text))
    return "\n".join([*lines, f"After {findings['runs']:,} runs with seed {findings['seed']}."])
