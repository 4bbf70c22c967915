"""Takes back a round value that the data exclude, however much the prior likes it."""

from collections.abc import Iterator

from dimorph.formula.tree import Node, call, free, leaves, with_each_leaf
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.uncertainty import with_exponents

EXCLUDED = 10.8  # twice the gain in log-likelihood that chance gives once in a thousand times
SMALL = 1e-6  # of the target's spread: where a new offset starts


def _widenings(tree: Node, fitter: Fitter) -> Iterator[Node]:
    """Each with one more constant: for a pure number, or for an unwritten factor or offset."""
    opened = with_exponents(tree, fitter.rows.inputs)
    for place, leaf in enumerate(leaves(opened)):
        if not leaf.parameter:
            yield with_each_leaf(opened, {place: free(leaf.value)})
    yield call("*", free(1), tree)
    yield call("+", tree, free(SMALL * fitter.data.spread))


def unrounded(fit: Fit, fitter: Fitter) -> Fit | None:
    """By the likelihood-ratio test, with Bartlett's correction for few rows."""
    rows = max(fit.residuals.rows, 1)
    least_gain = EXCLUDED / 2 * rows / max(rows - fit.parameters - 2.5, 0.1)
    simple = map(fitter.space.simplified, _widenings(fit.tree, fitter))
    trees = [tree for tree in dict.fromkeys(simple) if tree and not fitter.space.malformed(tree)]
    trials = [fitter.fit(tree, like=fit) for tree in trees if tree != fit.tree]
    best = min(trials, key=lambda trial: trial.misfit, default=fit)
    return best if fit.misfit - best.misfit > least_gain else None
