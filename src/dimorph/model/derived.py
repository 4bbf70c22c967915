"""Quantities that follow from the constants, such as a half-life, with their intervals.

A model keeps no rows, so the likelihood is rebuilt from each constant's profile interval: on the
scales that make those symmetric, it is close to normal (Bates and Watts 1988, appendix 6).
"""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.grouped import label
from dimorph.formula.parser import define, parse, undefined
from dimorph.formula.text import NAME, quoted, unquoted
from dimorph.formula.tree import Node
from dimorph.model.model import Constant, Model

PROFILE_LEVEL = 0.95  # of the constants' own intervals
RADII = 8  # steps outward, each of which turns toward the steepest slope
TURNS = 3
ENDLESS = 1e9  # standard errors
SYMMETRIC = 2e-3  # an interval that is within this share of the linear one is linear
STEP = 1e-3  # standard deviations, for a slope
_INDEXED = re.compile(rf"""({NAME})\s*\[\s*(?:'([^']*)'|"([^"]*)"|([^\]]*?))\s*\]""")
_LOGARITHMS = [define(f"log{base}(x) = log(x)/log({base})") for base in (2, 10)]


class Joint(NamedTuple):
    """Constants, and how they vary together."""

    constants: Sequence[Constant]
    modes: NDArray  # independent changes of them, of one standard deviation each
    freedom: float
    apart: NDArray | None = None  # marks the modes that stand for one in each group

    def root(self, places: list[int]) -> NDArray:
        """A square root of the covariance of these constants."""
        modes = self.modes[:, places]
        if self.apart is not None:
            groups = np.array([self.constants[place].group for place in places], object)
            each = [modes[self.apart] * (groups == group) for group in dict.fromkeys(groups)]
            modes = np.concatenate([modes[~self.apart], *each])
        return np.asarray(np.linalg.qr(modes, "r"))


def student(freedom: float, level: float) -> float:
    """The t within which this share of Student's distribution lies."""
    from scipy.special import stdtrit

    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"an interval's level lies between 0 and 1, such as 0.95, not {level!r}")
    return float(stdtrit(freedom, (1 + level) / 2))


def unused_names(taken: Collection[str]) -> Iterator[str]:
    """For constants that the search brought in: c1, c2 and so on."""
    return (name for k in count(1) if (name := f"c{k}") not in taken)


def with_names(constants: Sequence[Constant], taken: Collection[str] = ()) -> list[Constant]:
    """Those that have none are c1, c2 and so on, as far as those names are free."""
    made = unused_names({*taken, *(constant.name for constant in constants)})
    return [constant._replace(name=constant.name or next(made)) for constant in constants]


def derive(model: Model, text: str, level: float = PROFILE_LEVEL) -> list[Constant]:
    """Of the chosen formula's constants: by name, or as name['group']."""
    entry, rival = model.entry(), model.required_rivals()[0]
    if not entry.intervals:
        raise InputError("this model was saved without its constants' intervals: refit it")
    constants = with_names(entry.parameters, model.training.variables)
    modes = np.reshape(entry.modes, (len(entry.modes), len(entry.intervals)))[:, [*entry.listed]]
    apart = None
    if len(getattr(entry.formula, "by_partition", ())) == 1:
        apart = np.count_nonzero(modes[:, [c.group is None for c in constants]], axis=1) == 0
    return estimate(text, Joint(constants, modes, rival.freedom, apart), level)


def estimate(text: str, joint: Joint, level: float = PROFILE_LEVEL) -> list[Constant]:
    """One result, or one for each group if the text leaves the group of some constant open."""
    known: dict[str, dict[str | None, int]] = {}
    for place, constant in enumerate(joint.constants):
        known.setdefault(constant.name, {})[constant.group] = place

    def as_one_name(match: re.Match[str]) -> str:
        name, group = unquoted(match[1]), label(match[2] or match[3] or match[4] or "")
        if group not in (places := known.get(name, {})):
            groups = ", ".join(map(repr, [*filter(None, places)][:8]))
            raise InputError(f"{name} has no group {group!r}" + (groups and f", only {groups}"))
        known[whole := f"{name}[{group}]"] = {None: places[group]}
        return quoted(whole)

    try:
        plain = _INDEXED.sub(as_one_name, text) if isinstance(text, str) else text
        for name in undefined(plain, known, _LOGARITHMS)[0]:
            names = dict.fromkeys(c.name for c in joint.constants)
            raise InputError(f"there is no constant {name!r}; they are {', '.join(names)}")
        tree, used = parse(plain, undefined(plain, (), _LOGARITHMS)[0], _LOGARITHMS)
        groups, *others = {tuple(known[n]) for n in used if None not in known[n]} or [(None,)]
        if others or not used:
            raise InputError("it needs constants, of which those by group have the same groups")
    except InputError as cause:
        raise InputError(f"cannot derive {text!r:.80}: {cause}") from None
    critical, results = student(joint.freedom, level), []
    for group in groups:
        places = [known[name].get(None, known[name].get(group, 0)) for name in used]
        quantity = _Quantity(tree, joint, places)
        value, error = quantity.value, math.hypot(*quantity.slopes(quantity.centre))
        low, high = quantity.end(-critical), quantity.end(critical)
        results.append(Constant(text, group, value, error, "", low, high))
    return results


class _Quantity:
    """As a function of independent standard normal variables z."""

    @np.errstate(all="ignore")
    def __init__(self, tree: Node, joint: Joint, places: list[int]) -> None:
        chosen = [joint.constants[place] for place in places]
        figures = np.array([(c.value, c.standard_error, c.low, c.high) for c in chosen]).T
        self.tree, self.values, errors, ends = tree, figures[0], figures[1], figures[2:]
        self.value, self.is_known = evaluate(tree, self.values).item(), not np.isnan(figures).any()
        # Each constant counts on a linear or a logarithmic scale, whichever is more symmetric.
        linear, logarithmic = ends - self.values, np.log(ends / self.values)
        skews = [np.abs(np.log(-reach[0] / reach[1])) for reach in (linear, logarithmic)]
        critical = student(joint.freedom, PROFILE_LEVEL) * np.array([[-1], [1]])
        is_linear = (np.abs(linear / (critical * errors) - 1) < SYMMETRIC).all(axis=0)
        self.by_ratio = (skews[1] < skews[0]) & ~is_linear
        self.errors = np.where(self.by_ratio, errors / self.values, errors)
        # What is left of the skew is the k of t/(1 - k*t), which meets the interval on each side.
        bends = 1 / critical - self.errors / np.where(self.by_ratio, logarithmic, linear)
        self.bends = np.where(is_linear, 0.0, bends)
        root = joint.root(places)
        self.directions = np.nan_to_num(root / np.hypot.reduce(root, axis=0, initial=0))
        self.centre = np.zeros(len(root))

    @np.errstate(all="ignore")
    def at(self, z: NDArray) -> NDArray:
        t = z @ self.directions
        bends = np.where(t < 0, *self.bends)
        moves = np.nan_to_num(self.errors * t / np.fmax(1 - bends * t, 1e-12))
        return evaluate(
            self.tree, np.where(self.by_ratio, self.values * np.exp(moves), self.values + moves).T
        )

    @np.errstate(all="ignore")
    def slopes(self, z: NDArray) -> NDArray:
        steps = STEP * np.eye(len(z))
        above, below = np.split(self.at(z + np.r_[steps, -steps]), 2)
        return (above - below) / (2 * STEP) if self.is_known else np.full(1, np.nan)

    @np.errstate(all="ignore")
    def end(self, radius: float) -> float:
        """Its greatest value within this distance of the centre; its least, if that is negative."""
        sign, best, direction = math.copysign(1, radius), self.value, self.slopes(self.centre)
        if not 0 < (error := np.hypot.reduce(direction, initial=0)) < math.inf:
            return best if error == 0 else math.nan
        direction = direction / error
        for distance in np.linspace(0, radius, RADII + 1)[1:]:
            for _ in range(TURNS):
                slopes = self.slopes(distance * direction)
                if is_rising := 0 < slopes @ direction < math.inf:
                    direction = _unit(direction + _unit(slopes))
            reached = self.at(distance * direction[None]).item()
            gain = sign * (reached - self.value)
            if not gain < ENDLESS * error or (is_rising and gain < 0):  # it has met a pole
                return sign * math.inf
            best = sign * max(sign * best, sign * reached)
        return best


def _unit(vector: NDArray) -> NDArray:
    return vector / np.hypot.reduce(vector, initial=0)
