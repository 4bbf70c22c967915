"""The search: the weak form proposes equations, and integration chooses among them."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dimorph.dynamics.fitting import SystemFitter
from dimorph.dynamics.prior import system_prior
from dimorph.dynamics.proposals import any_sums, polynomials
from dimorph.dynamics.space import BY_RUN, released, sum_of, with_parts
from dimorph.dynamics.starts import global_fit
from dimorph.dynamics.terms import renamed
from dimorph.dynamics.weak_form import WeakForm
from dimorph.errors import InputError
from dimorph.formula.algebra.factoring import is_polynomial
from dimorph.formula.algebra.simplify import Inexpressible
from dimorph.formula.tree import ZERO, Node, free, leaves
from dimorph.inference.archive import Leaders
from dimorph.inference.evidence import Fit
from dimorph.model.model import Model
from dimorph.options import Options
from dimorph.parameters.by_group import differing, identity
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
TIME_SHARE, MOMENT = 0.7, 0.02  # of the time that is left, for such a search; and its least seconds
LARGEST = 30  # of its formulas
MOST_TAKEN, SHORTER = 10, 3  # of them: those nearest in size to its choice, less so many nodes
KNOWN_TERMS = 40
BY_RUN_TRIALS, BY_RUN_PARENTS = 2, 3  # constants that are tried by run, in so many best systems
MOST_BY_RUN = 2  # of a system that is searched for

TableSearch = Callable[[Problem, Options], Model]


class SystemSearch:
    def __init__(self, fitter: SystemFitter, table_search: TableSearch) -> None:
        self.fitter, self.space, self.has_time = fitter, fitter.space, fitter.has_time
        self.table_search, self.rounds, self.evolved = table_search, 0, 0
        self.rng = np.random.default_rng(self.space.options.seed)
        self.archive, self.least = Leaders(), math.inf
        self.lengths: dict[str, float] = {}  # the least of each form
        self.tries: Counter[str] = Counter()
        self.visits: dict[tuple, float] = {}  # the length at which a function was last varied
        self.known: list[dict[Node, None]] = [{} for _ in self.space.functions]  # evolved terms
        self.turn, self.obeys_limits = 0, True
        self.run_gain = 0.0  # the most that constants by run have gained

    @property
    def evaluations(self) -> int:
        return self.evolved + self.fitter.filter.passes

    def resume(self, rounds: int, trees: list[Node]) -> None:
        """From an earlier archive. The data may have grown since."""
        self.rounds, self.rng = rounds, np.random.default_rng([self.space.options.seed, rounds])
        for tree in trees:
            self.offer(tree, self.fitter.filter.first_variances)

    def offer(
        self, given: Node, variances: np.ndarray, hope: float = -math.inf, settle: bool = True
    ) -> None:
        """Fits it, unless its form has already done as well as is hoped; then tries it rounded.

        To `settle` the noise, a promising system is fitted once more from a steady start.
        """
        if not (tree := self.space.simplified(given)) or not self._allows(tree):
            return
        form = system_prior(tree, self.space)[1]
        if hope > self.lengths.get(form, math.inf) - WORTHWHILE:
            return
        if self.tries[form] >= TRIES and hope > self.least - WORTHWHILE:
            return
        self.tries[form] += 1
        fit = self.fitter.fit(tree, variances, self.least + WIDE_MARGIN + self.run_gain)
        if fit and (self.run_gain or not self.space.functions or self._is_asked(fit.tree)):
            fit = self._by_run(fit)
        if fit and settle and fit.length < self.least + (MARGIN if _drifts(fit) else -MARGIN):
            steady = fit.residuals.variances.for_similar(steady=True)
            again = self.fitter.fit(fit.tree, steady, fit.length)
            fit = again if again and again.length < fit.length else fit
        if fit and not self._allows(fit.tree):  # its first constants obey a limit, its best do not
            fit = self.fitter.fit(tree, variances, hold=True) if fit.length < self.least else None
        if not fit or (self._is_asked(fit.tree) and self.archive.fits):
            return
        self.archive.take(fit)
        self.lengths[form] = min(fit.length, self.lengths.get(form, math.inf))
        self.least = min(self.least, fit.length)
        if fit.length < self.least + ROUNDING_GAIN * fit.parameters and not _drifts(fit):
            simpler, gain = self.fitter.rounded(fit)
            if gain and fit.length - gain < self.least + MARGIN and self.tries[form] < MOST_TRIES:
                self.offer(simpler, fit.residuals.variances.values, fit.length - gain, settle=False)

    def _by_run(self, shared: Fit) -> Fit:
        """Lets one constant after another differ by run, for as long as that pays or is asked.

        A wrong law gains from that too. So a searched one may have only a few such constants, and
        they must leave no drift.
        """
        fit, is_searched = shared, bool(self.space.functions)
        variances = shared.residuals.variances.for_similar(steady=True)
        while self.has_time():
            asked = self._is_asked(fit.tree)
            is_full = is_searched and len({leaf.key for leaf in differing(fit.tree)}) >= MOST_BY_RUN
            if not asked and (is_full or fit.length > self.least + WIDE_MARGIN + self.run_gain):
                break
            trees = self.fitter.by_run(fit)[: 1 if asked else BY_RUN_TRIALS]
            fits = filter(None, (self.fitter.fit(tree, variances) for tree in trees))
            best = min(fits, key=lambda found: found.length, default=None)
            if not best or not (asked or best.length < fit.length):
                break
            fit, shared = best, best if asked else shared
        if is_searched and _drifts(fit):
            return shared
        self.run_gain = max(self.run_gain, shared.length - fit.length)
        return fit

    def _try_runs(self) -> None:
        """Only once that has helped one of the best systems, every system may differ by run."""
        for fit in self.archive.members[:BY_RUN_PARENTS] if not self.run_gain else ():
            if (found := self._by_run(fit)) is not fit:
                self.offer(found.tree, found.residuals.variances.values)

    def _is_asked(self, tree: Node) -> bool:
        """Whether a constant that is to differ does not yet."""
        several = len(self.fitter.series.groups.labels) > 1
        return several and any(
            identity(leaf).prescribed == BY_RUN and not leaf.differs for leaf in leaves(tree)
        )

    def _allows(self, tree: Node) -> bool:
        if not (self.obeys_limits and self.space.breaks(tree)):
            return True
        return self.space.obeying(tree) is not None

    def vary(self, plain: bool = False) -> None:
        """Tries other sums of terms for one function, in the best system that has not had that."""
        order = np.roll(range(len(self.space.functions)), -self.turn).tolist()
        self.turn += 1
        for fit, k in itertools.product(self.archive.members[:PARENTS], order):
            if fit.length < self.visits.get((fit.form, k, plain), math.inf) - WORTHWHILE:
                self.visits[fit.form, k, plain] = fit.length
                break
        else:
            return self.visits.clear()
        weak = WeakForm(self.fitter, fit)
        enough, leap = self.tries.total() + TRIALS, self.least - LEAP
        kinds = polynomials(weak, k) if plain else any_sums(weak, k, self._known(fit, k), self.rng)
        # The best of each kind come first, then the second best, then the rest.
        ranked = [(min(rank, 2), *found) for kind in kinds for rank, found in enumerate(kind)]
        for rank, change, part in sorted(ranked, key=lambda row: row[:2]):
            if self.tries.total() >= enough or self.least < leap or not self.has_time():
                break
            if change < (MARGIN if rank else WIDE_MARGIN):
                variances = fit.residuals.variances.for_similar()
                self.offer(with_parts(fit.tree, {k: part}), variances, fit.length + change)

    def _known(self, fit: Fit, k: int) -> list[Node]:
        """The terms that the search for formulas has found, and those of the other functions."""
        known, arities = [*self.known[k]][-KNOWN_TERMS:], self.space.arities
        for j, part in enumerate(self.space.parts(fit.tree)):
            for term in self.space.terms(part, j):
                if arities[j] == arities[k] and not is_polynomial(term):
                    known += renamed(term, arities[k], self.rng)
        return known

    def _renew_all(self, fit: Fit) -> None:
        """A new polynomial for every function, since wrong equations can prop each other up."""
        weak, functions = WeakForm(self.fitter, fit), range(len(self.space.functions))
        each = {k: polynomials(weak, k) for k in functions if self.has_time()}
        for kind in range(2) if each else ():
            parts = {k: kinds[kind][0].part for k, kinds in each.items() if kinds[kind]}
            self.offer(with_parts(fit.tree, parts), fit.residuals.variances.for_similar())

    def _evolved(self, fit: Fit, k: int) -> Iterator[Node]:
        """Formulas for the kth function, from the search of the table that the weak form gives."""
        table, name = WeakForm(self.fitter, fit).table(k, self.rng), self.space.functions[k]
        *X, y, weights = table[np.isfinite(table).all(axis=1) & (table[:, -1] > 0)].T.copy()
        if len(y) <= SHORTER:
            return
        left = self.fitter.deadline - time.perf_counter()
        evaluations = int(EVALUATIONS * (1 + GROWTH * self.rounds))
        options = Options(
            seed=int(self.rng.integers(2**31)),
            time_limit=None if left == math.inf else max(TIME_SHARE * left, MOMENT),
            max_evaluations=min(evaluations, self.space.options.max_evaluations or evaluations),
            max_size=self.space.options.max_size or LARGEST,
            operators=self.space.options.operators,
            constraints=self.space.limit_texts[name],
            loss="mse",
            settings=self.space.options.settings,
        )
        problem = Problem(np.column_stack(X), y, weights, self.space.system.parameters(name), name)
        with suppress(InputError):  # as where no formula in that table obeys the limits
            model = self.table_search(replace(problem, named=True), options)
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
                yield sum_of({released(term): free(factor.value) for term, factor in terms.items()})
        if self.space.options.constraints:  # a constant may lie right on a limit
            yield part

    def _evolve(self, k: int) -> None:
        fit = self.archive.best
        for part in itertools.takewhile(lambda _: self.has_time(), self._evolved(fit, k)):
            terms = self.space.terms(part, k)
            self.known[k] |= dict.fromkeys(term for term in terms if not is_polynomial(term))
            self.offer(with_parts(fit.tree, {k: part}), fit.residuals.variances.for_similar())

    def begin(self) -> Iterator[None]:
        """From no change at all, or the template's constants, to a polynomial for each function.

        This ignores the limits, which such a start need not obey.
        """
        space, fitter, variances = self.space, self.fitter, self.fitter.filter.first_variances
        self.obeys_limits = not space.options.constraints
        still = space.candidate(ZERO for _ in space.functions)
        first = None if space.system.constants else fitter.fit(still, variances, iterations=0)
        if first := first or global_fit(fitter, self.rng):
            self.offer(first.tree, first.residuals.variances.values)
            for noise in () if space.functions else (fitter.filter.even_variances, variances):
                self.offer(first.tree, noise)
            self._renew_all(first)
            self._try_runs()
            yield from self._vary_plainly()
        if self.archive.fits and not self.obeys_limits:
            self._impose_limits()
            all(self.has_time() for _ in self._vary_plainly())
        if not self.archive.fits:
            raise InputError(
                "no system was found that has the template's form, obeys the limits and can be "
                "integrated: search longer, or loosen them"
            )

    def _vary_plainly(self) -> Iterator[None]:
        self.visits.clear()
        for _ in range(PLAIN_STEPS * len(self.space.functions)):
            if self.obeys_limits and self.archive.fits:
                yield
            self.vary(plain=True)

    def _impose_limits(self) -> None:
        """Starts anew from the best system, with an evolved formula wherever it breaks one."""
        best, self.archive, self.obeys_limits = self.archive.best, Leaders(), True
        self.least, self.lengths, self.tries, tree = math.inf, {}, Counter(), best.tree
        for k in range(len(self.space.functions)):
            if not self.space.obeying(tree, only=k):
                trees = [with_parts(tree, {k: part}) for part in self._evolved(best, k)]
                tree = next((new for new in trees if self.space.obeying(new, only=k)), tree)
        for variances in (best.residuals.variances.values, self.fitter.filter.first_variances):
            self.offer(tree, variances)
        if not self.archive.fits:
            self.offer(self.space.candidate(ZERO for _ in self.space.functions), variances)

    def steps(self) -> Iterator[None]:
        """Without end, but for a template that has no unknown function."""
        if not self.archive.fits:
            yield from self.begin()
        while functions := range(len(self.space.functions)):
            self._try_runs()
            yield
            self._renew_all(self.archive.best)
            for _ in range(STEPS * len(functions)):
                yield
                self.vary()
            for k in functions:
                yield
                self._evolve(k)
            self.rounds += 1
            self.visits.clear()  # the best get new terms to try


def _drifts(fit: Fit) -> bool:
    return bool(fit.residuals.variances.drifts.any())
