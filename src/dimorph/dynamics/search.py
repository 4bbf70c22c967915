"""The search: the weak form proposes equations, and integration chooses among them."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from dimorph.dynamics.fitting import by_run, fitted, rounded
from dimorph.dynamics.likelihood import KalmanFilter, SystemFit
from dimorph.dynamics.proposals import Regression, any_sums, polynomials
from dimorph.dynamics.space import sum_of, unrounded, with_parts
from dimorph.dynamics.starts import global_fit
from dimorph.dynamics.terms import SLIGHT
from dimorph.dynamics.weak_form import WeakForm
from dimorph.errors import InputError
from dimorph.formula.algebra.factoring import is_polynomial
from dimorph.formula.algebra.simplify import Inexpressible
from dimorph.formula.tree import ONE, Node, call, chained, free, variable
from dimorph.inference.archive import Leaders
from dimorph.model.model import Model
from dimorph.options import Options
from dimorph.parameters.by_group import differing
from dimorph.structure.outputs import MOMENT
from dimorph.structure.problem import Problem

# In nats:
MARGIN = 6.0  # by which a proposal may seem worse than the best, and still be integrated
WIDE_MARGIN = 18.0  # the same for the first of its kind
WORTHWHILE = 2.0  # the least gain for which anything is done again
ROUNDING_GAIN = 8.0  # the most that is hoped for from rounding a constant
LEAP = 60.0  # a gain after which the other proposals are out of date

TRIALS = 10  # proposals that are integrated, for one function of one system
TRIES, MOST_TRIES = 3, 9  # fits of one form: of one that is not the best, and before no rounding
PARENTS = 8  # the best systems, which are varied
PLAIN_STEPS, STEPS = 3, 4  # for each function: with polynomials at first, and then in each round
EVALUATIONS, GROWTH = 25_000, 0.25  # of the first search for formulas; and more in each round
TIME_SHARE = 0.7  # of the time that is left, for such a search
LARGEST = 30  # of its formulas
MOST_TAKEN, SHORTER = 10, 3  # of them: those nearest in size to its choice, less so many nodes
KNOWN_TERMS = 40
FROM_AFAR = 150  # iterations, for constants that start near 0
BY_RUN_TRIALS, BY_RUN_PARENTS = 2, 3  # constants that are tried by run, in so many best systems
MOST_BY_RUN = 2  # of a system that is searched for

TableSearch = Callable[[Problem, Options], Model]


class SystemSearch:
    def __init__(self, by: KalmanFilter, table_search: TableSearch, rounds: int = 0) -> None:
        """`rounds` are those of an earlier search, which this one resumes."""
        self.filter, self.space, self.has_time = by, by.space, by.has_time
        self._fit = partial(fitted, by)
        self.table_search, self.rounds, self.evolved = table_search, rounds, 0
        self.functions = range(len(self.space.functions))
        self.rng = np.random.default_rng([self.space.options.seed, rounds])
        self.archive, self.least = Leaders[SystemFit](), math.inf
        self.lengths: dict[str, float] = {}  # the least of each form
        self.tries: Counter[str] = Counter()
        self.visits: dict[tuple, float] = {}  # the length at which a function was last varied
        self.known: list[list[Node]] = [[] for _ in self.functions]  # the evolved terms of each
        self.turn = 0
        self.run_gain = 0.0  # the most that constants by run have gained

    @property
    def evaluations(self) -> int:
        return self.evolved + self.filter.passes

    def offer(
        self, given: Node, variances: np.ndarray, hope: float = -math.inf, settle: bool = True
    ) -> None:
        """Fits it, unless its form has already done as well as is hoped; then tries it rounded.

        To `settle` the noise, a promising system is fitted once more from a steady start.
        """
        if not (tree := self.space.simplified(given)):
            return
        form = self.space.prior(tree)[1]
        to_beat = self.least if self.tries[form] >= TRIES else self.lengths.get(form, math.inf)
        if hope > to_beat - WORTHWHILE or not self.space.allows(tree):
            return
        self.tries[form] += 1
        fit = self._fit(tree, variances, self.least + WIDE_MARGIN + self.run_gain)
        if fit.length == math.inf:
            return
        if self.run_gain or not self.functions:
            fit = self._by_run(fit)
        if settle and fit.length < self.least + (MARGIN if any(fit.drifts) else -MARGIN):
            again = self._fit(fit.tree, fit.for_similar(steady=True), fit.length)
            fit = min(fit, again, key=_length)
        if not self.space.allows(fit.tree):  # its first constants obey a limit, its best do not
            if fit.length > self.least:
                return
            fit = self._fit(tree, variances, hold=True)
        self.archive.take(fit)
        self.lengths[form] = min(fit.length, self.lengths.get(form, math.inf))
        self.least = min(self.least, fit.length)
        if (
            fit.length < self.least + ROUNDING_GAIN * len(fit.values)
            and self.tries[form] < MOST_TRIES
        ):
            self._round(fit)

    def _round(self, fit: SystemFit) -> None:
        """Of the systems that drift, only the best is worth the time."""
        if len(fit.values) and (fit.length == self.least or not any(fit.drifts)):
            simpler, gain = rounded(fit)
            if gain and fit.length - gain < self.least + MARGIN:
                self.offer(simpler, fit.variances, fit.length - gain, settle=False)

    def _by_run(self, shared: SystemFit) -> SystemFit:
        """Lets one constant after another differ by run, for as long as that pays.

        A wrong law gains from that too. So a searched one may have only a few such constants, and
        they must leave no drift.
        """
        fit, variances = shared, shared.for_similar(steady=True)
        while self.has_time() and fit.length < self.least + WIDE_MARGIN + self.run_gain:
            if self.functions and len(differing(fit.tree)) >= MOST_BY_RUN:
                break
            trees = by_run(fit)[:BY_RUN_TRIALS]
            best = min([fit, *(self._fit(tree, variances) for tree in trees)], key=_length)
            if best is fit:
                break
            fit = best
        if self.functions and any(fit.drifts):
            return shared
        self.run_gain = max(self.run_gain, shared.length - fit.length)
        return fit

    def _try_runs(self) -> None:
        """Only once that has helped one of the best systems, every system may differ by run."""
        for fit in self.archive.members[:BY_RUN_PARENTS] if not self.run_gain else ():
            if (found := self._by_run(fit)) is not fit:
                self.offer(found.tree, found.variances)

    def _vary(self, plain: bool = False) -> None:
        """Tries other sums of terms for one function, in the best system that has not had that."""
        order = np.roll(self.functions, -self.turn).tolist()
        self.turn += 1
        for fit, k in itertools.product(self.archive.members[:PARENTS], order):
            if fit.length < self.visits.get((fit.form, k), math.inf) - WORTHWHILE:
                self.visits[fit.form, k] = fit.length
                break
        else:
            return self.visits.clear()
        weak = WeakForm(fit, k)
        enough, leap = self.tries.total() + TRIALS, self.least - LEAP
        kinds = (
            polynomials(weak) if plain else any_sums(weak, self.known[k][-KNOWN_TERMS:], self.rng)
        )
        # The best of each kind come first, then the second best, then the rest.
        ranked = [(min(rank, 2), *found) for kind in kinds for rank, found in enumerate(kind)]
        for rank, change, part in sorted(ranked, key=lambda row: row[:2]):
            if self.tries.total() >= enough or self.least < leap or not self.has_time():
                break
            if change < (MARGIN if rank else WIDE_MARGIN):
                self.offer(with_parts(fit.tree, {k: part}), fit.for_similar(), fit.length + change)

    def _renew_all(self, fit: SystemFit) -> None:
        """A new polynomial for every function, since wrong equations can prop each other up."""
        each = [polynomials(WeakForm(fit, k))[:2] for k in self.functions if self.has_time()]
        for kind in zip(*each, strict=True):
            parts = {k: proposals[0][1] for k, proposals in enumerate(kind) if proposals}
            self.offer(with_parts(fit.tree, parts), fit.for_similar())

    def _evolved(self, fit: SystemFit, k: int) -> Iterator[Node]:
        """Formulas for the kth function, from the search of the table that the weak form gives."""
        table, name = WeakForm(fit, k).table(self.rng), self.space.functions[k]
        *X, y, weights = table[np.isfinite(table).all(axis=1) & (table[:, -1] > 0)].T.copy()
        if len(y) <= SHORTER:
            return
        given, left = self.space.options, self.filter.deadline - time.perf_counter()
        evaluations = int(EVALUATIONS * (1 + GROWTH * self.rounds))
        options = Options(
            seed=int(self.rng.integers(2**31)),
            time_limit=None if left == math.inf else max(TIME_SHARE * left, MOMENT),
            max_evaluations=min(evaluations, given.max_evaluations or evaluations),
            max_size=given.max_size or LARGEST,
            operators=given.operators,
            constraints=self.space.limit_texts[k],
            loss="mse",
            settings=given.settings,
        )
        variables = self.space.system.parameters(name)
        problem = Problem(np.column_stack(X), y, weights, variables, name, named=True)
        with suppress(InputError):  # as where no formula in that table obeys the limits
            model = self.table_search(problem, options)
            self.evolved += model.run.evaluations
            if model.run.stop == "interrupt":
                raise KeyboardInterrupt
            wanted = model.entry().size - SHORTER
            for entry in sorted(model.front, key=lambda e: abs(e.size - wanted))[:MOST_TAKEN]:
                yield from self._versions(entry.tree, k)

    def _versions(self, part: Node, k: int) -> Iterator[Node]:
        """As found, and multiplied out. What seemed round in the table is to be fitted again."""
        with suppress(Inexpressible):
            each = (self.space.terms(part, k, expand) for expand in (False, True))
            for terms in {len(terms): terms for terms in each}.values():
                factors = {unrounded(term): free(c.value) for term, c in terms.items()}
                self.known[k] += itertools.filterfalse(is_polynomial, factors)
                yield sum_of(factors)
        if self.space.options.constraints:  # a constant may lie right on a limit
            yield part

    def begin(self) -> Iterator[None]:
        """From no change at all, or the template's constants, to a polynomial for each function."""
        space, variances = self.space, self.filter.first_variances
        first: SystemFit | None = self._fit(space.candidate(), variances, iterations=0)
        if space.system.constants or not first or first.length == math.inf:
            first = global_fit(self.filter, self.rng)
        if first:
            self.offer(first.tree, first.variances)
            for noise in () if self.functions else (self.filter.even_variances, variances):
                self.offer(first.tree, noise)
            self._renew_all(first)
            if space.options.template and "pow" in space.operators:
                for k in self.functions:
                    self._try_product(first, k)
            self._try_runs()
            if not self.archive.fits:
                self.offer(self._within_limits(first), first.variances)
        if not self.archive.fits:
            raise InputError(
                "no system was found that has the template's form, obeys the limits and can be "
                "integrated: search longer, or loosen them"
            )
        for _ in range(PLAIN_STEPS * len(self.functions)):
            yield
            self._vary(plain=True)

    def _try_product(self, first: SystemFit, k: int) -> None:
        """A template's function is often a rate law: one product, with a factor for each argument.

        Sums do not lead there, so it starts as a power law too, which is then bent.
        """

        def offered(part: Node, like: SystemFit) -> SystemFit:
            """Fitted to the end, since such a fit gains slowly at first."""
            tree = with_parts(like.tree, {k: part})
            fit = self._fit(tree, like.for_similar(), iterations=FROM_AFAR)
            self.offer(fit.tree, fit.variances)
            return fit

        powers = [call("pow", variable(j), free(SLIGHT)) for j in sorted(self.space.positive[k])]
        for _, level in Regression(WeakForm(first, k)).sums([ONE]):
            if (law := offered(chained("*", [level, *powers]), first)).length < math.inf:
                for _, part in Regression(WeakForm(law, k)).bends():
                    offered(part, law)

    def _within_limits(self, fit: SystemFit) -> Node:
        """With an evolved formula wherever that breaks fewer of them."""
        tree = fit.tree
        for k in self.functions:
            others = (with_parts(tree, {k: part}) for part in self._evolved(fit, k))
            tree = min([tree, *others], key=self.space.breaches)
        return tree

    def steps(self) -> Iterator[None]:
        """Without end, but for a template that has no unknown function."""
        if not self.archive.fits:
            yield from self.begin()
        while self.functions:
            self.visits.clear()  # the best get new terms to try
            self._try_runs()
            yield
            self._renew_all(self.archive.best)
            for _ in range(STEPS * len(self.functions)):
                yield
                self._vary()
            for k in self.functions:
                yield
                best = self.archive.best
                for part in self._evolved(best, k):
                    if self.has_time():
                        self.offer(with_parts(best.tree, {k: part}), best.for_similar())
            self.rounds += 1


def _length(fit: SystemFit) -> float:
    return fit.length
