"""How what islands and proposals find gets into an archive."""

import math

import numpy as np

from dimorph.evolution.island import Island
from dimorph.formula.algebra.normal_form import Algebra
from dimorph.formula.tree import CONSTANT, ONE, Node, call, rewritten, walk
from dimorph.hyperparameters import TUNED
from dimorph.inference.archive import Archive
from dimorph.inference.constants import round_constants
from dimorph.inference.evidence import Fit
from dimorph.settings import Settings
from dimorph.structure.scalar import Structure

COMPACT = 12  # nodes: an exact formula of this size ends the search at once
PIONEERS = 2  # the first islands, which give the archive its small formulas
LONG_LIFE = 4  # epochs
NEARLY_EXACT = 1e-10  # of the variance: as close as six digits allow
KEPT_SHARE = 0.6  # of a formula's nodes, after rounding and simplifying, at the least
ROWS_PER_NAT = 40  # by which a formula may trail before it is thoroughly fitted
GLANCE, THOROUGH = 2, 20  # iterations of a fit
LEAST_EXPONENT, TINY_EXPONENT, MOST_EXPONENT = 1e-5, 3e-3, 200
EXCESS_NODES = 3  # beyond the limit, for which a local search costs as much again


def emigrants(
    before: Island, island: Island, stalled: bool, quota: int, settings: Settings
) -> list[np.void]:
    """Picks the chromosomes to take to the archive after an epoch.

    Refitting one costs as much as thousands of children, so they are few.
    """
    if not settings.restarts:
        known = before.population.champions["error"]
        return [best for best in island.champions() if best["error"] < known[best["size"]]]
    if not island.leader["error"] < math.inf:
        return []
    if stalled:
        others = [best for best in island.champions() if best["size"] != island.leader["size"]]
        if others and island.number >= PIONEERS:
            # A later island sends only one of them, which its number picks.
            others = [others[island.number % len(others)]]
        return [island.leader, *others]
    # A long-lived island reports whenever its age has doubled.
    is_due = island.age > LONG_LIFE * quota and island.age.bit_length() > before.age.bit_length()
    is_first = island.number < PIONEERS and not before.age
    wanted = is_due or is_first or island.leader["error"] < NEARLY_EXACT
    return [island.leader] if wanted and island.cost < before.cost else []


def _has_runaway_power(tree: Node) -> bool:
    """Tells whether the tree has a power with a huge or a tiny exponent.

    Such a power, as cos(x/1e6)**1e12, stands in for exp or log and loses digits.
    """
    exponents = (n.args[1] for n in walk(tree) if n.op == "pow" and n.args[1].op == CONSTANT)
    return any(not LEAST_EXPONENT < abs(e.value) <= MOST_EXPONENT for e in exponents)


def _without_tiny_powers(tree: Node) -> list[Node]:
    """Returns the tree with each u**c of a tiny c as 1, and as 1 + c*log(u), if it has any."""

    def is_tiny(node: Node) -> bool:
        return node.op == "pow" and node.args[1].is_free and abs(node.args[1].value) < TINY_EXPONENT

    def to_first_order(node: Node) -> Node:
        if not is_tiny(node):
            return node
        return call("+", ONE, call("*", node.args[1], call("log", node.args[0])))

    if not any(map(is_tiny, walk(tree))):
        return []
    return [rewritten(tree, lambda n: ONE if is_tiny(n) else n), rewritten(tree, to_first_order)]


class Migration:
    """Takes formulas into an archive.

    Local search is dear, so it gets a share of the work: `credit` evaluations pay for it.
    """

    def __init__(self, structure: Structure, archive: Archive, credit: int, deadline: float):
        self.structure, self.archive, self.fitter = structure, archive, archive.fitter
        self.credit, self.debit, self.deadline = credit, 0, deadline

    def take_in(self, whole: Node) -> None:
        """Refits a formula on more rows, and offers it to the archive."""
        archive = self.archive
        if not archive.refits:
            archive.offer(self.fitter.fit(self.structure.simplified(whole) or whole, 0))
        elif fit := self._refitted(whole):
            same_form = archive.rivals.get(fit.form)
            bar = archive.best.length + TUNED.local_search_margin
            archive.offer(fit)
            # A local search is for a fit that is near the best, and a nat ahead of its own form.
            if fit.length < min(bar, same_form.length - 1 if same_form else bar):
                self.improve(fit)

    def _refitted(self, whole: Node) -> Fit | None:
        """Simplifies, fits and rounds a formula, unless a glance shows it far behind the front."""
        archive, fitter = self.archive, self.fitter
        # The misfit to beat is the front's, at the least size to which this formula may shrink.
        bar = archive.misfit_at(int(self.structure.size(whole) * KEPT_SHARE) + 1)
        whole = fitter.adapted(whole)
        quick = fitter.solve(fitter.problem(whole), GLANCE)
        close = quick.misfit < bar + fitter.count / ROWS_PER_NAT + TUNED.migration_margin
        if not (close or quick.error < NEARLY_EXACT):
            return None
        if not (tree := self.structure.simplified(whole)):
            return None
        fit = fitter.fit(tree, THOROUGH, like=Fit(whole, 0, quick))
        for limit in filter(None, map(self.structure.simplified, _without_tiny_powers(fit.tree))):
            fit = min(fit, fitter.fit(limit, THOROUGH, like=fit), key=lambda one: one.length)
        fit = round_constants(fit, fitter)
        if self.structure.checks and fit.misfit < archive.misfit_at(fit.size):
            fit = archive.repaired(fit)
        return None if _has_runaway_power(fit.tree) else fit

    def improve(self, fit: Fit) -> None:
        """Runs a local search: on an exact formula unless it is a monomial, and else on credit."""
        excess = fit.size - self.structure.max_size
        if fit.error <= self.structure.data.rounding and excess <= COMPACT:
            normal = Algebra(self.structure.positive).normal(fit.tree)
            bases = [base for factors, _ in normal for base, _ in factors]
            # A monomial is one term, in which no base holds an operator.
            if len(normal) < 2 and not any(base.args for base in bases):
                return
        else:
            cost = round(TUNED.local_search_gap * fit.size**2 * (1 + max(0, excess) / EXCESS_NODES))
            if self.debit or cost > self.credit:  # a job gets one such search at most
                return
            self.debit = cost
        self.archive.offer(self.archive.local_search(fit, self.deadline))
