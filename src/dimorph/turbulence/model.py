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
from dimorph.model.model import Entry, Model, Run, Training
from dimorph.model.model_file import load, save
from dimorph.model.result import Result
from dimorph.turbulence import limiter
from dimorph.turbulence.export import Routine, conventions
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
            object.__setattr__(self, "coefficients", widened)  # as the dataclass is frozen
        for name, value in self.settings.items():
            least = 0 if name == "least_viscosity" else 1e-300
            valid = isinstance(value, int | float) and least <= value < _UNBOUNDED
            if not valid and (name, value) != ("reach", None):
                raise InputError(f"a closure's {name} must be a positive number, not {value!r:.40}")
            object.__setattr__(self, name, None if value is None else float(value))

    @classmethod
    def load(cls, path: PathLike, size: int | None = None) -> Closure:
        """Returns the chosen closure of a model file, or the front's closure of this size.

        The names "sst" and "qcr2000" stand for those closures.
        """
        return cls.of(load_or_standard(path).models[0], size)

    @classmethod
    def of(cls, model: Model, size: int | None = None) -> Closure:
        """Returns the chosen closure of a model, or the front's closure of this size."""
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
        """The invariants and features that the coefficients may use."""
        return next(iter(self.coefficients.values())).variables

    @property
    def features(self) -> list[str]:
        """The variables that are no invariants."""
        return [name for name in self.variables if name not in INVARIANTS]

    @property
    def terms(self) -> dict[str, Formula]:
        """The coefficients that are not zero."""
        return {name: g for name, g in self.coefficients.items() if g.tree != ZERO}

    @property
    def tensors(self) -> list[str]:
        """The tensors whose coefficients are not zero."""
        return [name for name in self.terms if name in TENSORS]

    @property
    def used_variables(self) -> list[str]:
        """The variables that the closure needs."""
        used = {name for formula in self.terms.values() for name in formula.used_variables}
        if PRODUCTION in self.terms:
            used.add(SHIELD)
        return [name for name in self.variables if name in used]

    @property
    def used_features(self) -> list[str]:
        """The features that the closure needs."""
        return [name for name in self.used_variables if name not in INVARIANTS]

    def inputs(
        self, gradient: ArrayLike, time_scale: ArrayLike, features: Mapping[str, ArrayLike]
    ) -> dict[str, Array]:
        """Returns the values of the variables that are used. An idle feature may be absent."""
        invariants = [name for name in self.used_variables if name in INVARIANTS]
        scalars, _ = pope_basis(gradient, time_scale, invariants, ())
        if scalars.ndim != 2:
            raise InputError(f"the gradient must have shape (n, 3, 3), not {np.shape(gradient)}")
        values = dict(zip(invariants, scalars.T, strict=True))
        for name in self.used_features:
            if name not in features or np.shape(features[name]) not in ((), (len(scalars),)):
                raise InputError(f"the closure needs the feature {name!r} at each point")
            values[name] = np.full(len(scalars), features[name], float)
        return values

    @np.errstate(all="ignore")
    def predict(
        self,
        gradient: ArrayLike,
        time_scale: ArrayLike,
        features: Mapping[str, ArrayLike] | None = None,
    ) -> Array:
        """Returns b, of shape (n, 3, 3). `gradient[n, i, j]` is ∂Uᵢ/∂xⱼ at point n."""
        scaled = scaled_gradient(gradient, time_scale, self.reach)
        values = self.inputs(scaled, 1.0, {} if features is None else features)
        _, basis = pope_basis(scaled, 1.0, (), self.tensors)
        b = np.zeros_like(scaled)
        for j, name in enumerate(self.tensors):
            b += self.terms[name](values).reshape(-1, 1, 1) * basis[:, j]
        return limiter.admissible(b, strain(scaled)) if self.reach else b

    def production(
        self, gradient: ArrayLike, time_scale: ArrayLike, features: Mapping[str, ArrayLike]
    ) -> Array:
        """Returns the share by which the production of k grows at each point."""
        scaled = scaled_gradient(gradient, time_scale, self.reach)
        values = self.inputs(scaled, 1.0, features)
        if PRODUCTION not in self.terms:
            return np.zeros(len(scaled))
        gk = self.terms[PRODUCTION](values)
        return values[SHIELD] * gk.clip(limiter.LEAST_GK, limiter.MOST_GK)

    def export(self, to: str = "text", name: str = "formula") -> str:
        """Returns one routine in c, fortran or python, or the formulas as text or latex."""
        language = str(to).lower()
        if language == "text":
            return self._text(["", *conventions(self.terms, self.reach)])
        if language == "latex":
            stress = {name: g for name, g in self.coefficients.items() if name in TENSORS}
            lines = [f"b = {weighted_sum(stress).export('latex') if stress else 0}"]
            if PRODUCTION in self.terms:
                lines.append(rf"\quad g_k = {self.terms[PRODUCTION].export('latex')}")
            return "\n".join([*lines, *(f"% {line}" for line in self.remarks)])
        if language not in ("python", "c", "fortran"):
            raise InputError(
                f"cannot export a closure to {to!r}; choose from text, latex, python, c, fortran, "
                "or openfoam with `dimorph export`"
            )
        return getattr(Routine(self.terms, self.variables, name, self.reach), language)()

    @property
    def equations(self) -> dict[str, Formula]:
        """The formulas for b and its coefficients, by their left sides."""
        total = " + ".join(f"{coefficient(name)}*{name}" for name in self.tensors) or "0"
        return {"b": Formula.parse(total)} | {coefficient(n): g for n, g in self.terms.items()}

    @property
    def remarks(self) -> list[str]:
        """The lines that state its limits, and its settings in OpenFOAM."""
        lines = limiter.in_words(self.reach, PRODUCTION in self.terms)
        if self.k_ratio != 1 or self.least_viscosity:
            lines.append(
                f"In OpenFOAM: kRatio {self.k_ratio:g}, leastViscosity {self.least_viscosity:g}."
            )
        return lines

    def _text(self, lines: list[str]) -> str:
        """Returns the equations, followed by these lines."""
        return "\n".join([*(f"{left} = {right}" for left, right in self.equations.items()), *lines])

    def __str__(self) -> str:
        return self._text(self.remarks)

    def entry(self, loss: float) -> Entry:
        """Returns the closure as a row of a model's front."""
        return Entry(tuple(self.coefficients.values()), loss, (), None, tuple(self.coefficients))

    def model(self) -> Model:
        """Returns the closure as a model with no data, no search, and no other on its front."""
        ranges = ((-_UNBOUNDED, _UNBOUNDED),) * len(self.variables)
        entry = self.entry(0.0)
        # Its variables are named, and it has 0 rows and a spread of 1.
        training = Training("b", self.variables, True, ranges, 0, 1.0, self.settings, entry.basis)
        return Model(
            training, (entry,), 0, {"seed": 0}, Run(0, 0.0, "evaluations", 0, ()), kind="closure"
        )

    def save(self, path: PathLike) -> None:
        """Writes a model file, for `dimorph export`, `dimorph predict` and `--guess`."""
        save(self.model(), path)


_BOUSSINESQ = Formula.parse("-0.09", ["I1", "I2"])
_SPALART = Formula.parse("-0.054/sqrt(I1 - I2 + 1e-20)")  # Int. J. Heat Fluid Flow 21 (2000)
SST = Closure({"T1": _BOUSSINESQ})
STANDARD = {"sst": SST, "qcr2000": Closure({"T1": _BOUSSINESQ, "T2": _SPALART})}


def load_or_standard(path: PathLike) -> Result:
    """Reads a model file. Where there is none, a standard closure's name stands for that."""
    closure = STANDARD.get(str(path).lower())
    return load(path) if closure is None or Path(path).is_file() else Result.of(closure.model())
