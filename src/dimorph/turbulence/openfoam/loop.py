"""Training with OpenFOAM in the loop: the user's cases as one case for the search."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dimorph.blackbox.external.case import Case
from dimorph.blackbox.external.job import Job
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
from dimorph.turbulence.openfoam.guard import guard
from dimorph.turbulence.openfoam.guesses import first_guesses, over_sst
from dimorph.turbulence.openfoam.objective import Objective, Share
from dimorph.turbulence.openfoam.reference import MAX_POINTS
from dimorph.turbulence.tensors import INVARIANTS, TENSORS, Array, pope_basis
from dimorph.turbulence.training import WIDENING, needed_basis

MAX_SIZE = 40
OPERATORS = ("+", "-", "*", "square")  # with division, blends lean on huge fractions that cancel
IRREDUCIBLE = 0.85  # most of a good closure's error is that of SST's transport equations
BATCH = 4
_POINTS = 2000  # of each case, on which formulas are compared


@dataclass(frozen=True)
class Plan:
    """What the user may ask. Without tensors or invariants, the flows decide."""

    tensors: Sequence[str]
    invariants: Sequence[str]
    features: Sequence[str]
    guesses: Sequence[Closure]
    options: Options  # its operators, max_size and settings
    seed: int | None
    runs: int
    jobs: int | None
    channel_weight: float  # against all the user's cases together

    def __post_init__(self) -> None:
        """Checked now, as the baselines may take long."""
        resolve_settings(self.options.settings)
        whole_number("--runs", self.runs, 1)
        if not 0 <= self.channel_weight <= 100:
            raise InputError(f"--channel-weight must be from 0 to 100, not {self.channel_weight}")
        for name in (
            *self.features,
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
        return Closure(
            {f"T{name[1:]}": g for name, g in formulas.items()}, self.reach, self.k_ratio
        )

    def job(self, formulas: Mapping[str, Formula], folder: Path) -> Job:
        source = routine(self.closure(formulas)).encode()
        how = self.command, self.time_limit, None, programs.VARIABLES
        return Job(self.template, folder, self.file, source, *how, None, self.objective, True)

    def fingerprint(self) -> str:
        cases = [
            (b.folder.name, b.reference.velocity.tobytes(), b.weights.round(9).tobytes())
            for b, _ in self.objective.shares.values()
        ]
        names = self.search["variables"], self.search["outputs"]
        return programs.short_digest(names, self.channel_weight, self.k_ratio, cases)

    def model(self, search: Search, seconds: float, stop: str) -> Model:
        """The search's front, with each cost as the loss."""
        basis = tuple(f"T{name[1:]}" for name in search.outputs)

        entries = [
            Entry(tuple(candidate.formulas.values()), candidate.cost or 0.0, (), None, basis)
            for candidate in search.front
        ]
        # The size of the whole sum leaves out a tensor whose coefficient is 0.
        front: list[Entry] = []
        for entry in sorted(entries, key=lambda entry: (entry.size, entry.loss)):
            if not front or entry.loss < front[-1].loss:
                front.append(entry)
        assert search.chosen and search.chosen.cost is not None
        index = sum(entry.loss > search.chosen.cost for entry in front)
        variables, points = tuple(search.variables), self.search["points"]
        ranges = tuple((float(points[v].min()), float(points[v].max())) for v in variables)
        rows = sum(int(baseline.inside.sum()) for baseline, _ in self.objective.shares.values())
        source = {"reach": self.reach, "k_ratio": self.k_ratio, "solver": "OpenFOAM"}
        training = Training("b", variables, True, ranges, rows, 1.0, source, basis)
        run = Run(search.told, seconds, stop, 0, ())
        return Model(training, tuple(front), index, {"seed": search.seed}, run, None, "closure")


def loop_case(users: Sequence[Baseline], folder: Path, library: Path, plan: Plan) -> LoopCase:
    """The runs go in `folder`."""
    if sum(len(baseline.weights) for baseline in users) > MAX_POINTS:
        raise InputError(f"the references may have up to {MAX_POINTS:,} rows together")
    baselines, weights = list(users), [1 / len(users)] * len(users)
    if plan.channel_weight:
        baselines.insert(0, guard(users[0].folder.parent, library))  # it fails soonest
        weights.insert(0, plan.channel_weight)
    typical = np.concatenate([_typical_points(baseline) for baseline in users])
    gradient = _scaled(typical)
    # Written into the formulas, a guess's factor would push its b against the limits.
    k_ratio = plan.guesses[0].k_ratio if plan.guesses else 1.0
    guessed = [over_sst(guess, k_ratio) for guess in plan.guesses]
    tensors, variables = _basis(np.split(gradient, len(users)), plan, guessed)
    invariants = [name for name in variables if name in INVARIANTS]
    scalars, basis = pope_basis(gradient, 1.0, invariants, tensors)
    points = dict(zip(invariants, scalars.T, strict=True))
    points |= {name: typical[name] for name in variables if name in FEATURES}
    reach = max(reach_for(_scaled(b.solution[b.inside]), WIDENING) for b in baselines)
    ranges = {name: invariant_range(name, reach) for name in invariants} | FEATURES

    joining = 3 * len(tensors) - 1  # the nodes of the sum that are no coefficient's
    guesses = [{name: str(g.terms.get(name, 0)) for name in tensors} for g in guessed]
    guesses += first_guesses(points, tensors, basis, k_ratio)
    sizes = [sum(Formula.parse(g).size for g in guess.values()) for guess in guesses]
    room = (plan.options.max_size or max(MAX_SIZE, joining + max(sizes))) - joining
    if room < (needed := max(sizes[: len(guessed) + 1])):
        raise InputError(f"--max-size must be at least {needed + joining} for this basis and guess")
    search = {
        "variables": variables,
        "outputs": [f"g{name[1:]}" for name in tensors],
        "ranges": {name: ranges[name] for name in variables},
        "points": points,
        "guesses": [
            {f"g{name[1:]}": g for name, g in guess.items()}
            for guess, size in zip(guesses, sizes, strict=True)
            if size <= room
        ],
        "operators": plan.options.operators or (None if plan.options.settings else OPERATORS),
        "max_size": room,
        "max_total_size": room,
        "irreducible": IRREDUCIBLE,
        "settings": plan.options.settings,
    }
    shares = {
        f"case{number}": Share.of(baseline, weight)
        for number, (baseline, weight) in enumerate(zip(baselines, weights, strict=True), 1)
    }
    return LoopCase(
        path=folder,
        inputs=[],
        variables={},
        template=_template(shares, folder),
        file=SOURCE,
        language="c",
        command=[compiling(), *(solving(library, name) for name in shares)],
        folder=folder,
        search=search,
        objective=Objective(shares),
        reach=reach,
        k_ratio=k_ratio,
        channel_weight=plan.channel_weight,
        time_limit=float("inf"),
        runs=plan.runs,
        seed=plan.seed,
        jobs=plan.jobs,
        batch=max(BATCH, plan.jobs or 1),
    )


def _scaled(points: np.ndarray) -> Array:
    return points["gradient"] * points["time_scale"][:, None, None]


def _typical_points(baseline: Baseline) -> np.ndarray:
    """Drawn where the turbulence is."""
    odds = baseline.weights * baseline.solution.energy
    return np.random.default_rng(0).choice(baseline.solution, _POINTS, p=odds / odds.sum())


def _basis(
    gradients: Sequence[Array], plan: Plan, guesses: Sequence[Closure]
) -> tuple[list[str], list[str]]:
    """Runs are too few for more than T1 and T2, unless the user asks.

    In a shear flow, T3 and T4 move the mean flow just as T2 does.
    """
    tensors, invariants, _ = needed_basis(gradients, plan.tensors, plan.invariants)
    used = {"T1", *(plan.tensors or {*tensors} & {"T2"}), *plan.features}
    used |= {*(plan.invariants or {*invariants} & {"I1", "I2"})}
    used |= {name for guess in guesses for name in (*guess.terms, *guess.used_variables)}
    return [n for n in TENSORS if n in used], [n for n in (*INVARIANTS, *FEATURES) if n in used]


def _template(shares: Mapping[str, Share], folder: Path) -> Path:
    """Only links. They are relative to a run's folder, so the whole may be moved."""
    names = [share.baseline.folder.name for share in shares.values()]
    template = folder.parent / "baselines" / f"run-{programs.short_digest(names)}"
    for name, share in shares.items():
        share.baseline.link(template / name, folder / "runs" / "1" / name)
    return template
