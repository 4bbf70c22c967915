"""Where no formula is a law: which will predict new rows best?

The plain rivals and the searched formulas are averaged into a reference model, by how well each
predicts rows left out. A formula's expected error is then the reference's, plus its distance to it.
"""

import math
from collections.abc import Sequence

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
    sample, rivals = contest.sample, contest.rivals
    left_out = [*map(contest.left_out, fits), *(rival.left_out for rival in rivals)]
    # Nats, by which fitting and choosing each has flattered those predictions.
    optimism = [TUNED.search_optimism * f.size + TUNED.ridge_optimism * f.parameters for f in fits]
    optimism += [TUNED.ridge_optimism * rival.freedom for rival in rivals]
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
