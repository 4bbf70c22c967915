"""What a search in the loop varies, and the closures that it runs first."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dimorph.blackbox.genes import round_tree
from dimorph.errors import InputError
from dimorph.formula.algebra.simplify import simplify
from dimorph.formula.formula import Formula
from dimorph.formula.operator_sets import ARITHMETIC
from dimorph.formula.tree import operators_in
from dimorph.model.model import root_mean_square
from dimorph.options import Options
from dimorph.settings import resolve_settings
from dimorph.turbulence.domain import invariant_range
from dimorph.turbulence.model import Closure
from dimorph.turbulence.openfoam.export import FEATURES
from dimorph.turbulence.tensors import (
    BY_COEFFICIENT,
    C_MU,
    INVARIANTS,
    SHIELD,
    TENSORS,
    Array,
    coefficient,
    pope_basis,
)
from dimorph.turbulence.training import needed_basis

SIZE_EACH = 20  # the default limit on the whole sum, for each of its coefficients
OPERATORS = ("+", "-", "*")  # with division or squares, blends lean on huge terms that cancel
IRREDUCIBLE = 0.95  # most of a good closure's error is that of SST's transport equations
SEPARATED = 0.05  # the least mean shield of a flow that has left its wall
STEP = 0.15  # of Boussinesq's b
FRICTION = 8  # how much more the eddy viscosity matters in an attached layer
QUADRATIC = -0.016  # QCR2000's g2 in a logarithmic layer
ROUNDING = 1e-4  # of the numbers in the first runs

Cells = np.ndarray  # with the fields of a solution's
Texts = dict[str, str]  # a closure's coefficients, by names such as g1


@dataclass
class Plan:
    """What the user may ask. Without tensors, invariants or features, the flows decide."""

    tensors: Sequence[str]
    invariants: Sequence[str]
    features: Sequence[str] | None
    production: bool
    guesses: Sequence[Closure]
    template: Texts  # in the variables, and in constants with any other names
    options: Options  # its operators, max_size and settings
    seed: int | None
    runs: int
    jobs: int | None

    def __post_init__(self) -> None:
        """Checks the plan now, since the baselines may take long."""
        resolve_settings(self.options.settings)
        self.in_template = {n for g in self.template.values() for n in Formula.parse(g).variables}
        self.constants = self.in_template - {*INVARIANTS, *FEATURES}
        if self.template and (self.guesses or not self.constants):
            raise InputError("a template needs constants with names, such as c1, and no --guess")
        guessed = [name for guess in self.guesses for name in guess.used_features]
        if unknown := [name for name in [*(self.features or ()), *guessed] if name not in FEATURES]:
            raise InputError(
                f"in the loop, the features are {', '.join(FEATURES)}, and {unknown[0]!r} is none "
                "of them"
            )
        # Written into the formulas, a guess's factor would push its b against the limits.
        self.k_ratio = self.guesses[0].k_ratio if self.guesses else 1.0

    def names(self, flows: Sequence[Cells]) -> set[str]:
        """Returns the coefficients and the variables to search with, for the user's flows.

        Runs are too few for more than T1 and T2. In a shear flow, T3 and T4 act just as T2 does.
        """
        if self.template:
            return {"I1", *self.template, *self.in_template}
        tensors, invariants = needed_basis([*map(scaled, flows)], self.tensors, self.invariants)
        names = {"g1", *map(coefficient, self.tensors or {*tensors} & {"T2"})}
        names.update(self.invariants or {*invariants} & {"I1", "I2"})
        features = ["viscous"]  # the invariants cannot tell a wall layer from the core
        if any(cells[SHIELD].mean() > SEPARATED for cells in flows):
            features += "near_wall", "vortex", SHIELD
            if self.production:
                names.add("gk")
        names.update(features if self.features is None else self.features)
        for guess in self.guesses:
            names.update(map(coefficient, guess.terms), guess.used_variables)
        return names

    def first_runs(self, points: dict[str, Array], effects: dict[str, Array]) -> list[Texts]:
        """Returns the closures to run first.

        Without a template, they are the guesses, SST, and a start with a term added in each
        variable. `effects` says what a unit of each coefficient does at each point.
        """
        if self.template:
            if len(steps := _steps(self.template, points, effects)) <= len(self.constants):
                raise InputError(
                    f"each of the template's constants, {', '.join(sorted(self.constants))}, must "
                    f"act while the others are 0; the features are {', '.join(FEATURES)}"
                )
            return steps
        sst = dict.fromkeys(effects, "0") | {"g1": f"{-C_MU / self.k_ratio:.4g}"}
        given = [sst | over_sst(guess, self.k_ratio) for guess in self.guesses]
        start = given[0] if given else sst | {"g2": str(QUADRATIC)}
        # Such as "-0.09 + g1 + g1_I1*I1", whose new constants g1 and g1_I1 `_steps` moves in turn
        widened = {
            name: f"{start[name]} + {name}" + "".join(f" + {name}_{v}*{v}" for v in points)
            for name in effects
        }
        return [*given, sst, *map(_simplified, _steps(widened, points, effects))]

    def search(self, names: set[str], cells: Cells, reach: float) -> dict[str, Any]:
        """Returns the arguments of `Search`, which compares formulas in these cells."""
        invariants = [name for name in INVARIANTS if name in names]
        scalars, _ = pope_basis(scaled(cells), 1.0, invariants, ())
        points = dict(zip(invariants, scalars.T, strict=True))
        points |= {name: cells[name] for name in FEATURES if name in names}
        ranges: dict[str, Sequence[float]] = dict.fromkeys(points, (0, 1))
        ranges |= {name: invariant_range(name, reach) for name in invariants}
        effects = self._effects(names, cells)
        guesses = self.first_runs(points, effects)

        # Each term adds its tensor and a *, and a + stands between two terms.
        joining = 3 * len(effects) - 1  # the nodes of the sum that are no coefficient's
        usual = max(SIZE_EACH * len(effects), joining + max(map(_size, guesses)))
        room = (self.options.max_size or usual) - joining
        needed = max(map(_size, guesses[: len(self.guesses) + 1]))  # by the user's, and by SST
        if room < needed:
            raise InputError(f"--max-size must be at least {needed + joining} for this start")
        return {
            "variables": list(points),
            "outputs": list(effects),
            "ranges": ranges,
            "points": points,
            "guesses": [guess for guess in guesses if _size(guess) <= room],
            "template": self.template or None,
            "operators": self.options.operators or (None if self.options.settings else OPERATORS),
            "max_size": room,
            "max_total_size": room,
            "irreducible": IRREDUCIBLE,
            "settings": self.options.settings,
        }

    def _effects(self, names: set[str], cells: Cells) -> dict[str, Array]:
        """Returns what a unit of each coefficient does in a cell, as a share of Boussinesq's b."""
        _, basis = pope_basis(scaled(cells), 1.0)
        sizes = np.linalg.norm(basis, axis=(2, 3)).T
        norms = dict(zip(map(coefficient, TENSORS), sizes, strict=True))
        boussinesq = C_MU * root_mean_square(norms["g1"]) / self.k_ratio
        # The production's correction acts as an eddy viscosity does, but only as far as the shield.
        norms["gk"] = C_MU * norms["g1"] * cells[SHIELD]
        norms["g1"] *= np.where(cells[SHIELD] > 0, 1, FRICTION)
        return {name: norms[name] / boussinesq for name in BY_COEFFICIENT if name in names}


def scaled(cells: Cells) -> Array:
    """Returns each cell's gradient times its time scale."""
    return cells["gradient"] * cells["time_scale"][:, None, None]


def over_sst(closure: Closure, k_ratio: float) -> Texts:
    """Returns a guess for a search with this `k_ratio`. Its least viscosity goes into g1."""
    texts = {"g1": "0"}
    for element, g in closure.terms.items():
        factor = closure.k_ratio / k_ratio if element in TENSORS else 1
        texts[coefficient(element)] = f"{factor}*({g})"
    if closure.least_viscosity:
        texts["g1"] = f"min({texts['g1']}, {-C_MU * closure.least_viscosity / k_ratio!r})"
    return _simplified(texts)


def _steps(template: Texts, points: dict[str, Array], effects: dict[str, Array]) -> list[Texts]:
    """Returns the template with all its constants 0, and then with each one moved.

    Random formulas would be far too large, and fail. These give blending its first slopes.
    """

    def filled(moved: str = "", value: float = 0) -> Texts:
        """Returns the template with one constant at this value, and the others at 0."""

        def number(word: re.Match) -> str:
            return word[0] if word[0] in points else f"({value if word[0] == moved else 0:.2g})"

        # The pattern finds each name with no bracket after it: a variable or a constant.
        return {name: re.sub(r"\b[A-Za-z_]\w*\b(?!\()", number, g) for name, g in template.items()}

    def values(text: str) -> Array:
        return Formula.parse(text)(points)

    steps = [filled()]
    for name, g in template.items():
        for constant in [word for word in Formula.parse(g).variables if word not in points]:
            change = effects[name] * (values(filled(constant, 1)[name]) - values(steps[0][name]))
            if size := root_mean_square(change):
                # More eddy viscosity is safer than less, and so are more k and less normal stress.
                step = np.copysign(STEP / size, change.mean())  # it changes b by STEP, in RMS
                steps.append(filled(constant, -step if name == "g1" else step))
    return steps


def _size(texts: Texts) -> int:
    """Returns the count of nodes in all the coefficients."""
    return sum(Formula.parse(g).size for g in texts.values())


def _simplified(texts: Texts) -> Texts:
    """Returns the coefficients simplified and rounded."""
    simple = {}
    for name, text in texts.items():
        g = Formula.parse(text)
        tree = simplify(g.tree, {*ARITHMETIC, *operators_in(g.tree)})
        simple[name] = str(Formula(round_tree(tree, ROUNDING), g.variables))
    return simple
