"""Is the formula with the most evidence a law, and if not, which will predict new rows best?

A law must beat the plain rivals. Where none does, they and the searched formulas are averaged into
a reference model. A formula's expected error is then the reference's, plus its distance to it.
"""

import math
from collections.abc import Sequence

import numpy as np

from dimorph.formula.operator_sets import SWITCHES
from dimorph.formula.tree import Node, leaves, size, walk
from dimorph.hyperparameters import TUNED
from dimorph.inference.dataset import values_of
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.extrapolation import UNLIMITED, singularity, within_limits
from dimorph.inference.linear_algebra import TINY, finite, leverages, scaled
from dimorph.inference.smooth.additive import Smooth, links_for, plain_rivals
from dimorph.inference.smooth.projection import GROUP_VALUE, KINK, Projector
from dimorph.inference.smooth.sample import RivalSample
from dimorph.model.model import Verdict

JUDGED_RIVALS = 2  # the flexible ones that predict best
NO_EFFECT = 3.0  # nats: that nothing matters is a hypothesis of its own
FEW_READINGS = 40.0  # nats over their count: a few can be smoothed in many ways, of which one fits
LACKING = 10.0  # nats, for a formula that has no value at some combination of known labels
CLEARLY, SURE = 1.2, 0.9  # times a rival's squared error, in this share of the resamples
FAR = 0.1  # of the variance, that a plane may predict better; and by chance:
BY_CHANCE = 3.0  # over the count of readings
BY_DRIFT = 0.25  # times the errors' correlation, since a plane follows their drift
DECISIVE = 10.0  # log-odds against a law, that count even where the errors are correlated
PRECISE = 0.02  # of the variance: a table that is predicted with less error is precise
DECADES_ERROR = 1e-3  # of the variance of the logarithms
FAINT = 1e-8  # a smaller singular value is rounding
MOST_LEVERAGE = 0.9999
MANY_PARAMETERS = 128  # beyond which all rows are taken to have the same leverage

TEMPER = 0.5  # on the left-out log-likelihoods
NEGLIGIBLE = 1e-3  # a predictor's share
HEADROOM = 0.3  # of the target's range, by which the reference may leave it
SINGULAR = 20  # nodes, that a formula pays for a pole near the data


class Contest:
    """The formula with the most evidence against the plain rivals, on a sample of the rows."""

    def __init__(self, best: Fit, fitter: Fitter) -> None:
        self.best, self.fitter = best, fitter
        self.sample = RivalSample(fitter, best.residuals.noise)
        self.rivals = plain_rivals(self.sample)
        self.plane = self.rivals[0]
        self.benefit = FEW_READINGS / self.sample.readings  # of the doubt, for the formula
        self._left_out = self.left_out(best)
        self.error = self.sample.error(self._left_out)
        # A formula that follows all decades closely is not to be judged by one huge reading.
        self.follows_decades = best.residuals.noise.relative > 0 and best.error < DECADES_ERROR

    def verdict(self, is_law: bool, error: float | None = None) -> Verdict:
        """Returns the record. `error` is the chosen formula's, if that is not the best one."""
        least = min(rival.error for rival in self.rivals)
        error = self.error if error is None else float(error)
        # An error is a share of the variance, so 1 - error is an R².
        return Verdict(bool(is_law), 1 - error, 1 - self.plane.error, 1 - least)

    def smooth_lead(self) -> float:
        """Returns the log-odds that the truth is some smooth function, and not the best formula.

        The closer a formula fits, the likelier it is that the table follows a law at all. But one
        that predicts clearly worse than a plain rival is none, whatever noise would excuse it.
        """
        sample, best = self.sample, self.best
        by_error = sorted(self.rivals, key=lambda rival: rival.error)
        flexible = [rival for rival in by_error if not rival.design.is_plane][:JUDGED_RIVALS]
        # The price is the prior log-odds for a law, against a smooth function.
        precision = -math.log(min(max(self.error, 1e-30), 1))
        price = TUNED.smooth_cost + TUNED.precision_favours_law * precision
        price += self.benefit
        if best.size == best.parameters == 1:  # the formula is one constant
            price += NO_EFFECT
        if sample.lacks_combinations(best.tree):
            price -= LACKING
        # A handful of rows leaves no room for a flexible rival, so the plane stands in.
        lead = best.length - min(map(self._length, flexible or [self.plane])) - price
        if self.error < PRECISE or self.follows_decades:
            return lead  # then a few large rows decide the left-out error
        correlation = best.residuals.noise.correlation
        far = FAR + BY_CHANCE / sample.readings + BY_DRIFT * correlation
        if self.error > self.plane.error + far:
            return max(lead, DECISIVE)
        if correlation:
            return lead  # then a flexible rival predicts a row by its neighbours' errors
        formula, plain = sample.resampled_errors([self._left_out, by_error[0].left_out]).T
        is_worse = np.mean(formula > CLEARLY * plain) > SURE
        return max(lead, 1.0) if is_worse else lead

    def _length(self, rival: Smooth) -> float:
        """Returns a rival's description length, under the same likelihood as a formula's."""
        fitter, values = self.fitter, rival.fitted
        if len(values) < fitter.count:
            values = rival.predict(fitter.data.columns(fitter.picks))
        return fitter.likelihood.judge(values).misfit + rival.complexity

    def left_out(self, fit: Fit) -> np.ndarray:
        """Returns the prediction of each reading by a fit to the others.

        That misses a reading of leverage h by 1/(1 - h) times its error (Cook 1977).
        """
        sample, count = self.sample, self.fitter.count
        has_few = 0 < fit.parameters <= MANY_PARAMETERS
        # The sample's leverages are scaled to all rows. With many parameters each has the mean,
        # p/n.
        leverage = (self._leverages(fit) * len(sample.y) if has_few else fit.parameters) / count
        leverage /= np.maximum(sample.counts, 1)
        errors = sample.y - values_of(fit.tree, sample.columns)
        # Of a row that has a constant to itself, the others tell no more than a plane does.
        plane = self.plane.left_out
        return np.where(leverage < MOST_LEVERAGE, sample.y - errors / (1 - leverage), plane)

    def _leverages(self, fit: Fit) -> np.ndarray:
        """Returns the diagonal of the hat matrix of the linearized fit."""
        problem = self.fitter.problem(fit.tree)
        factors = problem.factors if fit.residuals.factors is None else fit.residuals.factors
        jacobian = finite(problem.slopes() * factors)[:, self.sample.places]
        design = []
        for slopes, leaf in zip(jacobian, problem.leaves, strict=True):
            # A parameter that differs has a column for each group, and any other has one.
            codes = self.sample.columns[leaf.identity.partition] if leaf.differs else 0
            design += [np.where(codes == code, slopes, 0) for code in np.unique(codes)]
        return leverages(scaled(np.array(design)), FAINT)


def approximations(contest: Contest, fits: Sequence[Fit]) -> list[tuple[Node, float]]:
    """Returns formulas, the best first, each with its expected squared error over the variance."""
    sample, (probes, weights) = contest.sample, contest.sample.probes()
    reference, noise = _reference(contest, fits, probes)
    # The price of a node is the squared error that it must remove.
    price = noise * (TUNED.node_worth + TUNED.node_worth_few / sample.readings)
    # Of a precise table, a node must explain only a share of the noise.
    price += TUNED.node_worth_variance * min(noise / PRECISE, 1)

    searched = [fit.tree for fit in fits if not sample.lacks_combinations(fit.tree)]
    trees, projector = [*searched], Projector(sample, probes, weights)
    for link in links_for(sample) if projector.terms else ():
        trees += projector.formulas(reference, link, price)
    # A projection has no pole, but it may leave the range of a share.
    limits = sample.range if sample.range[1] == 1 else UNLIMITED
    scored = []
    for tree in trees:
        values = values_of(tree, probes)
        distance = ((values.clip(*sample.range) - reference) / sample.spread) ** 2 @ weights
        limited = within_limits(tree, values, sample.range, sample.space)
        nodes = size(limited) + KINK * sum(node.op in SWITCHES for node in walk(tree))
        nodes += GROUP_VALUE * sum(len(n.parameter.values) for n in leaves(tree) if n.parameter)
        if (tree in searched or limits != UNLIMITED) and singularity(tree, sample.space, limits):
            nodes += SINGULAR
        if distance < math.inf:
            scored.append((distance + price * nodes, limited, noise + distance))
    return [(tree, error) for _, tree, error in sorted(scored, key=lambda row: row[0])]


def _reference(
    contest: Contest, fits: Sequence[Fit], probes: np.ndarray
) -> tuple[np.ndarray, float]:
    """Returns the reference model's values at the probes, and its left-out error.

    It averages the fits and the plain rivals, with the shares of pseudo-BMA+ (Yao et al. 2018).
    """
    sample, rivals = contest.sample, contest.rivals
    left_out = [*map(contest.left_out, fits), *(rival.left_out for rival in rivals)]
    # Nats, by which fitting and choosing each has flattered those predictions.
    optimism = [TUNED.search_optimism * f.size + TUNED.ridge_optimism * f.parameters for f in fits]
    optimism += [TUNED.ridge_optimism * rival.freedom for rival in rivals]
    # A row is a resample and a column a predictor. Its cost is n/2·log(error), and its share is the
    # mean over the resamples of the tempered softmax.
    costs = sample.readings / 2 * np.log(sample.resampled_errors(left_out)) + optimism
    odds = np.exp(TEMPER * (costs.min(axis=1, keepdims=True) - costs))
    shares = (odds / odds.sum(axis=1, keepdims=True)).mean(axis=0)

    values = [values_of(fit.tree, probes) for fit in fits] + [r.predict(probes) for r in rivals]
    kept = shares > NEGLIGIBLE
    noise = sample.error(np.average(np.array(left_out)[kept], 0, shares[kept]))
    # The more precisely the reference predicts, the farther it may be trusted beyond the readings.
    room = HEADROOM * np.ptp(sample.y) * max(1, PRECISE / (noise + TINY))
    limited = np.nan_to_num(values, nan=sample.mean).clip(
        sample.y.min() - room, sample.y.max() + room
    )
    return np.average(limited.clip(*sample.range), 0, shares * kept), noise
