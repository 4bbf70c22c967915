"""Is the best formula a law? If not, which formula will predict new rows best?

Evidence ranks well where some formula is true. Where none is, rows left out decide.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dimorph.formula.operator_sets import SWITCHES
from dimorph.formula.tree import Node, call, exact, leaves, size, walk
from dimorph.hyperparameters import TUNED
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.extrapolation import singularity
from dimorph.inference.smooth.additive import HEADROOM, Smooth, links_for, plain_rivals
from dimorph.inference.smooth.projection import GROUP_VALUE, Projector
from dimorph.inference.smooth.sample import Sample
from dimorph.inference.space import Space
from dimorph.model.model import Verdict

MOST_LEVERAGE = 0.9999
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
        chosen = self._error(self._left_out(self.best)) if error is None else error
        return Verdict(bool(is_law), 1 - float(chosen), 1 - errors[0], 1 - min(errors))

    def smooth_lead(self) -> float:
        """The log of the odds that the truth is some smooth function, and not the best formula.

        The closer a formula fits, the likelier it is that the table follows a law at all.
        """
        flexible = [rival for rival in self.rivals if not rival.design.is_plane]
        lengths = map(
            self._length, sorted(flexible, key=lambda r: self._error(r.ridge.left_out))[:3]
        )
        price = TUNED.smooth_cost - TUNED.precision_favours_law * math.log(min(self.best.error, 1))
        return self.best.length - min(lengths, default=math.inf) - price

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
    def _predictors(self) -> list[Predictor]:
        predictors = [
            Predictor(
                rival.predict, rival.ridge.left_out, TUNED.ridge_optimism * rival.ridge.freedom
            )
            for rival in self.rivals
        ]
        y = self.sample.y
        room = HEADROOM * np.ptp(y)
        for fit in self.fits:

            def predict(columns: np.ndarray, tree: Node = fit.tree) -> np.ndarray:
                values = np.nan_to_num(self.sample.values(tree, columns), nan=self.sample.mean)
                return values.clip(y.min() - room, y.max() + room)

            optimism = TUNED.search_optimism * fit.size + TUNED.ridge_optimism * fit.parameters
            predictors.append(Predictor(predict, self._left_out(fit), optimism))
        return predictors

    def _shares(self) -> np.ndarray:
        """Each predictor's, from a Bayesian bootstrap of its left-out errors (Yao et al. 2018)."""
        sample = self.sample
        squares = np.array(
            [((p.left_out - sample.y) / sample.spread) ** 2 for p in self._predictors]
        )
        counts = np.maximum(sample.shares * sample.readings, 1e-3)
        least = (self.fitter.data.step / sample.spread) ** 2 / 12 + 1e-300  # of rounding to steps
        draws = np.random.default_rng(0).gamma(counts, size=(RESAMPLES, len(counts)))
        errors = np.nan_to_num(draws @ squares.T, nan=np.inf) / draws.sum(axis=1, keepdims=True)
        costs = sample.readings / 2 * np.log(errors + least) + [
            p.optimism for p in self._predictors
        ]
        odds = np.exp(TUNED.stacking_temper * (costs.min(axis=1, keepdims=True) - costs))
        return (odds / odds.sum(axis=1, keepdims=True)).mean(axis=0)

    def approximations(self) -> Iterator[tuple[Node, float]]:
        """The best first, each with its expected squared error as a share of the variance.

        That is the error of the reference, which averages all predictors, plus the distance to it.
        """
        sample, (probes, weights) = self.sample, self.sample.probes()
        members = [
            (s, p) for s, p in zip(self._shares(), self._predictors, strict=True) if s > 1e-3
        ]
        total = sum(share for share, _ in members)
        reference = np.sum([share / total * p.predict(probes) for share, p in members], axis=0)
        reference = reference.clip(*sample.range)
        noise = self._error(np.sum([share / total * p.left_out for share, p in members], axis=0))
        price = noise * (TUNED.node_worth + TUNED.node_worth_few / sample.readings)
        price += TUNED.node_worth_variance * min(noise / PRECISE, 1)

        trees = [fit.tree for fit in self.fits]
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
            if self._misbehaves(bare, is_searched=place < len(self.fits)):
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
