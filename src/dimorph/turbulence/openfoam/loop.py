"""Training with OpenFOAM in the loop: the user's cases as one case for the search."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dimorph.blackbox.external.case import Case
from dimorph.blackbox.external.job import SolverJob
from dimorph.blackbox.search import Search
from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.model.model import Entry, Model, Run, Training
from dimorph.turbulence.limiter import reach_for
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam import programs
from dimorph.turbulence.openfoam.baseline import SOURCE, Solution, commands
from dimorph.turbulence.openfoam.export import routine
from dimorph.turbulence.openfoam.objective import HARM, Objective, Share
from dimorph.turbulence.openfoam.plan import Cells, Plan, scaled
from dimorph.turbulence.openfoam.reference import MAX_POINTS
from dimorph.turbulence.tensors import C_MU, ELEMENTS, coefficient

BATCH = 4
_POINTS = 2000  # of each case, on which formulas are compared


class LoopCase(Case, arbitrary_types_allowed=True):
    objective: Any
    reach: float
    k_ratio: float

    def closure(self, formulas: Mapping[str, Formula]) -> Closure:
        terms = {name: formulas[g] for name in ELEMENTS if (g := coefficient(name)) in formulas}
        return Closure(terms, self.reach, self.k_ratio)

    def job(self, formulas: Mapping[str, Formula], folder: Path) -> SolverJob:
        source = routine(self.closure(formulas)).encode()
        how = self.command, self.time_limit, None, programs.VARIABLES
        return SolverJob(self.template, folder, self.file, source, *how, None, self.objective)

    def fingerprint(self) -> str:
        cases = [
            (b.folder.name, (b.weighted(b.reference.values) * factors).round(9).tobytes())
            for b, factors, _ in self.objective.shares.values()
        ]
        names = self.search["variables"], self.search["outputs"]
        return programs.short_digest(names, self.k_ratio, cases)

    def model(self, search: Search, run: Run) -> Model:
        """The search's front, with each cost as the loss. SST stands in for a harmful closure."""
        texts = dict.fromkeys(search.outputs, "0") | {"g1": repr(-C_MU / self.k_ratio)}
        sst = self.closure({g: Formula.parse(text, search.variables) for g, text in texts.items()})
        entries = [self.closure(c.formulas).entry(c.cost or 0.0) for c in search.front]
        # The size of the whole sum leaves out a tensor whose coefficient is 0.
        front: list[Entry] = []
        for entry in sorted([*entries, sst.entry(HARM)], key=lambda e: (e.size, e.loss)):
            if entry.loss <= HARM and all(entry.loss < shorter.loss for shorter in front):
                front.append(entry)
        assert search.chosen and search.chosen.cost is not None
        index = sum(entry.loss > search.chosen.cost for entry in front)
        columns = [self.search["points"].get(name, [0, 1]) for name in sst.variables]
        ranges = tuple((float(min(column)), float(max(column))) for column in columns)
        source = sst.settings | {"solver": "OpenFOAM"}
        training = Training("b", sst.variables, True, ranges, 0, 1.0, source, front[0].basis)
        return Model(training, tuple(front), index, {"seed": search.seed}, run, None, "closure")


def loop_case(
    users: Sequence[Share], guards: Sequence[Share], plan: Plan, folder: Path
) -> LoopCase:
    """The runs go in `folder`."""
    if sum(share.counted.sum() for share in users) > 3 * MAX_POINTS:
        raise InputError(f"the references may have up to {MAX_POINTS:,} rows together")
    shares = {f"case{number}": share for number, share in enumerate([*guards, *users], 1)}
    baselines = [share.baseline for share in shares.values()]
    # The template has only links. They are relative to a run's folder, so the whole may be moved.
    digest = programs.short_digest([baseline.folder.name for baseline in baselines])
    template = baselines[0].folder.with_name(f"run-{digest}")
    for name, share in shares.items():
        share.baseline.link(template / name, folder / "runs" / "1" / name)
    reach = max(reach_for(scaled(baseline.solution.cells)) for baseline in baselines)
    # The guards' cells count too, or the search could not see what a formula does to them.
    flows = [_typical_cells(baseline.solution) for baseline in baselines]
    return LoopCase(
        path=folder,
        inputs=[],
        variables={},
        template=template,
        file=SOURCE,
        language="c",
        command=commands(*shares),
        folder=folder,
        search=plan.search(plan.names(flows[len(guards) :]), np.concatenate(flows), reach),
        objective=Objective(shares),
        reach=reach,
        k_ratio=plan.k_ratio,
        time_limit=np.inf,
        runs=plan.runs,
        seed=plan.seed,
        jobs=plan.jobs,
        batch=plan.jobs or BATCH,
    )


def _typical_cells(solution: Solution) -> Cells:
    """Drawn where the turbulence is."""
    odds = solution.cells.volume * solution.cells.energy / solution.energy
    return np.random.default_rng(0).choice(solution.cells, _POINTS, p=odds)
