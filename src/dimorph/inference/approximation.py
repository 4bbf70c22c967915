"""Where no formula is a law: which will predict new rows best?

The plain rivals and the searched formulas are averaged into a reference model, by how well each
predicts rows left out. A formula's expected error is then the reference's, plus its distance to it.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dimorph.formula.operator_sets import SWITCHES
from dimorph.formula.tree import Node, leaves, size, walk
from dimorph.hyperparameters import TUNED
from dimorph.inference.dataset import values_of
from dimorph.inference.evidence import Fit
from dimorph.inference.extrapolation import UNLIMITED, singularity, within_limits
from dimorph.inference.linear_algebra import TINY
from dimorph.inference.smooth.additive import links_for
from dimorph.inference.smooth.projection import GROUP_VALUE, KINK, Projector
from dimorph.inference.verdict import PRECISE, Contest

TEMPER = 0.5  # on the left-out log-likelihoods
NEGLIGIBLE = 1e-3  # a predictor's share
HEADROOM = 0.3  # of the target's range, by which the reference may leave it
SINGULAR = 20  # nodes, that a formula pays for a pole near the data


class Predictor(NamedTuple):
    predict: Callable[[np.ndarray], np.ndarray]  # on the dataset's columns
    left_out: np.ndarray  # each reading's prediction from the others
    optimism: float  # nats, by which choosing it has flattered those predictions


def approximations(contest: Contest, fits: Sequence[Fit]) -> list[tuple[Node, float]]:
    """The best first, each with its expected squared error as a share of the variance."""
    sample, (probes, weights) = contest.sample, contest.sample.probes()
    reference, noise = _reference(contest, fits, probes)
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
    """Its values, and its left-out error. The shares are those of pseudo-BMA+ (Yao et al. 2018)."""
    sample, predictors = contest.sample, []
    for fit in fits:
        optimism = TUNED.search_optimism * fit.size + TUNED.ridge_optimism * fit.parameters
        predictors.append(Predictor(partial(values_of, fit.tree), contest.left_out(fit), optimism))
    for rival in contest.rivals:
        optimism = TUNED.ridge_optimism * rival.ridge.freedom
        predictors.append(Predictor(rival.predict, rival.ridge.left_out, optimism))
    errors = sample.resampled_errors([predictor.left_out for predictor in predictors])
    costs = sample.readings / 2 * np.log(errors) + [predictor.optimism for predictor in predictors]
    odds = np.exp(TEMPER * (costs.min(axis=1, keepdims=True) - costs))
    shares = (odds / odds.sum(axis=1, keepdims=True)).mean(axis=0)

    members = [predictors[k] for k in np.flatnonzero(shares > NEGLIGIBLE)]
    shares = shares[shares > NEGLIGIBLE]
    values = np.nan_to_num([member.predict(probes) for member in members], nan=sample.mean)
    left_out = np.average([member.left_out for member in members], 0, shares)
    noise = sample.error(left_out)
    # The more precisely the reference predicts, the farther it may be trusted beyond the readings.
    room = HEADROOM * np.ptp(sample.y) * max(1, PRECISE / (noise + TINY))
    values = values.clip(sample.y.min() - room, sample.y.max() + room).clip(*sample.range)
    return np.average(values, 0, shares), noise
