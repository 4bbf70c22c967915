"""Short formulas that come closest to a reference model (Piironen, Paasiniemi and Vehtari 2020).

They are fitted to the reference's values and not to the readings, so they take over its shrinkage,
and choosing their terms fits no noise.
"""

import math
from collections.abc import Iterator
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from dimorph.formula.algebra.simplify import usable
from dimorph.formula.tree import ONE, ZERO, Node, call, chained, free, operators_in, size, variable
from dimorph.inference.dataset import values_of
from dimorph.inference.linear_algebra import TINY, finite, group_means, scaled
from dimorph.inference.proposals.stepwise import forward_selection
from dimorph.inference.smooth.additive import CURVED, IDENTITY, LOG, LOGIT, MULTIPLIED, LinkFunction
from dimorph.inference.smooth.sample import FEW_VALUES, RivalSample

BEAM, MOST_TERMS, PATIENCE = 8, 16, 2
KINKS = np.linspace(0.1, 0.9, 9)  # quantiles of a variable's values
SCALES = (0.2, 0.5, 0.8)  # and those at which a decay or a saturation may set in
LEAST_RATIO = 1.5  # over a narrower range, every power is all but a straight line
LEAST_MEAN = 0.02  # of the mean target: where a link's predictor is cut off
GROUP_VALUE, KINK = 0.1, 2.0  # further nodes that a group's value and a kink count for
SURCHARGES = {"min": KINK, "max": KINK, "*": 3.0, "/": -2.0}  # a weight takes the place of a 1/
LINK_STEPS = 3  # of Gauss and Newton
LARGE_TERM = 3.0  # nodes, for one with the target's whole variance
FAINT_RIDGE = 1e-9


class Term(NamedTuple):
    tree: Node
    partition: int | None = None  # by which its weight differs


def _shapes(sample: RivalSample) -> tuple[list[Node], list[Node]]:
    """Returns the functions of one variable: the plain ones, which may multiply, and the rest."""
    plain, bent = list[Node](), list[Node]()
    for rank, j in enumerate(sample.variables):
        x, levels, start = variable(j), sample.levels[j], sample.start(j)
        # Only the most promising variables may stand in products.
        leading = plain if rank < MULTIPLIED else bent
        leading.append(x)
        if rank >= CURVED or len(levels) < FEW_VALUES:
            continue
        is_narrow = levels[0] > 0 and levels[-1] < LEAST_RATIO * levels[0]
        middle = free(np.median(sample.columns[j]))
        bent.append(call("square", call("-", x, middle) if is_narrow else x))
        if start is not None and not is_narrow:
            started = call("+", x, free(start)) if start else x
            logarithm = call("log", started)
            leading.append(logarithm)
            bent += [call("square", logarithm), call("sqrt", x), call("/", ONE, started)]
            scales = np.quantile(levels[levels > 0], SCALES)
            bent += [call("/", ONE, call("+", x, free(scale))) for scale in scales]
            bent += [call("exp", call("*", free(-1 / scale), x)) for scale in scales]
        for knot in np.unique(np.quantile(levels, KINKS)):
            bent += [call(op, call("-", x, free(knot)), ZERO) for op in ("min", "max")]
    return plain, bent


class Projector:
    """It selects sums of simple terms that follow the reference on some weighted probes."""

    def __init__(self, sample: RivalSample, probes: np.ndarray, weights: np.ndarray) -> None:
        self.sample, self.probes, self.weights = sample, probes, weights
        plain, bent = _shapes(sample)
        products = [call("*", a, b) for a, b in combinations(plain, 2)]
        allowed = usable(sample.space.operators)
        trees = [tree for tree in (ONE, *plain, *bent, *products) if operators_in(tree) <= allowed]
        values = {tree: values_of(tree, probes) for tree in trees}
        self._values = {tree: line for tree, line in values.items() if np.isfinite(line).all()}
        self.terms = [Term(tree) for tree in self._values if tree != ONE]
        for partition in sample.partitions:
            self.terms += [Term(tree, partition) for tree in (ONE, *plain) if tree in self._values]

    def _columns(self, term: Term) -> np.ndarray:
        """Returns the term's values on the probes, in a column for each of its weights."""
        values = self._values[term.tree]
        if term.partition is None:
            return values[None]
        groups = np.arange(self.sample.partitions[term.partition])[:, None]
        return (self.probes[term.partition] == groups) * values

    def _nodes(self, term: Term) -> float:
        """Returns how many nodes the term counts for in a sum, with its weight."""
        # An offset takes a plus and a constant. Any other term takes a plus, a weight and a times.
        nodes = 2 if term.tree == ONE else 3 + size(term.tree) + SURCHARGES.get(term.tree.op, 0)
        # A shared weight has no partition, and -1 then finds no groups.
        return nodes + GROUP_VALUE * self.sample.partitions.get(term.partition or -1, 0)

    def formulas(self, reference: np.ndarray, link: LinkFunction, price: float) -> Iterator[Node]:
        """Yields ever longer sums. `price` is the mean squared distance that a node is worth."""
        mean = reference
        if link is not IDENTITY:
            least = LEAST_MEAN * self.sample.mean
            mean = reference.clip(least, math.inf if link is LOG else 1 - LEAST_MEAN)
        factors = np.sqrt(self.weights) * link.slope(mean) / self.sample.spread
        predictor = link.of(mean)

        # The intercept is always there, so the columns and the target go without their means.
        shares = factors**2 / (factors**2).sum()
        target = (predictor - shares @ predictor) * factors
        lines = np.array([self._direction(term, predictor, shares) for term in self.terms])
        lines = scaled((lines - (lines @ shares)[:, None]) * factors)
        lines /= np.linalg.norm(lines, axis=1, keepdims=True) + TINY
        prices = price * np.array([self._nodes(term) for term in self.terms])

        # A ridge keeps out pairs of large terms that cancel, and part beyond the data.
        ridge = math.sqrt(LARGE_TERM * price)
        lines = np.c_[lines, ridge * np.eye(len(lines))] / math.hypot(1, ridge)
        target = np.r_[target, np.zeros(len(lines))]
        beams = forward_selection(lines, target, lambda errors, _: errors, prices, width=BEAM)
        best, idle = float(target @ target), 0
        for beam in islice(beams, MOST_TERMS):
            idle = 0 if beam[0].score < best else idle + 1
            best = min(best, beam[0].score)
            if idle > PATIENCE:
                return
            yield self._fitted([self.terms[k] for k in beam[0].picks], reference, mean, link)

    def _direction(self, term: Term, predictor: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Returns one column for a term that has many: its values with each group's best weight."""
        values = self._values[term.tree]
        if (partition := term.partition) is None:
            return values
        codes = self.probes[partition].astype(int)
        if term.tree == ONE:  # beside the variables, which may differ between the groups too
            terms = [term, *(Term(variable(j)) for j in self.sample.variables[:CURVED])]
            terms += [Term(ONE, other) for other in self.sample.partitions if other < partition]
            # The first term's weights are the groups' offsets, and each probe gets its group's.
            return self._solved(terms, predictor, np.sqrt(shares))[0][codes]
        values = values - group_means(codes, values, shares)[codes]
        # A group's best weight is the covariance with the predictor, over the variance, within it.
        covariances = np.bincount(codes, shares * values * predictor)
        return values * finite(covariances / np.bincount(codes, shares * values**2))[codes]

    def _solved(
        self, terms: list[Term], target: np.ndarray, factors: np.ndarray
    ) -> list[np.ndarray]:
        """Returns each term's weights by least squares. Of equal fits it takes the least."""
        blocks = [self._columns(term) for term in terms]
        design = np.vstack(blocks) * factors
        sizes = np.abs(design).max(axis=1) + TINY
        weights = np.linalg.lstsq(design.T / sizes, target * factors, FAINT_RIDGE)[0] / sizes
        return np.split(weights, np.cumsum([len(block) for block in blocks])[:-1])

    def _fitted(
        self, terms: list[Term], reference: np.ndarray, mean: np.ndarray, link: LinkFunction
    ) -> Node:
        """Returns the formula with these terms that comes closest to the reference.

        A slope that differs by group brings an offset that does, and replaces a shared slope.
        """
        grouped = [term for term in terms if term.partition is not None]
        offsets = [Term(ONE, term.partition) for term in grouped]
        replaced = {Term(term.tree) for term in grouped}
        terms = [term for term in terms if term not in replaced]
        terms = list(dict.fromkeys([*terms, *(offsets or [Term(ONE)])]))
        response = link.of(mean)
        for _ in range(1 if link is IDENTITY else LINK_STEPS):
            weights = self._solved(terms, response, np.sqrt(self.weights) * link.slope(mean))
            predictor = sum(w @ self._columns(t) for w, t in zip(weights, terms, strict=True))
            mean = link.inverse(np.asarray(predictor))
            response = predictor + (reference - mean) / (link.slope(mean) + TINY)
            if not np.isfinite(response).all():
                break
        # The first offset carries the level, and the others average 0.
        first, *others = [w for w, term in zip(weights, terms, strict=True) if term.tree == ONE]
        for other in others:
            first += other.mean()
            other -= other.mean()
        return _written(terms, weights, link)


def _written(terms: list[Term], weights: list[np.ndarray], link: LinkFunction) -> Node:
    """Returns the formula. Under the log link, offsets become factors and logarithms powers."""
    factors, summands = [], []
    for (tree, partition), values in zip(terms, weights, strict=True):
        is_factor = link is LOG and tree == ONE
        if is_factor:
            values = np.exp(values)
        elif link is LOGIT:  # which is written as 1/(1 + exp(-sum))
            values = -values
        weight = free(values[0]) if partition is None else ONE.in_groups(values, partition)
        if is_factor:
            factors.append(weight)
        elif link is LOG and tree.op == "log":
            factors.append(call("pow", tree.args[0], weight))
        else:
            summands.append(weight if tree == ONE else call("*", weight, tree))
    if link is IDENTITY:
        return chained("+", summands)
    exponential = [call("exp", chained("+", summands))] if summands else []
    if link is LOG:
        return chained("*", factors + exponential)
    return call("/", ONE, call("+", ONE, *exponential))
