"""Training with OpenFOAM in the loop: the user's cases as one case for the search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dimorph.blackbox.external.case import Case
from dimorph.blackbox.external.job import SolverJob
from dimorph.blackbox.search import Search
from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.model.model import Entry, Model, Run, Training
from dimorph.options import Options
from dimorph.settings import resolve_settings, whole_number
from dimorph.turbulence.domain import invariant_range
from dimorph.turbulence.limiter import reach_for
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam import programs
from dimorph.turbulence.openfoam.baseline import SOURCE, Baseline, compiling, solving
from dimorph.turbulence.openfoam.export import FEATURES, routine
from dimorph.turbulence.openfoam.guard import guards
from dimorph.turbulence.openfoam.guesses import first_guesses, over_sst
from dimorph.turbulence.openfoam.objective import HARM, Objective, Share
from dimorph.turbulence.openfoam.reference import MAX_POINTS
from dimorph.turbulence.tensors import (
    C_MU,
    ELEMENTS,
    INVARIANTS,
    PRODUCTION,
    SHIELD,
    TENSORS,
    Array,
    coefficient,
    pope_basis,
)
from dimorph.turbulence.training import WIDENING, needed_basis

SIZE_EACH = 20  # the default limit on the whole sum, for each of its coefficients
USUAL_FEATURES = ("viscous",)  # the invariants cannot tell a wall layer from the core
FEATURES_IF_SEPARATED = ("viscous", "low_re", "vortex", SHIELD)
SEPARATED = 0.05  # the least mean shield of a flow that has left its wall
OPERATORS = ("+", "-", "*", "square")  # with division, blends lean on huge fractions that cancel
IRREDUCIBLE = 0.85  # most of a good closure's error is that of SST's transport equations
BATCH = 4
_POINTS = 2000  # of each case, on which formulas are compared


@dataclass(frozen=True)
class Plan:
    """What the user may ask. Without tensors, invariants or features, the flows decide."""

    tensors: Sequence[str]
    invariants: Sequence[str]
    features: Sequence[str] | None
    production: bool
    guesses: Sequence[Closure]
    options: Options  # its operators, max_size and settings
    seed: int | None
    runs: int
    jobs: int | None
    channel_weight: float  # of each guard, against all the user's cases together
    finer: bool  # whether to check the choice on finer meshes

    def __post_init__(self) -> None:
        """Checked now, as the baselines may take long."""
        resolve_settings(self.options.settings)
        whole_number("--runs", self.runs, 1)
        if not 0 <= self.channel_weight <= 100:
            raise InputError(f"--channel-weight must be from 0 to 100, not {self.channel_weight}")
        for name in (
            *(self.features or ()),
            *(name for guess in self.guesses for name in guess.used_features),
        ):
            if name not in FEATURES:
                raise InputError(
                    f"in the loop, the features are {', '.join(FEATURES)}, and {name!r} is none "
                    "of them"
                )


class LoopCase(Case, arbitrary_types_allowed=True):
    objective: Any
    reach: float
    k_ratio: float
    channel_weight: float

    def closure(self, formulas: Mapping[str, Formula]) -> Closure:
        terms = {name: formulas[g] for name in ELEMENTS if (g := coefficient(name)) in formulas}
        return Closure(terms, self.reach, self.k_ratio)

    def job(self, formulas: Mapping[str, Formula], folder: Path) -> SolverJob:
        source = routine(self.closure(formulas)).encode()
        how = self.command, self.time_limit, None, programs.VARIABLES
        return SolverJob(self.template, folder, self.file, source, *how, None, self.objective, True)

    def fingerprint(self) -> str:
        cases = [
            (b.folder.name, b.reference.values.tobytes(), b.weights.round(9).tobytes())
            for b, *_ in self.objective.shares.values()
        ]
        names = self.search["variables"], self.search["outputs"]
        return programs.short_digest(names, self.channel_weight, self.k_ratio, cases)

    def model(self, search: Search, seconds: float, stop: str) -> Model:
        """The search's front, with each cost as the loss. SST stands in for a harmful closure."""
        sst = {g: Formula.parse("0", search.variables) for g in search.outputs}
        sst["g1"] = Formula.parse(repr(-C_MU / self.k_ratio), search.variables)
        entries = [self.closure(c.formulas).entry(c.cost or 0.0) for c in search.front]
        entries = [entry for entry in entries if entry.loss <= HARM]
        # The size of the whole sum leaves out a tensor whose coefficient is 0.
        front: list[Entry] = []
        for entry in sorted(
            [*entries, self.closure(sst).entry(HARM)], key=lambda e: (e.size, e.loss)
        ):
            if not front or entry.loss < front[-1].loss:
                front.append(entry)
        assert search.chosen and search.chosen.cost is not None
        index = sum(entry.loss > search.chosen.cost for entry in front)
        variables, points = front[0].formulas[0].variables, self.search["points"]
        values = [points.get(name, FEATURES.get(name)) for name in variables]
        ranges = tuple((float(min(column)), float(max(column))) for column in values)
        rows = sum(len(share.baseline.inside) for share in self.objective.shares.values())
        source = {"reach": self.reach, "k_ratio": self.k_ratio, "solver": "OpenFOAM"}
        training = Training("b", variables, True, ranges, rows, 1.0, source, front[0].basis)
        run = Run(search.told, seconds, stop, 0, ())
        return Model(training, tuple(front), index, {"seed": search.seed}, run, None, "closure")


def loop_case(users: Sequence[Baseline], folder: Path, library: Path, plan: Plan) -> LoopCase:
    """The runs go in `folder`."""
    if sum(np.count_nonzero(baseline.weights) for baseline in users) > 3 * MAX_POINTS:
        raise InputError(f"the references may have up to {MAX_POINTS:,} rows together")
    listed = [Share.of(baseline, 1 / len(users)) for baseline in users]
    if plan.channel_weight:
        listed[:0] = guards(users[0].folder.parent, library, plan.channel_weight)
    shares = {f"case{number}": share for number, share in enumerate(listed, 1)}
    reach = max(reach_for(_scaled(share.baseline.solution.cells), WIDENING) for share in listed)
    # Written into the formulas, a guess's factor would push its b against the limits.
    k_ratio = plan.guesses[0].k_ratio if plan.guesses else 1.0
    return LoopCase(
        path=folder,
        inputs=[],
        variables={},
        template=_template(shares, folder),
        file=SOURCE,
        language="c",
        command=[compiling(), *(solving(library, name) for name in shares)],
        folder=folder,
        search=_search_arguments([*map(_typical_cells, users)], plan, reach, k_ratio),
        objective=Objective(shares),
        reach=reach,
        k_ratio=k_ratio,
        channel_weight=plan.channel_weight,
        time_limit=float("inf"),
        runs=plan.runs,
        seed=plan.seed,
        jobs=plan.jobs,
        batch=plan.jobs or BATCH,
    )


def _search_arguments(
    flows: Sequence[np.ndarray], plan: Plan, reach: float, k_ratio: float
) -> dict[str, Any]:
    guessed = [over_sst(guess, k_ratio) for guess in plan.guesses]
    elements, variables = _basis(flows, plan, guessed)
    cells = np.concatenate(flows)
    invariants = [name for name in variables if name in INVARIANTS]
    tensors = [name for name in elements if name in TENSORS]
    scalars, basis = pope_basis(_scaled(cells), 1.0, invariants, tensors)
    points = dict(zip(invariants, scalars.T, strict=True))
    points |= {name: cells[name] for name in variables if name in FEATURES}
    ranges = {name: invariant_range(name, reach) for name in invariants} | FEATURES
    norms = dict(zip(tensors, np.linalg.norm(basis, axis=(2, 3)).T, strict=True))
    if PRODUCTION in elements:
        norms[PRODUCTION] = C_MU * norms["T1"] * cells[SHIELD]

    joining = 3 * len(elements) - 1  # the nodes of the sum that are no coefficient's
    guesses = [{name: str(g.terms.get(name, 0)) for name in elements} for g in guessed]
    guesses += first_guesses(points, norms, k_ratio, *guesses[:1])
    sizes = [sum(Formula.parse(g).size for g in guess.values()) for guess in guesses]
    usual = max(SIZE_EACH * len(elements), joining + max(sizes))
    room = (plan.options.max_size or usual) - joining
    if room < (needed := max(sizes[: len(guessed) + 1])):
        raise InputError(f"--max-size must be at least {needed + joining} for this basis and guess")
    return {
        "variables": variables,
        "outputs": [*map(coefficient, elements)],
        "ranges": {name: ranges[name] for name in variables},
        "points": points,
        "guesses": [
            {coefficient(name): g for name, g in guess.items()}
            for guess, size in zip(guesses, sizes, strict=True)
            if size <= room
        ],
        "operators": plan.options.operators or (None if plan.options.settings else OPERATORS),
        "max_size": room,
        "max_total_size": room,
        "irreducible": IRREDUCIBLE,
        "settings": plan.options.settings,
    }


def _scaled(points: np.ndarray) -> Array:
    return points["gradient"] * points["time_scale"][:, None, None]


def _typical_cells(baseline: Baseline) -> np.ndarray:
    """Drawn where the turbulence is."""
    cells = baseline.solution.cells
    odds = cells.volume * cells.energy / baseline.solution.energy
    return np.random.default_rng(0).choice(cells, _POINTS, p=odds)


def _basis(
    flows: Sequence[np.ndarray], plan: Plan, guesses: Sequence[Closure]
) -> tuple[list[str], list[str]]:
    """Runs are too few for more than T1 and T2, unless the user asks.

    In a shear flow, T3 and T4 move the mean flow just as T2 does.
    """
    tensors, invariants, _ = needed_basis([*map(_scaled, flows)], plan.tensors, plan.invariants)
    separates = any(cells[SHIELD].mean() > SEPARATED for cells in flows)
    usual = FEATURES_IF_SEPARATED if separates else USUAL_FEATURES
    used = {"T1", *(plan.tensors or {*tensors} & {"T2"})}
    used |= {*(usual if plan.features is None else plan.features)}
    used |= {PRODUCTION} if separates and plan.production else set()
    used |= {*(plan.invariants or {*invariants} & {"I1", "I2"})}
    used |= {name for guess in guesses for name in (*guess.terms, *guess.used_variables)}
    return [n for n in ELEMENTS if n in used], [n for n in (*INVARIANTS, *FEATURES) if n in used]


def _template(shares: Mapping[str, Share], folder: Path) -> Path:
    """Only links. They are relative to a run's folder, so the whole may be moved."""
    names = [share.baseline.folder.name for share in shares.values()]
    template = folder.parent / "baselines" / f"run-{programs.short_digest(names)}"
    for name, share in shares.items():
        share.baseline.link(template / name, folder / "runs" / "1" / name)
    return template
