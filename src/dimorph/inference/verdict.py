"""Is the best formula a law? If not, which formula will predict new rows best?

Evidence ranks well where some formula is true. Where none is, rows left out decide.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from dimorph.formula.operator_sets import SWITCHES
from dimorph.formula.tree import Node, call, exact, leaves, size, walk
from dimorph.hyperparameters import TUNED
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.extrapolation import singularity
from dimorph.inference.smooth.additive import Smooth, links_for, plain_rivals
from dimorph.inference.smooth.projection import GROUP_VALUE, Projector
from dimorph.inference.smooth.sample import Sample
from dimorph.inference.space import Space
from dimorph.model.model import Verdict

MOST_LEVERAGE = 0.9999
NO_EFFECT = 4.0  # nats: that nothing matters is a hypothesis of its own
JUDGED_RIVALS = 2
LACKING = 10.0  # nats, for a formula that has no value at some combination of known labels
CLEARLY = 1.05  # times a rival's squared error
NEGLIGIBLE = 1e-3  # a predictor's share
RESAMPLES = 200
PRECISE = 0.02  # of the variance: with less noise, a node is worth only a share of the noise
SINGULAR = 20  # nodes, that an approximation pays for a pole near the data


class Predictor(NamedTuple):
    """A plain rival or a searched formula, as a part of the reference model."""

    predict: Callable[[np.ndarray], np.ndarray]
    left_out: np.ndarray  # each reading's prediction from the others
    optimism: float  # nats, by which choosing it has flattered those predictions


class Contest:
    """Between the searched formulas, of which the first has the most evidence, and plain rivals."""

    def __init__(self, fits: Sequence[Fit], fitter: Fitter) -> None:
        self.fits, self.fitter, self.best = fits, fitter, fits[0]
        self.sample = Sample(fitter, self.best.residuals.noise)
        self.rivals = plain_rivals(self.sample)

    def _error(self, predicted: np.ndarray) -> float:
        """As a share of the target's variance."""
        sample = self.sample
        return float(((predicted - sample.y) / sample.spread) ** 2 @ sample.shares)

    def verdict(self, is_law: bool, error: float | None = None) -> Verdict:
        """`error` is the chosen formula's, if that is not the one with the most evidence."""
        errors = [self._error(rival.ridge.left_out) for rival in self.rivals]
        chosen = self._error(self._searched[0].left_out) if error is None else error
        return Verdict(bool(is_law), 1 - float(chosen), 1 - errors[0], 1 - min(errors))

    def smooth_lead(self) -> float:
        """The log of the odds that the truth is some smooth function, and not the best formula.

        The closer a formula fits, the likelier it is that the table follows a law at all. But one
        that predicts clearly worse than a plain rival is none, whatever noise would excuse it.
        """
        by_error = sorted(self.rivals, key=lambda rival: self._error(rival.ridge.left_out))
        flexible = [rival for rival in by_error if not rival.design.is_plane][:JUDGED_RIVALS]
        left_out = self._searched[0].left_out
        precision = -math.log(min(max(self._error(left_out), 1e-30), 1))
        price = TUNED.smooth_cost + TUNED.precision_favours_law * precision
        price += NO_EFFECT if self.best.size == 1 else 0.0
        lead = self.best.length - min(map(self._length, flexible), default=math.inf) - price
        if self.sample.lacks_combinations(self.best.tree):
            lead += LACKING
        formula, plain = self._resampled_errors([left_out, by_error[0].ridge.left_out]).T
        is_worse = np.mean(formula > CLEARLY * plain) > TUNED.sure_of_worse
        return max(lead, 1.0) if is_worse else lead

    def _length(self, rival: Smooth) -> float:
        """Under the same likelihood as a formula's."""
        fitter, values = self.fitter, rival.ridge.fitted
        if len(values) < fitter.count:
            values = rival.predict(fitter.data.columns(fitter.picks))
        length = fitter.likelihood.judge(values).misfit + rival.ridge.complexity
        return length if length < math.inf else math.inf

    def _left_out(self, fit: Fit) -> np.ndarray:
        """From the leverages of the linearized fit (Cook and Weisberg 1982, 2.2)."""
        sample, problem = self.sample, self.fitter.problem(fit.tree)
        factors = problem.rows.weights if fit.residuals.factors is None else fit.residuals.factors
        lines = [np.zeros(len(sample.y))]
        for slopes, leaf in zip(
            (problem.slopes() * factors)[:, sample.places], problem.leaves, strict=True
        ):
            codes = (
                sample.columns[leaf.parameter.partition] if leaf.parameter and leaf.differs else 0
            )
            lines += [slopes * (codes == code) for code in np.unique(codes)]
        design = np.nan_to_num(lines, posinf=0, neginf=0)
        design /= np.abs(design).max(axis=1, keepdims=True) + 1e-300
        _, sizes, directions = np.linalg.svd(design, full_matrices=False)
        leverages = (directions[sizes > 1e-8] ** 2).sum(axis=0) * len(sample.y) / self.fitter.count
        leverages /= np.maximum(sample.shares * sample.readings, 1)
        errors = sample.y - problem.values()[sample.places]
        # Of a row that has a constant to itself, the others tell no more than a plane does.
        plane = self.rivals[0].ridge.left_out
        return np.where(leverages < MOST_LEVERAGE, sample.y - errors / (1 - leverages), plane)

    @cached_property
    def _searched(self) -> list[Predictor]:
        def predictor(fit: Fit) -> Predictor:
            optimism = TUNED.search_optimism * fit.size + TUNED.ridge_optimism * fit.parameters
            return Predictor(partial(self.sample.values, fit.tree), self._left_out(fit), optimism)

        return list(map(predictor, self.fits))

    def _resampled_errors(self, predictions: list[np.ndarray]) -> np.ndarray:
        """The mean squared errors in each draw of a Bayesian bootstrap (Rubin 1981)."""
        sample = self.sample
        counts = np.maximum(sample.shares * sample.readings, 1e-3)
        draws = np.random.default_rng(0).gamma(counts, size=(RESAMPLES, len(counts)))
        squares = ((np.array(predictions) - sample.y) / sample.spread) ** 2
        errors = np.nan_to_num(draws @ squares.T, nan=np.inf) / draws.sum(axis=1, keepdims=True)
        return errors + (self.fitter.data.step / sample.spread) ** 2 / 12 + 1e-300

    def _reference(self, probes: np.ndarray) -> tuple[np.ndarray, float]:
        """All predictors, averaged by their left-out errors (Yao et al. 2018); and its error."""
        sample, predictors = self.sample, list(self._searched)
        for rival in self.rivals:
            optimism = TUNED.ridge_optimism * rival.ridge.freedom
            predictors.append(Predictor(rival.predict, rival.ridge.left_out, optimism))
        logs = np.log(self._resampled_errors([predictor.left_out for predictor in predictors]))
        costs = sample.readings / 2 * logs + [predictor.optimism for predictor in predictors]
        odds = np.exp(TUNED.stacking_temper * (costs.min(axis=1, keepdims=True) - costs))
        shares = (odds / odds.sum(axis=1, keepdims=True)).mean(axis=0)

        members = [predictors[k] for k in np.flatnonzero(shares > NEGLIGIBLE)]
        shares = shares[shares > NEGLIGIBLE]
        values = np.nan_to_num([member.predict(probes) for member in members], nan=sample.mean)
        room = TUNED.headroom * np.ptp(sample.y)
        values = values.clip(sample.y.min() - room, sample.y.max() + room).clip(*sample.range)
        left_out = np.average([member.left_out for member in members], 0, shares)
        return np.average(values, 0, shares), self._error(left_out)

    def approximations(self) -> Iterator[tuple[Node, float]]:
        """The best first, each with its expected squared error as a share of the variance.

        That is the error of the reference, which averages all predictors, plus the distance to it.
        """
        sample, (probes, weights) = self.sample, self.sample.probes()
        reference, noise = self._reference(probes)
        price = noise * (TUNED.node_worth + TUNED.node_worth_few / sample.readings)
        price += TUNED.node_worth_variance * min(noise / PRECISE, 1)

        trees = [fit.tree for fit in self.fits if not sample.lacks_combinations(fit.tree)]
        searched = len(trees)
        projector = Projector(sample, probes, weights)
        for link in links_for(sample) if projector.terms else ():
            trees += projector.formulas(reference, link, price)
        scored = []
        for place, tree in enumerate(trees):
            values = sample.values(tree, probes)
            bare, tree = tree, within_limits(tree, values, sample.range, sample.space)
            distance = ((values.clip(*sample.range) - reference) / sample.spread) ** 2 @ weights
            nodes = size(tree) + sum(
                GROUP_VALUE * len(n.parameter.values) for n in leaves(tree) if n.parameter
            )
            nodes += TUNED.kink_nodes * sum(node.op in SWITCHES for node in walk(bare))
            if self._misbehaves(bare, is_searched=place < searched):
                nodes += SINGULAR
            if distance < math.inf:
                scored.append((distance + price * nodes, place, tree, noise + distance))
        return ((tree, error) for _, _, tree, error in sorted(scored))

    def _misbehaves(self, tree: Node, is_searched: bool) -> bool:
        """Just beyond the data. A projection has no pole, but it may leave a share's range."""
        limits = self.sample.range if self.sample.range[1] == 1 else (-math.inf, math.inf)
        return (is_searched or limits[1] == 1) and bool(
            singularity(tree, self.sample.space, limits)
        )


def within_limits(
    tree: Node, values: np.ndarray, limits: tuple[float, float], space: Space
) -> Node:
    """Cut off at what the target can be, if these values of it go beyond."""
    for op, limit, is_beyond in zip(("max", "min"), limits, (np.less, np.greater), strict=True):
        if op in space.operators and is_beyond(values, limit).any():
            tree = call(op, tree, exact(limit))
    return tree
