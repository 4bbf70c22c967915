"""The islands and the archive that they feed. Every decision falls between two epochs.

Epochs are numbered, island after island and round after round. What an island does next depends
only on the epochs up to its own last one, so later ones may already be running.
"""

from __future__ import annotations

import copy
import math
import time
from dataclasses import replace

import numpy as np

from dimorph.evolution.feasibility import constrain
from dimorph.evolution.island import Island, immigrate, rules_for
from dimorph.evolution.kernel_settings import make_rules
from dimorph.evolution.minibatch import Configuration, Minibatch
from dimorph.evolution.pace import Pace
from dimorph.evolution.proposing import proposed
from dimorph.evolution.restarts import Planner
from dimorph.formula.algebra.normal_form import Algebra
from dimorph.formula.tree import CONSTANT, Node, walk
from dimorph.hyperparameters import TUNED
from dimorph.inference.archive import Archive
from dimorph.inference.constants import round_constants
from dimorph.inference.dataset import CHECKED_ROWS, JUDGED_ROWS
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.importance_sampling import NO_WORST_ROWS, WorstRows, find_worst_rows
from dimorph.inference.memorizing import memorizes
from dimorph.inference.prior.forms import surcharge
from dimorph.inference.proposals.schedule import FIRST_TURN
from dimorph.kernels import symbols as s
from dimorph.kernels.gep.population import Population, new_population
from dimorph.kernels.rng import new_state
from dimorph.structure.scalar import Structure

COMPACT = 12  # an exact formula of this size ends the search at once


def _has_runaway_power(tree: Node) -> bool:
    """Such as cos(x/1e6)**1e12 or x**1e-8, which stand in for exp or log and lose their digits."""
    powers = (n.args[1] for n in walk(tree) if n.op == "pow" and n.args[1].op == CONSTANT)
    return any(not 1e-5 < abs(exponent.value) <= 200 for exponent in powers)


class Archipelago:
    def __init__(self, structure: Structure, seed: int = 0) -> None:
        self.structure, self.data, self.seed = structure, structure.data, seed
        self.settings, self.operators = structure.settings, structure.gene_operators
        fitter = structure.fitter(min(self.data.seen, JUDGED_ROWS))
        self.archive = Archive(fitter, bool(self.settings.links))
        self._offer_simplest()
        self.planner = Planner(structure, self.archive)
        variables = len(structure.part.varying)
        self.rules = make_rules(self.settings, self.operators, variables, structure.max_size)
        for op in (op for op in self.operators if op in s.CODES and self.settings.links):
            self.rules["surcharges"][0, s.CODES[op]] = round(TUNED.function_price * surcharge(op))
        self.pace = Pace(self.settings.islands)
        self.deadline = math.inf  # by the clock, at which the run ends anyway
        self.focused = 0  # the evaluations when the worst rows were last picked
        self.islands: list[Island] = []
        self.epochs = self.evaluations = self.restarts = 0
        self.searched_locally = 0  # the evaluations at the last local search
        self.exact_since: int | None = None
        self._note_exact()

    @property
    def fitter(self) -> Fitter:
        return self.archive.fitter

    def _offer_simplest(self) -> None:
        fitter = self.fitter
        for start in (starts := self.structure.simplest(fitter.likelihood.centre)):
            fit = fitter.fit(start, 20, everything=True)
            fit = fitter.fit(start, 20) if self.structure.malformed(fit.tree) else fit
            self.archive.offer(self.archive.repaired(fit))
            self.archive.offer(round_constants(fit, fitter))
            if not self.archive.fits:
                self.archive.offer(fitter.fit(start, 0))
        if not self.archive.fits:  # none obeys the constraints; the front leaves this one out
            self.archive.fits[0] = fitter.fit(starts[0], 0)._replace(length=1e300)

    def focus(self, worst: WorstRows, iterations: int = 3) -> None:
        """Judges the archive anew, on a sample that holds these rows."""
        archive, fits, likelihood = self.archive, self.archive.members, self.structure.likelihood
        exact = self.exact_since is not None  # then there is no noise to infer
        count = min(self.data.seen, JUDGED_ROWS)
        archive.fitter = self.fitter.on(count, worst, likelihood.noiseless if exact else likelihood)
        archive.fitter.noiseless, archive.fits, archive.rivals = exact, {}, {}
        for fit in fits:
            refitted = self.fitter.fit(fit.tree, iterations * archive.refits)
            archive.offer(refitted if archive.admits(refitted) else self.fitter.fit(fit.tree, 0))
        if not archive.fits:
            self._offer_simplest()

    def _refocus(self) -> None:
        """A pass over many rows is dear, so it waits until the evaluations have doubled."""
        if self.data.seen > JUDGED_ROWS and self.evaluations > 2 * self.focused + 20_000:
            self.focused = self.evaluations
            self.focus(
                find_worst_rows(
                    self.data, self.fitter.likelihood, self.archive.best.tree, 4 * self.evaluations
                )
            )
            self._note_exact()

    @property
    def settled(self) -> bool:
        """Whether a formula is exact, and has had its time to shrink."""
        if self.exact_since is None or not len(self.structure.part.varying):
            return self.exact_since is not None
        each = self.structure.shrinking + self.exact_since / 40
        return self.evaluations >= self.exact_since + (self.archive.best.size - COMPACT) * each

    def is_solved(self) -> bool:
        """Exact means on every row. If it is not, the search goes on with the rows that differ."""
        if self.settled and self.data.count > CHECKED_ROWS:
            tree = self.archive.best.tree
            worst = find_worst_rows(
                self.data, self.fitter.likelihood, tree, self.data.count, unseen=True
            )
            if not self._is_exact_on(JUDGED_ROWS, worst):
                self.exact_since = None
                self.focus(worst)
        return self.settled

    def adopt(self, trees: list[Node]) -> None:
        """Starts from these formulas, as far as the operators can write them."""
        for tree in trees:
            if simple := self.structure.simplified(tree):
                fit = self.fitter.fit(simple, 12 * self.archive.refits)
                self.archive.offer(self.archive.repaired(fit))
                if self.archive.refits:
                    self.archive.offer(round_constants(fit, self.fitter))
        self._note_exact()

    def island(self, epoch: int) -> Island:
        """The island that runs this epoch, which is at most a round ahead."""
        index = epoch % self.settings.islands
        while len(self.islands) <= index:
            self.islands.append(self._start(len(self.islands)))
        return self.islands[index]

    def build(self, configuration: Configuration, quota: int) -> Island:
        rules = rules_for(configuration, self.rules)
        part = self.structure.part_in(configuration.context)
        batch = Minibatch(part, self.fitter.likelihood, configuration, self.settings.sections)
        rules["floor"], rules["variables"] = batch.floor, len(batch.terminals)
        constrain(self.structure, configuration, batch, rules)
        return Island(
            configuration,
            batch,
            rules,
            new_population(rules[0], new_state(configuration.seed)),
            quota,
        )

    def _start(self, number: int) -> Island:
        rng = np.random.default_rng([self.seed, number])
        configuration, genes = self.planner.draw(number, rng)
        first = number < self.settings.islands
        island = self.build(
            configuration, self.pace.quota(0) if first else self._quota(configuration)
        )
        if genes:
            immigrate(island, genes, 0, self.operators)
        return island

    def _quota(self, configuration: Configuration) -> int:
        quota = self.pace.quota(self.evaluations)
        return quota * 192 // (128 + max(64, min(configuration.rows, self.data.seen)))

    def advance(self, population: Population, spent: int) -> None:
        """Takes in the next epoch's outcome, and readies that island for its next."""
        before = self.island(self.epochs)
        island = before.after(population, spent)
        index = self.epochs % self.settings.islands
        self.epochs, self.evaluations = self.epochs + 1, self.evaluations + spent

        patience = max(island.quota, TUNED.patience_share * island.improved, TUNED.patience)
        stalled = self.settings.restarts and island.age - island.improved >= patience
        best = self.archive.best
        for chromosome in self._emigrants(before, island, stalled):
            self.migrate(island, chromosome)
        if self.archive.best is not best:
            self._note_exact()
        since, until = self._paced(self.evaluations - spent), self._paced(self.evaluations)
        self._propose(since, until, self.deadline)

        if stalled:
            self._refocus()
            self.islands[index] = self._start(self.settings.islands + self.restarts)
            self.restarts += 1
        else:
            self.islands[index] = replace(island, quota=self._quota(island.configuration))

    def _paced(self, evaluations: int) -> int:
        return int(evaluations / self.pace.stride)

    def _propose(self, since: int, until: int, deadline: float) -> None:
        for tree in proposed(self.structure, self.archive, self.seed, since, until, deadline):
            self.take_in(tree)
            self._note_exact()

    def _emigrants(self, before: Island, island: Island, stalled: bool) -> list[np.void]:
        """Whom to take to the archive now. Each costs as much as thousands of evaluations."""
        if not self.settings.restarts:
            known = before.population.champions["error"]
            return [c for c in island.champions() if c["error"] < known[c["size"]]]
        if not island.leader["error"] < math.inf:
            return []
        if stalled:
            others = [c for c in island.champions() if c["size"] != island.leader["size"]]
            # The first rounds give the archive its small formulas.
            spare = self.restarts % int(self.pace.stride) == 0
            count = len(others) if self.restarts < 2 else min(len(others), spare)
            return [
                island.leader,
                *(others[(self.restarts + k) % len(others)] for k in range(count)),
            ]
        exact = island.leader["error"] < 1e-18
        grown = island.age.bit_length() > before.age.bit_length() and island.age > 4 * island.quota
        wanted = exact or grown or self.epochs <= 2
        return [island.leader] if wanted and island.cost < before.cost else []

    def gathered(self, deadline: float = math.inf) -> Archive:
        """A copy of the archive, with what the islands have found since they last reported."""
        last = copy.copy(self)
        last.archive, last.searched_locally = self.archive.copy(), self.evaluations
        if self.exact_since is None and self.settings.restarts:
            if self.evaluations:  # however short the search, it must not lose to a plane
                paced = self._paced(self.evaluations)
                last._propose(paced, max(paced, FIRST_TURN), deadline)
            started = [island for island in self.islands if island.cost < math.inf]
            emigrants = [(island, island.leader) for island in started]
            if self.restarts < 2:  # no island has given the archive its small formulas yet
                emigrants += [(island, c) for island in started for c in island.champions()]
            for island, chromosome in emigrants:
                if time.perf_counter() < deadline:
                    last.migrate(island, chromosome)
        return last.archive

    def migrate(self, island: Island, chromosome: np.void) -> None:
        whole = island.batch.part.whole(island.formula(chromosome, self.operators))
        self.take_in(whole)

    def take_in(self, whole: Node) -> None:
        """Refits a formula on more rows and offers it to the archive."""
        if not self.archive.refits:
            self.archive.offer(self.fitter.fit(self.structure.simplified(whole) or whole, 0))
            return
        # Rounding sheds nodes, so a formula is held against those of the front that are smaller.
        archive, fitter = self.archive, self.fitter
        bar = archive.misfit_at(int(self.structure.size(whole) * 0.6) + 1)
        whole = fitter.adapted(whole)
        quick = fitter.solve(fitter.problem(whole), 2)
        close = quick.misfit < bar + fitter.count / 40 + TUNED.migration_margin
        if not (close or quick.error < 1e-12) or not (tree := self.structure.simplified(whole)):
            return
        fit = round_constants(fitter.fit(tree, 20, like=Fit(whole, 0, quick)), fitter)
        if _has_runaway_power(fit.tree):
            return
        if self.structure.checks and fit.misfit < archive.misfit_at(fit.size):
            fit = archive.repaired(fit)
        known = archive.rivals.get(fit.form)
        bar = min(
            archive.best.length + TUNED.local_search_margin, known.length - 1 if known else math.inf
        )
        archive.offer(fit)
        if fit.length < bar and self._deserves_local_search(fit):
            if self.exact_since is None and fit.error <= self.data.rounding:
                self._note_exact()
                fit = self.fitter.fit(fit.tree, 0)
            archive.offer(archive.local_search(fit, self.deadline))
            self.searched_locally = self.evaluations

    def _deserves_local_search(self, fit: Fit) -> bool:
        """It is dear, so it gets a fixed share of the work unless the formula is exact."""
        if fit.error <= self.data.rounding and fit.size <= self.structure.max_size + COMPACT:
            normal = Algebra(self.structure.positive).normal(fit.tree)
            return len(normal) > 1 or any(base.args for factors, _ in normal for base, _ in factors)
        dearer = (1 + max(0, fit.size - self.structure.max_size) / 3) * fit.size**2
        return (
            self._paced(self.evaluations - self.searched_locally) > TUNED.local_search_gap * dearer
        )

    def _note_exact(self) -> None:
        if (self.exact_since is not None) == self.fitter.is_exact(self.archive.best):
            return
        if self.exact_since is not None:
            self.exact_since = None
        elif self._is_exact_on(min(self.data.count, CHECKED_ROWS)):
            self.exact_since = self.evaluations
        else:
            return
        self.focus(self.fitter.worst, 0)

    def _is_exact_on(self, count: int, worst: WorstRows = NO_WORST_ROWS) -> bool:
        checker = self.fitter.on(count, worst, self.structure.likelihood.noiseless)
        problem = checker.problem(self.archive.best.tree)
        return checker.solve(problem, 3).error <= self.data.rounding and not memorizes(problem)
