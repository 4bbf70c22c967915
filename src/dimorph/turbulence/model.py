"""A closure as a value: from the velocity gradient and the time scale to the anisotropy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.formula.linear import weighted_sum
from dimorph.formula.tree import ZERO
from dimorph.io.files import PathLike
from dimorph.model.basis_rows import combine
from dimorph.model.model import Entry, Model, Run, Training
from dimorph.model.model_file import load, save
from dimorph.model.result import Result
from dimorph.turbulence import limiter
from dimorph.turbulence.export import WRITERS, Routine, conventions
from dimorph.turbulence.tensors import (
    ELEMENTS,
    INVARIANTS,
    PRODUCTION,
    SHIELD,
    TENSORS,
    Array,
    coefficient,
    pope_basis,
    scaled_gradient,
    strain,
)

_UNBOUNDED = 1e300
_SETTINGS = ("reach", "k_ratio", "least_viscosity")


@dataclass(frozen=True)
class Closure:
    """b is the sum of each of Pope's tensors, such as "T1", times its coefficient.

    The coefficients share their variables. Any but the invariants I1 to I5 is a feature. With a
    `reach`, which is the largest scaled gradient that the formulas see, the sum is also limited.

    The coefficient of "Pk", if there is one, corrects the production of k. The feature `shield`
    is then among the variables.

    Over k-ω SST, the stress is `k_ratio` times that of the solver's k, and the eddy viscosity is
    at least `least_viscosity` times SST's.
    """

    coefficients: Mapping[str, Formula]
    reach: float | None = None
    k_ratio: float = 1.0
    least_viscosity: float = 0.0

    def __post_init__(self) -> None:
        if unknown := [name for name in self.coefficients if name not in ELEMENTS]:
            raise InputError(f"{unknown[0]!r} is not one of Pope's tensors, T1 to T10, nor Pk")
        if len({formula.variables for formula in self.coefficients.values()}) != 1:
            raise InputError("a closure needs coefficients that all have the same variables")
        if PRODUCTION in self.coefficients and SHIELD not in self.variables:
            variables = (*self.variables, SHIELD)
            widened = {name: Formula(g.tree, variables) for name, g in self.coefficients.items()}
            object.__setattr__(self, "coefficients", widened)
        for name, value in self.settings.items():
            least = 0 if name == "least_viscosity" else 1e-300
            valid = isinstance(value, int | float) and least <= value < _UNBOUNDED
            if not valid and (name, value) != ("reach", None):
                raise InputError(f"a closure's {name} must be a positive number, not {value!r:.40}")
            object.__setattr__(self, name, None if value is None else float(value))

    @classmethod
    def load(cls, path: PathLike, size: int | None = None) -> Closure:
        """The chosen closure of a model file, or the front's closure of this size.

        The names "sst" and "qcr2000" stand for those closures.
        """
        return cls.of(load_or_standard(path).models[0], size)

    @classmethod
    def of(cls, model: Model, size: int | None = None) -> Closure:
        if model.kind != "closure":
            raise InputError("the model is not a closure; `dimorph closure --out` writes one")
        coefficients = dict(zip(model.training.basis, model.entry(size).formulas, strict=True))
        source = model.training.source
        return cls(coefficients, **{name: source[name] for name in _SETTINGS if name in source})

    @property
    def settings(self) -> dict[str, float | None]:
        """What a model file keeps beside the formulas."""
        return {name: getattr(self, name) for name in _SETTINGS}

    @property
    def variables(self) -> tuple[str, ...]:
        return next(iter(self.coefficients.values())).variables

    @property
    def features(self) -> list[str]:
        return [name for name in self.variables if name not in INVARIANTS]

    @property
    def terms(self) -> dict[str, Formula]:
        """The coefficients that are not zero."""
        return {name: g for name, g in self.coefficients.items() if g.tree != ZERO}

    @property
    def tensors(self) -> list[str]:
        return [name for name in self.terms if name in TENSORS]

    @property
    def used_variables(self) -> list[str]:
        used = {name for formula in self.terms.values() for name in formula.used_variables}
        used |= {SHIELD} if PRODUCTION in self.terms else set()
        return [name for name in self.variables if name in used]

    @property
    def used_features(self) -> list[str]:
        return [name for name in self.used_variables if name not in INVARIANTS]

    def inputs(
        self, gradient: ArrayLike, time_scale: ArrayLike, features: Mapping[str, ArrayLike]
    ) -> tuple[Array, Array]:
        """The variables' values, and those of `tensors`. An idle feature may be absent."""
        invariants = [name for name in self.variables if name in INVARIANTS]
        values, tensors = pope_basis(gradient, time_scale, invariants, self.tensors)
        if values.ndim != 2:
            raise InputError(f"the gradient must have shape (n, 3, 3), not {np.shape(gradient)}")
        X = np.zeros((len(values), len(self.variables)))
        X[:, [*map(self.variables.index, invariants)]] = values
        for name in self.used_features:
            if name not in features or np.shape(features[name]) not in ((), (len(X),)):
                raise InputError(f"the closure needs the feature {name!r} at each point")
            X[:, self.variables.index(name)] = features[name]
        return X, tensors

    def predict(
        self,
        gradient: ArrayLike,
        time_scale: ArrayLike,
        features: Mapping[str, ArrayLike] | None = None,
    ) -> Array:
        """b, of shape (n, 3, 3). `gradient[n, i, j]` is ∂Uᵢ/∂xⱼ at point n."""
        scaled = scaled_gradient(gradient, time_scale, self.reach)
        inputs = self.inputs(scaled, 1.0, {} if features is None else features)
        b = combine([self.terms[name] for name in self.tensors], *inputs)
        return limiter.admissible(b, strain(scaled)) if self.reach else b

    def production(
        self, gradient: ArrayLike, time_scale: ArrayLike, features: Mapping[str, ArrayLike]
    ) -> Array:
        """The share by which the production of k grows at each point."""
        X, _ = self.inputs(scaled_gradient(gradient, time_scale, self.reach), 1.0, features)
        if PRODUCTION not in self.terms:
            return np.zeros(len(X))
        gk = np.clip(self.terms[PRODUCTION](X), limiter.LEAST_GK, limiter.MOST_GK)
        return X[:, self.variables.index(SHIELD)] * gk

    def export(self, to: str = "text", name: str = "formula") -> str:
        """One routine in c, fortran or python, or the formulas as text or latex."""
        language = str(to).lower()
        if language == "text":
            return self._with(["", *conventions(self.terms, self.reach)])
        if language == "latex":
            stress = {name: g for name, g in self.coefficients.items() if name in TENSORS}
            lines = [f"b = {weighted_sum(stress).export('latex') if stress else 0}"]
            if PRODUCTION in self.terms:
                lines.append(rf"\quad g_k = {self.terms[PRODUCTION].export('latex')}")
            return "\n".join([*lines, *(f"% {line}" for line in self.remarks)])
        if language not in WRITERS:
            raise InputError(
                f"cannot export a closure to {to!r}; choose from text, latex, python, c, fortran, "
                "or openfoam with `dimorph export`"
            )
        return WRITERS[language](Routine(self.terms, self.variables, name, self.reach))

    @property
    def equations(self) -> dict[str, Formula]:
        """By their left sides: b, and its coefficients."""
        total = " + ".join(f"{coefficient(name)}*{name}" for name in self.tensors) or "0"
        return {"b": Formula.parse(total)} | {coefficient(n): g for n, g in self.terms.items()}

    @property
    def remarks(self) -> list[str]:
        lines = limiter.in_words(self.reach, PRODUCTION in self.terms)
        if self.k_ratio != 1 or self.least_viscosity:
            lines.append(
                f"In OpenFOAM: kRatio {self.k_ratio:g}, leastViscosity {self.least_viscosity:g}."
            )
        return lines

    def _with(self, lines: list[str]) -> str:
        return "\n".join([*(f"{left} = {right}" for left, right in self.equations.items()), *lines])

    def __str__(self) -> str:
        return self._with(self.remarks)

    def entry(self, loss: float) -> Entry:
        return Entry(tuple(self.coefficients.values()), loss, (), None, tuple(self.coefficients))

    def model(self) -> Model:
        """With no data, no search, and no other closure on its front."""
        ranges = ((-_UNBOUNDED, _UNBOUNDED),) * len(self.variables)
        entry, run = self.entry(0.0), Run(0, 0.0, "evaluations", 0, ())
        training = Training("b", self.variables, True, ranges, 0, 1.0, self.settings, entry.basis)
        return Model(training, (entry,), 0, {"seed": 0}, run, kind="closure")

    def save(self, path: PathLike) -> None:
        """As a model file, for `dimorph export`, `dimorph predict` and `--guess`."""
        save(self.model(), path)


STANDARD = {
    name: Closure({tensor: Formula.parse(g, ["I1", "I2"]) for tensor, g in texts.items()})
    for name, texts in {
        "sst": {"T1": "-0.09"},
        "qcr2000": {"T1": "-0.09", "T2": "-0.054/sqrt(I1 - I2 + 1e-20)"},  # Spalart (2000)
    }.items()
}
SST = STANDARD["sst"]


def load_or_standard(path: PathLike) -> Result:
    """A model file. Where there is none, the name of a standard closure stands for that."""
    closure = STANDARD.get(str(path).lower())
    return load(path) if closure is None or Path(path).is_file() else Result.of(closure.model())
