"""Training with OpenFOAM in the loop: the user's cases as one case for the search."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dimorph.blackbox.external.case import Case
from dimorph.blackbox.history import pareto_front
from dimorph.blackbox.search import Search
from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.model.model import Model, Run
from dimorph.turbulence.limiter import reach_for
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam import programs
from dimorph.turbulence.openfoam.baseline import SOURCE, Solution, commands
from dimorph.turbulence.openfoam.export import routine
from dimorph.turbulence.openfoam.objective import HARM, Objective, Share
from dimorph.turbulence.openfoam.plan import Cells, Plan, scaled
from dimorph.turbulence.openfoam.reference import MAX_POINTS
from dimorph.turbulence.tensors import BY_COEFFICIENT, C_MU

BATCH = 4
_POINTS = 2000  # of each case, on which formulas are compared


class LoopCase(Case):
    """A case whose outputs are a closure's coefficients, and whose judge is an `Objective`."""

    reach: float
    k_ratio: float
    if_changed: str = (
        "had other cases, references, variables or weights, so their costs do not hold; name "
        "another --folder"
    )

    def closure(self, formulas: Mapping[str, Formula]) -> Closure:
        """Returns the closure with these coefficients."""
        terms = {BY_COEFFICIENT[name]: g for name, g in formulas.items()}
        return Closure(terms, self.reach, self.k_ratio)

    def source(self, formulas: Mapping[str, Formula]) -> bytes:
        """Returns the closure's routine in C."""
        return routine(self.closure(formulas)).encode()

    def fingerprint(self) -> str:
        """Returns a hash of the baselines, the weighted references and the closure's form."""
        cases = []
        for baseline, factors, _ in self.judge.shares.values():
            reference = baseline.weighted(baseline.reference.values) * factors
            cases.append((baseline.folder.name, reference.round(9).tobytes()))
        names = self.search["variables"], self.search["outputs"]
        return programs.short_digest(names, self.k_ratio, cases)

    def model(self, search: Search, run: Run) -> Model:
        """Returns the search's front with each cost as the loss. SST displaces any harmful one."""
        texts = dict.fromkeys(search.outputs, "0") | {"g1": repr(-C_MU / self.k_ratio)}
        sst = self.closure({g: Formula.parse(text, search.variables) for g, text in texts.items()})
        entries = [self.closure(c.formulas).entry(c.cost or 0.0) for c in search.front]
        # The front is made anew, as the whole sum's size leaves out a coefficient that is 0.
        front = pareto_front([*entries, sst.entry(HARM)], "loss")
        front = [entry for entry in front if entry.loss <= HARM]
        assert search.chosen
        # The losses fall along the front, so the count of worse entries is the chosen one's index.
        chosen = sum(entry.loss > search.chosen.cost for entry in front)
        # A variable with no points is the shield, which runs from 0 to 1.
        columns = [self.search["points"].get(name, [0, 1]) for name in sst.variables]
        ranges = tuple((float(min(column)), float(max(column))) for column in columns)
        source = sst.settings | {"solver": "OpenFOAM"}
        training = replace(sst.model().training, ranges=ranges, source=source)
        return Model(training, tuple(front), chosen, {"seed": search.seed}, run, kind="closure")


def loop_case(
    users: Sequence[Share], guards: Sequence[Share], plan: Plan, folder: Path
) -> LoopCase:
    """Returns the case whose every run solves the guards' flows and the user's, in `folder`."""
    if sum(share.counted.sum() for share in users) > 3 * MAX_POINTS:  # three velocities to a row
        raise InputError(f"the references may have up to {MAX_POINTS:,} rows together")
    shares = {f"case{number}": share for number, share in enumerate([*guards, *users], 1)}
    baselines = [share.baseline for share in shares.values()]
    # The template has only links. They are relative to a run's folder, so the whole may be moved.
    digest = programs.short_digest([baseline.folder.name for baseline in baselines])
    template = baselines[0].folder.with_name(f"run-{digest}")
    for name, share in shares.items():
        share.baseline.link(template / name, folder / "runs/1" / name)
    reach = max(reach_for(scaled(baseline.solution.cells)) for baseline in baselines)
    # The guards' cells count too, or the search could not see what a formula does to them.
    flows = [_typical_cells(baseline.solution) for baseline in baselines]
    return LoopCase(
        path=folder,
        variables={},
        template=template,
        file=SOURCE,
        language="c",
        command=commands(*shares),
        exported=programs.VARIABLES,
        folder=folder,
        search=plan.search(plan.names(flows[len(guards) :]), np.concatenate(flows), reach),
        judge=Objective(shares),
        reach=reach,
        k_ratio=plan.k_ratio,
        time_limit=np.inf,
        runs=plan.runs,
        seed=plan.seed,
        jobs=plan.jobs,
        batch=plan.jobs or BATCH,
    )


def _typical_cells(solution: Solution) -> Cells:
    """Returns random cells, each drawn by its share of the turbulent energy."""
    odds = solution.cells.volume * solution.cells.energy / solution.energy
    return np.random.default_rng(0).choice(solution.cells, _POINTS, p=odds)
