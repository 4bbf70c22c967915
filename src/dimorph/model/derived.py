"""Quantities that follow from the constants, such as a half-life, with their profile intervals.

A model keeps no rows. Without them, the likelihood is rebuilt from each constant's own interval:
on the scales that make those symmetric, it is close to normal (Bates and Watts 1988, appendix 6).
"""

import math
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import count
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.grouped import label
from dimorph.formula.parser import define, names_in, parse, within_limits
from dimorph.formula.text import NAME, quoted, unquoted
from dimorph.formula.tree import Node, variable, with_each_leaf
from dimorph.io.files import about
from dimorph.model.model import Constant, KeptRows, Model

PROFILE_LEVEL = 0.95  # of the constants' own intervals
RADII = 8  # steps from the estimate out to an end of its interval
SHARES = (1, 0.5, 0.5, 1)  # of a Gauss-Newton step, that are taken in turn at each of them
ENDLESS = 1e9  # standard errors, beyond which an end counts as infinite
SYMMETRIC = 2e-3  # an interval that is within this share of the linear one is linear
STEP = 1e-3  # standard deviations, for a slope
MOST_ON_ROWS = 24  # constants, for a profile on the rows themselves
MOST_LISTED = 40  # in a message
AGREES = 0.05  # the most by which the rows' slope and curvature may differ from the fit's
# K['a'] or K[a]: name, quote, label
_INDEXED = re.compile(rf"""({NAME})\s*\[\s*(['"]?)(.*?)\2\s*\]""")
_LOGARITHMS = [define(f"log{base}(x) = log(x)/log({base})") for base in (2, 10)]

Function = Callable[[NDArray], NDArray]  # of a point in each row


class Joint(NamedTuple):
    """Constants, and how they vary together."""

    constants: Sequence[Constant]
    modes: NDArray  # independent changes of them, of one standard deviation each
    freedom: float
    apart: NDArray | None = None  # marks the modes that stand for one in each group
    residuals: Function | None = None  # at each column of values
    caveat: str = ""  # a warning, for a quantity whose interval the rows would improve

    def root(self, places: list[int]) -> NDArray:
        """Returns a square root of the covariance of these constants."""
        modes = self.modes[:, places]
        if self.apart is not None:
            # Groups are independent, so such a mode becomes one for each, which moves only its own.
            groups = np.array([self.constants[place].group for place in places], object)
            each = [modes[self.apart] * (groups == group) for group in sorted({*groups} - {None})]
            modes = np.concatenate([modes[~self.apart], *each])
        # The covariance is modes.T @ modes, which for modes = Q @ R is R.T @ R.
        return np.asarray(np.linalg.qr(modes, "r"))


def student(freedom: float, level: float) -> float:
    """Returns the t within which this share of Student's distribution lies."""
    from scipy.special import stdtrit

    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"an interval's level lies between 0 and 1, such as 0.95, not {level!r}")
    return float(stdtrit(freedom, (1 + level) / 2))


def unused_names(taken: Collection[str]) -> Iterator[str]:
    """Yields c1, c2 and so on, as far as they are not taken."""
    return (name for k in count(1) if (name := f"c{k}") not in taken)


def with_names(constants: Sequence[Constant], taken: Collection[str] = ()) -> list[Constant]:
    """Calls the constants that the search brought in c1, c2 and so on."""
    names = unused_names({*taken, *(constant.name for constant in constants)})
    return [c._replace(name=next(names)) if c.name == "" else c for c in constants]


def derive(
    model: Model, text: str, level: float = PROFILE_LEVEL, rows: KeptRows | None = None
) -> list[Constant]:
    """Estimates a formula of the model's constants, in which K['a'] is one group's value."""
    entry = model.entry()
    freedom = model.required_rivals()[0].freedom
    if not entry.intervals:
        raise InputError("this model was saved without its constants' intervals: refit it")
    constants = with_names(entry.constants, model.training.variables)
    modes = np.reshape(entry.modes, (len(entry.modes), len(constants)))
    apart: Any = None
    if len(entry.formula.by_partition) == 1:
        # These modes move no shared constant.
        apart = ~modes[:, [constant.group is None for constant in constants]].any(axis=1)
    residuals = None
    if rows and len(constants) <= MOST_ON_ROWS:
        residuals = partial(_residuals, model, rows)
    caveat = ""
    if not rows and not model.training.basis:
        caveat = "a loaded model has no rows, so this interval is approximate: give derive X and y"
    return estimate(text, Joint(constants, modes, freedom, apart, residuals, caveat), level)


def _residuals(model: Model, rows: KeptRows, constants: NDArray) -> NDArray:
    """Returns the residuals in units of the noise, for each column of values of the constants."""
    formula = model.formula()
    codes = formula.codes(rows.labels)
    # `constants` has a row for each shared one, and then a row for each group of each other one.
    first = shared = len(formula.form.constants)
    columns = list(rows.X.T)
    for groups, values in formula.by_group.values():
        columns.append(constants[first + codes[groups]].T)
        first += len(values)
    tree = with_each_leaf(formula.tree, {k: variable(len(columns) + k) for k in range(shared)})
    # All become variables of the tree, whose values are then (sets of constants, rows).
    predicted = model.noise.median(evaluate(tree, [*columns, *constants[:shared, :, None]]))
    return model.noise.deviations(predicted, rows.y) * np.sqrt(rows.weights) * ~rows.outlier


@np.errstate(all="ignore")
def estimate(text: str, joint: Joint, level: float = PROFILE_LEVEL) -> list[Constant]:
    """Returns one result, or one for each group if the text leaves some constant's group open."""
    known: dict[str, dict[str | None, int]] = {}  # each constant's place, by its name and group
    for place, (name, group, *_) in enumerate(joint.constants):
        known.setdefault(name, {})[group] = place
        if group is not None:
            known[f"{name}[{group}]"] = {None: place}
    with about(f"cannot derive {text!r:.80}"):
        plain = _INDEXED.sub(_as_one_name, within_limits(text))
        tree, used = parse(plain, names_in(plain), _LOGARITHMS)
        for name in used:
            if name not in known:
                names = ", ".join([*filter(None, known)][:MOST_LISTED])
                raise InputError(f"there is no constant {name!r}; they are {names}")
        partitions = {tuple(known[name]) for name in used if None not in known[name]}
        if len(partitions) > 1 or not used:
            raise InputError("it needs constants, of which those by group have the same groups")
    critical = student(joint.freedom, level)
    if joint.caveat and len(used) > 1:
        warnings.warn(joint.caveat, stacklevel=5)
    results = []
    for group in partitions.pop() if partitions else [None]:
        places = [known[name][group if group in known[name] else None] for name in used]
        value, error, *ends = map(float, _profiled(tree, joint, places, critical))
        results.append(Constant(text, group, value, error, "", *ends))
    return results


def _as_one_name(indexed: re.Match) -> str:
    """Writes K['a'] so that the parser takes it for a variable."""
    return quoted(f"{unquoted(indexed[1])}[{label(indexed[3])}]")


class _Normalized:
    """Some constants as functions of independent standard normal variables z."""

    def __init__(self, joint: Joint, places: list[int]) -> None:
        """Chooses each constant's scale so that its interval's ends lie at Student's ±t."""
        self.values, errors, *ends = np.array([joint.constants[k].figures for k in places]).T
        # Each constant counts on a linear or a logarithmic scale, whichever is more symmetric.
        linear = ends - self.values  # two rows: the way to the lower end, and to the upper
        logarithmic = np.log(ends / self.values)
        critical = student(joint.freedom, PROFILE_LEVEL) * np.array([[-1], [1]])
        is_linear = (np.abs(linear / (critical * errors) - 1) < SYMMETRIC).all(axis=0)
        self.by_ratio = (_skew(*logarithmic) < _skew(*linear)) & ~is_linear
        self.errors = np.where(self.by_ratio, errors / self.values, errors)
        # What is left of the skew is the k of t/(1 - k*t), which meets the interval on each side.
        bends = 1 / critical - self.errors / np.where(self.by_ratio, logarithmic, linear)
        self.bends = np.where(is_linear, 0.0, bends)
        root = joint.root(places)
        self.directions = np.nan_to_num(root / np.hypot.reduce(root, axis=0, initial=0))

    def __call__(self, z: NDArray) -> NDArray:
        """Returns a column of the constants for each row of z."""
        t = z @ self.directions  # each constant's distance from its estimate, in standard errors
        bends = np.where(t < 0, *self.bends)
        # The floor keeps the move on its own side beyond the pole of t/(1 - k*t).
        moves = np.nan_to_num(self.errors * t / np.fmax(1 - bends * t, 1e-12))
        return np.where(self.by_ratio, self.values * np.exp(moves), self.values + moves).T


def _skew(down: NDArray, up: NDArray) -> NDArray:
    """Returns how unequal the ways down and up to an interval's ends are, which is 0 if equal."""
    return np.abs(np.log(-down / up))


def _profiled(tree: Node, joint: Joint, places: list[int], critical: float) -> list[float]:
    """Returns the value, standard error and ends of a tree whose variables are these constants."""
    on_rows = joint.residuals if len(places) > 1 else None  # a lone constant has its profile
    moving = list(range(len(joint.constants))) if on_rows else places
    columns = list(map(moving.index, places))
    constants = _Normalized(joint, moving)
    centre = np.zeros(len(constants.directions))

    def quantity(z: NDArray) -> NDArray:
        """Evaluates the tree at each row of z."""
        return evaluate(tree, constants(z)[columns])

    value, slopes = _with_slopes(quantity, centre)
    error = math.hypot(*slopes)  # the delta method, as the z are independent with variance 1
    if any(math.isnan(joint.constants[place].low) for place in places):
        error = math.nan
    if not 0 < error < math.inf:
        end = math.nan if error else value  # an exact value is its own interval
        return [value, error, end, end]
    # Without rows, the residuals are z itself, and the deviance is the square of its length.
    residuals = _standardized(lambda z: on_rows(constants(z)), centre) if on_rows else np.asarray
    ends = [_end(quantity, residuals, centre, radius, error) for radius in (-critical, critical)]
    return [value, error, *ends]


def _standardized(residuals: Function, centre: NDArray) -> Function:
    """Scales the residuals so that the rise in the sum of their squares is the deviance.

    Unless least squares on them has the fit's optimum and its errors, z itself stands for them.
    """
    at_optimum, slopes = _with_slopes(residuals, centre)
    unit = np.hypot.reduce(slopes[0])
    # With the Jacobian J and the residuals r, this is [J'J, J'r], which should be [identity, 0].
    products = slopes @ np.c_[slopes.T, at_optimum] / unit**2
    is_the_fit = np.allclose(products, np.eye(*products.shape), 0, AGREES)
    return (lambda z: residuals(z) / unit) if is_the_fit else np.asarray


def _end(quantity: Function, residuals: Function, z: NDArray, radius: float, error: float) -> float:
    """Returns the quantity's greatest value within the radius, or its least for a negative one.

    The radius is the root of the deviance. Each step goes to that extreme of the linearized fit
    (Venzon and Moolgavkar 1988).
    """
    sign = math.copysign(1, radius)
    least_sum = np.sum(residuals(z[None]) ** 2)
    best = value = quantity(z[None]).item()
    for distance in np.linspace(0, radius, RADII + 1)[1:]:
        for share in SHARES:
            gradient = sign * _with_slopes(quantity, z)[1] / error
            if gradient @ z < 0:  # it has passed its extreme
                return best
            if not gradient.any():
                break
            misfits, jacobian = map(np.nan_to_num, _with_slopes(residuals, z))
            inverse = np.linalg.pinv(jacobian)
            # The Gauss-Newton step goes to the linearized fit's optimum. From there, the deviance
            # that is left is spent along inv(J'J) @ gradient, where the quantity gains most.
            to_optimum = -misfits @ inverse
            spare = distance**2 + least_sum - np.sum((misfits + to_optimum @ jacobian) ** 2)
            uphill = inverse @ gradient
            outward = np.sqrt(max(spare, 0)) * uphill / np.hypot.reduce(uphill) @ inverse
            z = z + share * (to_optimum + outward)
        best = quantity(z[None]).item()
        if not (0 <= sign * (best - value) < ENDLESS * error and np.isfinite(z).all()):
            return sign * math.inf  # it has met a pole, or the end of its domain
    return best


def _with_slopes(function: Function, z: NDArray) -> tuple[Any, NDArray]:
    """Returns the value at z, and by central differences a row of slopes for each variable."""
    steps = STEP * np.eye(len(z))
    values = function(np.vstack([z, z + steps, z - steps]))
    above, below = np.split(values[1:], 2)
    return values[0], (above - below) / (2 * STEP)
