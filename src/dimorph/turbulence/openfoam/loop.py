"""Training with OpenFOAM in the loop: the user's cases as one case for the search."""

from __future__ import annotations

import hashlib
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dimorph.blackbox.external.case import Case
from dimorph.blackbox.external.job import Job
from dimorph.blackbox.search import Candidate, Search
from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.model.model import Entry, Model, Run, Training
from dimorph.turbulence.domain import invariant_range
from dimorph.turbulence.limiter import reach_for
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam import programs
from dimorph.turbulence.openfoam.baseline import SOURCE, Baseline, compiling, solving, verdict
from dimorph.turbulence.openfoam.export import FEATURES, routine
from dimorph.turbulence.openfoam.guard import guard
from dimorph.turbulence.openfoam.guesses import first_guesses, over_sst
from dimorph.turbulence.openfoam.reference import MAX_POINTS
from dimorph.turbulence.tensors import INVARIANTS, TENSORS, Array, pope_basis
from dimorph.turbulence.training import WIDENING, needed_basis

MAX_SIZE = 40
OPERATORS = ("+", "-", "*", "square")  # with division, blends lean on huge fractions that cancel
USUAL_FEATURES = ("viscous",)  # the invariants cannot tell a wall layer from the core
CHANNEL_WEIGHT = 0.1
IRREDUCIBLE = 0.85  # most of a good closure's error is that of SST's transport equations
FAVOUR = 0.2  # the power of its smallness by which a small component's errors count more
_POINTS = 2000  # of each case, on which formulas are compared


@dataclass(frozen=True)
class Plan:
    """What the user may ask. Without tensors or invariants, the flows decide."""

    tensors: Sequence[str] = ()
    invariants: Sequence[str] = ()
    features: Sequence[str] = USUAL_FEATURES
    guesses: Sequence[Closure] = ()
    operators: str | None = None
    max_size: int | None = None
    preset: str | None = None
    channel_weight: float = CHANNEL_WEIGHT  # against all the user's cases together
    keys: dict[str, Any] = field(default_factory=dict)  # of a case file, such as runs and seed


class Jury(NamedTuple):
    """Each case's squared error counts against SST's there, so the cost of SST is 1."""

    baselines: Sequence[Baseline]
    factors: Sequence[Array]  # for each case, on each component's errors; 0 leaves it out

    @classmethod
    def of(cls, baselines: Sequence[Baseline], weights: Sequence[float]) -> Jury:
        factors = []
        for baseline, weight in zip(baselines, weights, strict=True):
            sizes = np.linalg.norm(baseline.misses(np.zeros(3)), axis=0)
            shares = np.maximum(sizes / sizes.max(), 0.005)
            own = np.where(sizes > 0, shares**-FAVOUR, 0.0)
            error = np.linalg.norm(own * baseline.misses(baseline.solution.velocity))
            # A case that SST gets right must hold the closure to it, but not infinitely tightly.
            factors.append(own / max(error, 0.005 * sizes.max()) * np.sqrt(weight / sum(weights)))
        return cls(baselines, factors)

    def check(self, folder: Path) -> None:
        """So that a failure spares the cases after it."""
        for k, baseline in enumerate(self.baselines):
            if verdict(case := folder / _case_name(k))[0]:
                baseline.judged(case)

    def errors(self, folder: Path) -> Array:
        parts = []
        for k, (baseline, factors) in enumerate(zip(*self, strict=True)):
            misses = baseline.misses(baseline.judged(folder / _case_name(k)).velocity) * factors
            parts.append(misses[:, factors > 0].T.ravel())
        return np.concatenate(parts)

    def rms(self, errors: Sequence[float]) -> list[float]:
        """The error of the velocity in each case, from a run's signed errors."""
        rest, found = np.array(errors), []
        for baseline, factors in zip(*self, strict=True):
            used = factors[factors > 0]
            own, rest = np.split(rest, [len(used) * len(baseline.weights)])
            found.append(float(np.linalg.norm(own.reshape(len(used), -1) / used[:, None])))
        return found


def _case_name(index: int) -> str:
    return f"case{index + 1}"


class LoopCase(Case, arbitrary_types_allowed=True):
    jury: Any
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
        return Job(self.template, folder, self.file, source, *how, None, self.jury, True)

    def fingerprint(self) -> str:
        terms = self.search["variables"], self.search["outputs"], self.channel_weight, self.k_ratio
        digest = hashlib.sha256(repr(terms).encode())
        for baseline in self.jury.baselines:
            digest.update(baseline.folder.name.encode() + baseline.reference.velocity.tobytes())
            digest.update(np.round(baseline.weights, 9).tobytes())
        return digest.hexdigest()[:16]

    def model(self, search: Search, seconds: float, stop: str) -> Model:
        """The search's front, with each cost as the loss."""
        basis = tuple(f"T{name[1:]}" for name in search.outputs)

        def entry(candidate: Candidate) -> Entry:
            return Entry(tuple(candidate.formulas.values()), candidate.cost or 0.0, (), None, basis)

        # The size of the whole sum leaves out a tensor whose coefficient is 0.
        assert search.chosen
        chosen, front = entry(search.chosen), list[Entry]()
        for own in sorted(map(entry, search.front), key=lambda e: (e.size, e.loss)):
            if not front or own.loss < front[-1].loss:
                front.append(own)
        index = next(k for k, own in enumerate(front) if own.loss <= chosen.loss)
        variables, points = tuple(search.variables), self.search["points"]
        ranges = tuple((float(points[v].min()), float(points[v].max())) for v in variables)
        rows = sum(int(baseline.inside.sum()) for baseline in self.jury.baselines)
        source = {"reach": self.reach, "k_ratio": self.k_ratio, "solver": "OpenFOAM"}
        training = Training("b", variables, True, ranges, rows, 1.0, source, basis)
        run = Run(search.told, seconds, stop, 0, ())
        return Model(training, tuple(front), index, {"seed": search.seed}, run, None, "closure")


def check_plan(plan: Plan) -> None:
    """What can be refused before any solver runs."""
    guessed = [name for guess in plan.guesses for name in guess.used_variables]
    for name in (*plan.features, *(name for name in guessed if name not in INVARIANTS)):
        if name not in FEATURES:
            raise InputError(
                f"in the loop, the features are {', '.join(FEATURES)}, and {name!r} is none of them"
            )


def loop_case(users: Sequence[Baseline], folder: Path, library: Path, plan: Plan) -> LoopCase:
    """The runs go in `folder`."""
    if sum(len(baseline.weights) for baseline in users) > MAX_POINTS:
        raise InputError(f"the references may have up to {MAX_POINTS:,} rows together")
    baselines, weights = list(users), [1 / len(users)] * len(users)
    if plan.channel_weight:
        baselines.insert(0, guard(users[0].folder.parent, library))  # it fails soonest
        weights.insert(0, plan.channel_weight)
    gradient, features = _typical_inputs(users)
    # Written into the formulas, a guess's factor would push its b against the limits.
    k_ratio = plan.guesses[0].k_ratio if plan.guesses else 1.0
    guessed = [over_sst(guess, k_ratio) for guess in plan.guesses]
    tensors, variables = _basis(np.split(gradient, len(users)), plan, guessed)
    invariants = [name for name in variables if name in INVARIANTS]
    scalars, basis = pope_basis(gradient, 1.0, invariants, tensors)
    points = dict(zip(invariants, scalars.T, strict=True)) | features
    reach = max(reach_for(_scaled(baseline)[baseline.inside], WIDENING) for baseline in baselines)
    ranges = {name: invariant_range(name, reach) for name in invariants} | FEATURES

    joining = 3 * len(tensors) - 1  # the nodes of the sum that are no coefficient's
    guesses = [{name: str(g.terms.get(name, 0)) for name in tensors} for g in guessed]
    guesses += first_guesses({name: points[name] for name in variables}, tensors, basis, k_ratio)
    sizes = [sum(Formula.parse(g).size for g in guess.values()) for guess in guesses]
    room = (plan.max_size or max(MAX_SIZE, joining + max(sizes))) - joining
    if room < (needed := max(sizes[: len(guessed) + 1])):
        raise InputError(f"--max-size must be at least {needed + joining} for this basis and guess")
    search = {
        "variables": variables,
        "outputs": [f"g{name[1:]}" for name in tensors],
        "ranges": {name: ranges[name] for name in variables},
        "points": {name: points[name] for name in variables},
        "guesses": [
            {f"g{name[1:]}": g for name, g in guess.items()}
            for guess, size in zip(guesses, sizes, strict=True)
            if size <= room
        ],
        "operators": plan.operators or (None if plan.preset else OPERATORS),
        "max_size": room,
        "max_total_size": room,
        "irreducible": IRREDUCIBLE,
        "settings": plan.preset,
    }
    names = map(_case_name, range(len(baselines)))
    return LoopCase(
        path=folder,
        inputs=[],
        variables={},
        template=_template(baselines, folder),
        file=SOURCE,
        language="c",
        command=[compiling(), *(solving(library, name) for name in names)],
        folder=folder,
        search=search,
        jury=Jury.of(baselines, weights),
        reach=reach,
        k_ratio=k_ratio,
        channel_weight=plan.channel_weight,
        time_limit=float("inf"),
        **plan.keys,
    )


def _scaled(baseline: Baseline) -> Array:
    return baseline.solution.gradient * baseline.solution.time_scale[:, None, None]


def _typical_inputs(baselines: Sequence[Baseline]) -> tuple[Array, dict[str, Array]]:
    """The baselines' scaled gradients and features, drawn where the turbulence is."""
    rng, gradients, features = np.random.default_rng(0), [], []
    for baseline in baselines:
        odds = baseline.weights * baseline.solution.energy
        rows = rng.choice(len(odds), _POINTS, p=odds / odds.sum())
        gradients.append(_scaled(baseline)[rows])
        features.append([baseline.solution.features[name][rows] for name in FEATURES])
    return np.concatenate(gradients), dict(zip(FEATURES, np.hstack(features), strict=True))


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


def _template(baselines: Sequence[Baseline], folder: Path) -> Path:
    """Only links. They are relative to a run's folder, so the whole may be moved."""
    names = " ".join(baseline.folder.name for baseline in baselines).encode()
    template = baselines[0].folder.with_name(f"run-{hashlib.sha256(names).hexdigest()[:16]}")
    if not template.is_dir():
        with tempfile.TemporaryDirectory(dir=template.parent) as name:
            for k, baseline in enumerate(baselines):
                baseline.link(Path(name, "run", _case_name(k)), folder / "runs" / "1" / "case")
            shutil.move(Path(name, "run"), template)
    return template
