"""Sums of terms for one function of a system, chosen by least squares on the weak form."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dimorph.dynamics.space import TERM, sum_of
from dimorph.dynamics.terms import SLIGHT, bent, nudged, products, shaped
from dimorph.dynamics.weak_form import WeakForm
from dimorph.formula.evaluate import evaluate
from dimorph.formula.parameter import ROUND
from dimorph.formula.tree import Node, call, constants_in
from dimorph.hyperparameters import TUNED

BEAM, MOST_TERMS = 60, 7
MOST_LEADS, MOST_INNER, MOST_BESIDE = 150, 2, 30
LEAST_SHARE = 0.01  # of the squared errors; a linear prediction is not trusted further
INNER_CONSTANT = 2.5  # nats, as a guess before it is fitted


class Proposal(NamedTuple):
    change: float  # that is likely in the system's length
    part: Node


class Regression:
    """Of the kth function on its own terms, on products of its arguments, and on `further` ones."""

    def __init__(self, weak: WeakForm, k: int, further: Sequence[tuple[Node, Node]] = ()) -> None:
        """A further term comes with a twin that has the same price, and is the same each time."""
        self.weak, self.calls, self.part = weak, [*weak.calls(k)], weak.fit.candidate.parts[k]
        self.own, self.args = weak.space.terms(self.part, k), self.calls[0][0]
        twins = {term: term for term in (*self.own, *products(len(self.args)))} | dict(further)
        self.terms, self.costs = [*twins], np.array([*map(self._cost, twins.values())])
        self.columns, self.norms, self.widths = self._columns(self.terms)
        count, errors = len(self.own), weak.now.errors
        factors = np.array([*self.own.values()]) * self.norms[:count]
        self.whole = errors + self.columns[:, :count] @ factors  # what the function must explain
        moved = np.any([slopes.any(axis=0) for _, slopes in self.calls], axis=0).ravel()
        self.rows = np.isfinite(weak.fitter.series.states[:, moved]).sum()
        self.squares = np.square(errors.reshape(-1, len(moved))[:, moved]).sum() + 1e-6
        self.rest = errors @ errors - self.squares  # of the other states

    def _cost(self, term: Node) -> float:
        inner = sum(value not in ROUND for value in constants_in(term))
        price = self.weak.space.term_cost(term, len(self.args)).nats
        return price + TERM + TUNED.constant_cost + INNER_CONSTANT * inner

    def _columns(self, terms: Sequence[Node]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of unit length; the lengths that they had; and the variances of their factors' priors."""
        pairs = [(slopes, _values(terms, args)) for args, slopes in self.calls]
        columns = np.sum([self.weak.integrals(*pair) for pair in pairs], axis=0)
        norms = np.sqrt(np.einsum("ij,ij->j", columns, columns))
        slopes, values = pairs[0]
        effects = np.square(slopes / self.weak.speeds).max(axis=1) @ values**2 / len(values)
        usable = (norms > 0) & (norms < 1e150) & (effects > 0)
        found = columns / norms, norms, norms**2 / effects
        columns, norms, widths = (np.where(usable, own, 0.0) for own in found)
        return columns, norms, widths

    def _beside_target(self, columns: np.ndarray, anew: bool) -> np.ndarray:
        """Less what the constants that stay can do. The columns stand for the function `anew`,
        or else are added to it.
        """
        now, mine = self.weak.now, {*map(abs, constants_in(self.part))}
        held = now.columns[:, [not (anew and abs(c) in mine) for c in now.constants.tolist()]]
        basis, strengths, _ = np.linalg.svd(held / (np.hypot.reduce(held) + 1e-300), False)
        basis, both = basis[:, strengths > 1e-6], np.c_[columns, self.whole if anew else now.errors]
        return both - basis @ (basis.T @ both)

    def _level(self, anew: bool) -> float:
        """What a proposal must beat."""
        count, errors = len(self.own) * anew, self.weak.now.errors
        level = self.misfit(errors @ errors) + self.costs[:count].sum() - math.lgamma(count + 1)
        return float(
            level + np.log1p(self.widths[:count] * _pivots(self.columns[:, :count])).sum() / 2
        )

    def misfit(self, squares: np.ndarray) -> np.ndarray:
        """As if the noise of the states that the function moves were fitted anew."""
        share = (squares - self.rest) / self.squares
        return self.rows / 2 * (np.log(share.clip(LEAST_SHARE)) + (share - LEAST_SHARE).clip(max=0))

    def _best(
        self, columns: np.ndarray, costs: np.ndarray, widths: np.ndarray, most: int, anew: bool
    ) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
        both, level = self._beside_target(columns, anew), self._level(anew)
        for cost, picks, weights in _subsets(both, costs, widths, self.misfit, most):
            yield cost - level, picks, weights

    def around(self, leads: Sequence[int], pool: Sequence[int]) -> list[Proposal]:
        """Each leading term, with its inner constants free to move, and a few from the pool.

        Such a term seldom wins by its first constants alone.
        """
        moved = [own for i in leads for own in nudged(self.terms[i], MOST_INNER)]
        if not moved:
            return []
        count, near = len(pool), self._columns(moved)[0].reshape(-1, len(leads), MOST_INNER)
        first = self.columns[:, leads, None]
        groups = np.concatenate([first, (near - first) * (near != 0) / SLIGHT], axis=2)
        both = self._beside_target(
            np.c_[groups.reshape(len(first), -1), self.columns[:, pool]], True
        )
        groups, both = (
            both[:, : -count - 1].T.reshape(len(leads), MOST_INNER + 1, -1),
            both[:, -count - 1 :],
        )
        grams, shared = (
            groups @ groups.swapaxes(1, 2) + 1e-10 * np.eye(MOST_INNER + 1),
            groups @ both,
        )
        left = both.T @ both - shared.swapaxes(1, 2) @ np.linalg.solve(grams, shared)
        widths = self.widths[leads, None, None]
        spent = (
            self.costs[leads] + np.linalg.slogdet(np.eye(MOST_INNER + 1) + widths * grams)[1] / 2
        )
        each, picks, found = np.arange(len(leads)), [np.array(leads)], []
        for size in range(1, 5):
            totals = np.nan_to_num(spent + self.misfit(left[:, -1, -1]), nan=np.inf)
            found += [(totals[g], [own[g] for own in picks]) for g in np.argsort(totals)[:8]]
            norms = np.einsum("gii->gi", left)[:, :-1]
            norms = np.where(norms > 1e-10, norms, np.nan)
            prices = self.costs[pool] + np.log1p(self.widths[pool] * norms) / 2 - math.log(size + 1)
            gains = prices + self.misfit(left[:, -1:, -1] - left[:, -1, :-1] ** 2 / norms)
            new = np.nan_to_num(gains, nan=np.inf).argmin(axis=1)
            row = left[each, new] / np.sqrt(norms[each, new])[:, None]
            left, spent = left - row[:, :, None] * row[:, None], spent + prices[each, new]
            picks.append(np.array(pool)[new])
        proposals, level = [], self._level(True)
        for total, own in sorted(found)[:8]:
            if total < math.inf:
                weights = (
                    np.linalg.lstsq(self.columns[:, own], self.whole, None)[0] / self.norms[own]
                )
                part = sum_of(
                    {self.terms[i]: w for i, w in zip(own, weights.tolist(), strict=True)}
                )
                proposals.append(Proposal(total - level, part))
        return proposals

    def sums(self, pool: Sequence[int], anew: bool = True) -> list[Proposal]:
        """Of these terms. One that is only added starts small, since the rest must make room."""
        found, most = [], max(MOST_TERMS, len(self.own)) if anew else 2
        given = self.columns[:, pool], self.costs[pool], self.widths[pool]
        for change, picks, weights in self._best(*given, most, anew):
            picks = np.array(pool)[picks]
            weights = weights / self.norms[picks] * (1 if anew else 1e-3)
            part = sum_of({self.terms[i]: w for i, w in zip(picks, weights.tolist(), strict=True)})
            found.append(Proposal(change, part if anew else call("+", self.part, part)))
        return sorted(found)

    def bends(self) -> list[Proposal]:
        """The function with one term bent."""
        operators = self.weak.space.operators
        pairs = [(term, new) for term in self.own for new in bent(term, self.args, operators)]
        if not pairs:
            return []
        columns, _, widths = self._columns([call("-", new, term) for term, new in pairs])
        found, costs = [], np.full(len(pairs), INNER_CONSTANT)
        for change, (i,), _ in self._best(columns, costs, widths, 1, False):
            terms = {pairs[i][1] if t == pairs[i][0] else t: c for t, c in self.own.items()}
            found.append(Proposal(change, sum_of(terms)))
        return found


def polynomials(weak: WeakForm, k: int) -> list[list[Proposal]]:
    """Lists of proposals, each best first: up to degree 2, of any degree, and with terms added."""
    regression = Regression(weak, k)
    count, every = len(regression.own), range(len(regression.terms))
    plain = [regression.terms.index(term) for term in products(len(regression.args))]
    pools = plain[: math.comb(len(regression.args) + 2, 2)], plain
    return [*map(regression.sums, pools), regression.sums(every[count:], anew=False)]


def any_sums(
    weak: WeakForm, k: int, known: Sequence[Node], rng: np.random.Generator
) -> list[list[Proposal]]:
    """Likewise, with `known` terms and drawn ones."""
    args, own = next(weak.calls(k))[0], [*weak.space.terms(weak.fit.candidate.parts[k], k)]
    further = [*((term, term) for term in known), *shaped(args, own, weak.space.operators, rng)]
    regression = Regression(weak, k, further)
    count, every = len(regression.own), range(len(regression.terms))
    plain = [regression.terms.index(term) for term in products(len(args))]
    curved = [i for i, term in enumerate(regression.terms) if {*constants_in(term)} - {*ROUND}]
    low = sorted({*every[:count], *plain[:MOST_BESIDE]})
    return [
        *(regression.sums(pool) for pool in (every, every[:count], plain)),
        regression.sums(every[count:], anew=False),
        regression.around(rng.permutation(curved)[:MOST_LEADS].tolist(), low),
        regression.bends(),
    ]


def _values(terms: Sequence[Node], args: np.ndarray) -> np.ndarray:
    known: dict[Node, np.ndarray] = {}

    def value(node: Node) -> np.ndarray:
        if node.op == "*":
            return value(node.args[0]) * value(node.args[1])
        return known[node] if node in known else known.setdefault(node, evaluate(node, args))

    return np.array([*map(value, terms)]).T


def _pivots(columns: np.ndarray) -> np.ndarray:
    """The square of what each column adds to those before it."""
    return np.resize(np.linalg.qr(columns)[1].diagonal() ** 2, columns.shape[1])


def _subsets(
    both: np.ndarray, costs: np.ndarray, widths: np.ndarray, misfit: Callable, most: int
) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
    """By a beam search, the best few sets of columns of each size, for the last column."""
    gram, count = both.T @ both, len(costs)
    tags = np.random.default_rng(0).integers(2**56, size=count)
    picks, factors = np.zeros((1, 0), int), np.zeros((1, 0, count + 1))
    left, pulls, spent = gram.diagonal()[None], gram[-1:], np.zeros(1)
    for size in range(1, min(most, count) + 1):
        norms = np.where(left[:, :-1] > 1e-11, left[:, :-1], np.nan)
        prices = spent[:, None] + costs + np.log1p(widths * norms) / 2 - math.log(size)
        totals = prices + misfit(left[:, -1:] - pulls[:, :-1] ** 2 / norms)
        order = np.argpartition(totals, min(3 * BEAM, totals.size - 1), axis=None)[: 3 * BEAM]
        order = order[np.argsort(totals.flat[order])]
        parents, new = np.divmod(order[np.isfinite(totals.flat[order])], count)
        kept = np.sort(np.unique(tags[picks[parents]].sum(axis=1) + tags[new], True)[1])[:BEAM]
        if not len(kept):
            return
        parents, new = parents[kept], new[kept]
        factors, pivots = factors[parents], np.sqrt(left[parents, new])[:, None]
        row = gram[new] - np.einsum("bs,bsm->bm", factors[np.arange(len(new)), :, new], factors)
        row /= pivots
        picks, factors = np.c_[picks[parents], new], np.concatenate([factors, row[:, None]], 1)
        left, pulls = left[parents] - row**2, pulls[parents] - row * row[:, -1:]
        spent = prices[parents, new]
        for b, own in enumerate(picks[:3]):
            weights = np.linalg.solve(np.triu(factors[b][:, own]), factors[b][:, -1])
            yield totals[parents[b], new[b]], own, weights
