"""The search: the weak form proposes equations, and integration chooses among them."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from dimorph.dynamics.fitting import fitted, global_fit, rounded, variants_by_run
from dimorph.dynamics.likelihood import KalmanFilter, SystemFit
from dimorph.dynamics.proposals import SLIGHT, TermRegression
from dimorph.dynamics.space import sum_of, unrounded
from dimorph.dynamics.weak_form import WeakForm
from dimorph.errors import InputError
from dimorph.formula.algebra.simplify import Inexpressible
from dimorph.formula.tree import Node, call, chained, free, variable
from dimorph.inference.archive import Leaders
from dimorph.model.model import Model
from dimorph.options import Options
from dimorph.parameters.by_group import differing
from dimorph.structure.outputs import MOMENT
from dimorph.structure.problem import Problem

# In nats:
MARGIN = 6.0  # by which a proposal may seem worse than the best, and still be integrated
WIDE_MARGIN = 18.0  # the same for the first of its kind
WORTHWHILE = 2.0  # the least gain for which a form is fitted again
ROUNDING_GAIN = 8.0  # the most that is expected from rounding a constant

TRIALS = 10  # proposals that are integrated, for one function of one system
TRIES, MOST_TRIES = 3, 9  # fits of one form: of one that is not the best, and before no rounding
POLYNOMIAL_STEPS, STEPS = 3, 4  # for each function: at first, and then in each round
EVALUATIONS, GROWTH = 25_000, 0.25  # of the first search for formulas; and more in each round
TIME_SHARE = 0.7  # of the time that is left, for such a search
LEAST_ROWS = 4  # of its table
LARGEST = 30  # nodes, in its formulas
MOST_TAKEN, SHORTER = 10, 3  # of them: those nearest in size to its choice, less so many nodes
POWER_LAW_ITERATIONS = 150  # since constants that start near 0 gain slowly at first
BY_RUN_TRIALS, BY_RUN_PARENTS = 2, 3  # constants that are tried by run, in so many best systems
MOST_BY_RUN = 2  # constants, in a system that is searched for

TableSearch = Callable[[Problem, Options], Model]
by_length = attrgetter("length")


class SystemSearch:
    """A local search that replaces one unknown function at a time in the best systems."""

    def __init__(self, kalman: KalmanFilter, table_search: TableSearch) -> None:
        self.filter = kalman
        self.space = kalman.space
        self.table_search = table_search
        self.rounds = 0
        self.functions = [*range(len(self.space.functions))]
        self.rng = np.random.default_rng([self.space.options.seed, self.rounds])
        self.archive = Leaders[SystemFit]()
        self.least = math.inf  # of all lengths
        self.lengths: dict[str, float] = {}  # the least of each form
        self.tries: Counter[str] = Counter()  # the fits of each form
        self.varied: set[tuple[str, int]] = set()  # in this round: a form, and which function
        self.run_gain = 0.0  # the most that constants by run have gained

    def steps(self) -> Iterator[None]:
        """Searches, and pauses after each step. Only a template with no unknown function ends."""
        if not self.archive.fits:
            yield from self.begin()
        while self.functions:
            self.varied.clear()
            self._try_runs()
            # The list is repeated, so the functions take turns.
            for k in self.functions * STEPS:
                yield
                self._vary(k)
            for k in self.functions:
                yield
                best = self.archive.best
                for part in self._evolved(best, k):
                    if self.filter.has_time():
                        self.offer(best.tree.with_arg(k, part), best.next_variances())
            self.rounds += 1

    def begin(self) -> Iterator[None]:
        """Goes from rates of 0, or the template's constants, to a polynomial for each function."""
        kalman = self.filter
        first = fitted(kalman, self.space.candidate(), kalman.first_variances, iterations=0)
        if self.space.system.constants or first.length == math.inf:
            first = global_fit(kalman, self.rng)
        if first.length < math.inf:
            self._start_from(first)
        if not self.archive.fits:
            raise InputError(
                "no system was found that has the template's form, obeys the limits and can be "
                "integrated: search longer, or loosen them"
            )
        for k in self.functions * POLYNOMIAL_STEPS:
            yield
            self._vary(k, only_polynomials=True)

    def _start_from(self, first: SystemFit) -> None:
        """Fills the archive from a fit in which each unknown function is a constant."""
        self.offer(first.tree, first.variances)
        if self.functions:
            self._replace_all(first)
        else:  # the fit may have ended with either kind of noise, so both get a turn
            self.offer(first.tree, self.filter.even_variances)
            self.offer(first.tree, self.filter.first_variances)
        if self.space.options.template and "pow" in self.space.operators:
            for k in self.functions:
                self._try_power_law(first, k)
        self._try_runs()
        if not self.archive.fits:
            self.offer(self._within_limits(first), first.variances)

    def offer(
        self, given: Node, variances: NDArray, expected: float = -math.inf, settle: bool = True
    ) -> None:
        """Fits a system for the archive, unless its form has reached the `expected` length.

        Drift can take the place of the readings' noise. To `settle` that, a promising system that
        drifts is fitted once more, from a start without drift.
        """
        if not (tree := self.space.simplified(given)):
            return
        form = self.space.prior(tree)[1]
        # A form that has had its tries must promise to be the best of all.
        to_beat = self.least if self.tries[form] >= TRIES else self.lengths.get(form, math.inf)
        if expected > to_beat - WORTHWHILE or not self.space.allows(tree):
            return
        self.tries[form] += 1
        fit = fitted(self.filter, tree, variances, self._cutoff())
        if fit.length == math.inf:
            return
        if self.run_gain or not self.functions:  # see `_try_runs`
            fit = self._by_run(fit)
        if settle and any(fit.drifts) and fit.length < self.least + MARGIN:
            again = fitted(self.filter, fit.tree, fit.next_variances(steady=True), fit.length)
            fit = min(fit, again, key=by_length)
        if not self.space.allows(fit.tree):  # its first constants obey a limit, its best do not
            if fit.length > self.least:
                return
            fit = fitted(self.filter, tree, variances, hold=True)
        self.archive.take(fit)
        self.lengths[form] = min(fit.length, self.lengths.get(form, math.inf))
        self.least = min(self.least, fit.length)
        if self.tries[form] < MOST_TRIES:
            self._try_rounding(fit)

    def _cutoff(self) -> float:
        """Returns the length above which a fit is of no more interest."""
        return self.least + WIDE_MARGIN + self.run_gain

    def _try_rounding(self, fit: SystemFit) -> None:
        """Offers the system with round constants. If it drifts, only the best is worth it."""
        may_lead = fit.length < self.least + ROUNDING_GAIN * len(fit.values)
        if may_lead and (fit.length == self.least or not any(fit.drifts)):
            simpler, gain = rounded(fit)
            if gain and fit.length - gain < self.least + MARGIN:
                self.offer(simpler, fit.variances, fit.length - gain, settle=False)

    def _by_run(self, shared: SystemFit) -> SystemFit:
        """Lets one constant after another differ by run, for as long as that pays.

        A wrong law gains from that too. So a searched one may have only a few such constants, and
        they must leave no drift.
        """
        fit = shared
        variances = shared.next_variances(steady=True)
        while self.filter.has_time() and fit.length < self._cutoff():
            if self.functions and len(differing(fit.tree)) >= MOST_BY_RUN:
                break
            trees = variants_by_run(fit)[:BY_RUN_TRIALS]
            trials = [fitted(self.filter, tree, variances) for tree in trees]
            if (best := min([fit, *trials], key=by_length)) is fit:
                break
            fit = best
        if self.functions and any(fit.drifts):
            return shared
        self.run_gain = max(self.run_gain, shared.length - fit.length)
        return fit

    def _try_runs(self) -> None:
        """Tries constants by run in the best systems. Once that has paid, `offer` always does."""
        if not self.run_gain:
            for fit in self.archive.members[:BY_RUN_PARENTS]:
                if (found := self._by_run(fit)) is not fit:
                    self.offer(found.tree, found.variances)

    def _vary(self, k: int, only_polynomials: bool = False) -> None:
        """Tries other sums for the kth function, in the best system that has not had that yet."""
        parents = (fit for fit in self.archive.members if (fit.form, k) not in self.varied)
        fit = next(parents, self.archive.best)
        self.varied.add((fit.form, k))
        regression = TermRegression(fit, k, None if only_polynomials else self.rng)
        kinds = [regression.sums(degree=2)] if only_polynomials else []
        kinds += regression.sums(), regression.sums(anew=False)

        # The best of each kind come first, then the second best, then the rest.
        # Each row is (rank, likely change in length, function).
        ranked = []
        for kind in kinds:
            ranked += [(min(rank, 2), *proposal) for rank, proposal in enumerate(kind)]
        most_tries = self.tries.total() + TRIALS
        for rank, change, part in sorted(ranked, key=lambda row: row[:2]):
            is_promising = change < (MARGIN if rank else WIDE_MARGIN)
            if is_promising and self.tries.total() < most_tries and self.filter.has_time():
                tree = fit.tree.with_arg(k, part)
                self.offer(tree, fit.next_variances(), fit.length + change)

    def _replace_all(self, fit: SystemFit) -> None:
        """Offers a polynomial for every function at once: up to degree 2, and then of any."""
        regressions = [TermRegression(fit, k) for k in self.functions if self.filter.has_time()]
        for degree in (2, math.inf):
            tree = fit.tree
            for k, regression in enumerate(regressions):
                for _, part in regression.sums(degree)[:1]:
                    tree = tree.with_arg(k, part)
            self.offer(tree, fit.next_variances())

    def _try_power_law(self, first: SystemFit, k: int) -> None:
        """Offers a power law for the kth function, and then that times each of the corrections.

        A template's function is often a rate law such as Arrhenius's, to which sums do not lead.
        """

        def offered(part: Node, parent: SystemFit) -> SystemFit:
            """Fits the parent with this function to the end, offers it and returns it."""
            tree = parent.tree.with_arg(k, part)
            variances = parent.next_variances(steady=True)
            fit = fitted(self.filter, tree, variances, iterations=POWER_LAW_ITERATIONS)
            self.offer(fit.tree, fit.variances)
            return fit

        regression = TermRegression(first, k)
        powers = [call("pow", variable(j), free(SLIGHT)) for j in sorted(self.space.positive[k])]
        # The only sum of degree 0 is a constant, which starts the law's factor.
        for _, level in regression.sums(degree=0):
            law = offered(chained("*", [level, *powers]), first)
            for factor in regression.corrections():
                if law.length < math.inf and self.filter.has_time():
                    offered(call("*", law.tree.args[k], factor), law)

    def _within_limits(self, fit: SystemFit) -> Node:
        """Returns the system with an evolved formula wherever that breaks fewer limits."""
        tree = fit.tree
        for k in self.functions:
            others = (tree.with_arg(k, part) for part in self._evolved(fit, k))
            tree = min([tree, *others], key=self.space.breaches)
        return tree

    def _evolved(self, fit: SystemFit, k: int) -> Iterator[Node]:
        """Yields formulas for the kth function, from a search of the weak form's table."""
        *X, y, weights = WeakForm(fit, k).table(self.rng).T.copy()
        if len(y) < LEAST_ROWS:
            return
        name = self.space.functions[k]
        variables = self.space.system.parameters(name)
        problem = Problem(np.column_stack(X), y, weights, variables, name, named=True)
        with suppress(InputError):  # as where no formula in that table obeys the limits
            model = self.table_search(problem, self._table_options(k))
            self.filter.evaluations += model.run.evaluations
            if model.run.stop == "interrupt":
                raise KeyboardInterrupt
            wanted = model.entry().size - SHORTER
            for entry in sorted(model.front, key=lambda e: abs(e.size - wanted))[:MOST_TAKEN]:
                yield from self._versions(entry.tree, k)

    def _versions(self, part: Node, k: int) -> Iterator[Node]:
        """Yields a formula as found and multiplied out, with its round numbers set free."""
        with suppress(Inexpressible):
            found = self.space.terms(part, k)
            expanded = self.space.terms(part, k, expand=True)
            # If multiplying out adds no term, that version alone will do.
            for terms in [expanded] if len(expanded) == len(found) else [found, expanded]:
                yield sum_of({unrounded(term): free(c.value) for term, c in terms.items()})
        if self.space.options.constraints:  # a constant may lie right on a limit
            yield part

    def _table_options(self, k: int) -> Options:
        """Returns the budget and the limits of a search for the kth function's formula."""
        given = self.space.options
        seconds = self.filter.deadline - time.perf_counter()
        evaluations = int(EVALUATIONS * (1 + GROWTH * self.rounds))
        return Options(
            seed=int(self.rng.integers(2**31)),
            # No limit stays no limit.
            time_limit=given.time_limit and max(TIME_SHARE * seconds, MOMENT),
            max_evaluations=min(evaluations, given.max_evaluations or evaluations),
            max_size=given.max_size or LARGEST,
            operators=given.operators,
            constraints=self.space.limit_texts[k],
            loss="mse",
            settings=given.settings,
        )
