"""The best formulas that a search has met: the most probable forms, and the best of each size."""

from __future__ import annotations

import copy
import math
import time
from typing import Any, Generic, TypeVar

import numpy as np

from dimorph.constraints.shape import Checks
from dimorph.hyperparameters import TUNED
from dimorph.inference.constants import round_constants
from dimorph.inference.evidence import Fit, Fitter
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.inference.fitting.population import units_of
from dimorph.inference.likelihood.normal import ALMOST_EXACT
from dimorph.inference.linear_algebra import finite, least_squares_above
from dimorph.inference.local_search import neighbours
from dimorph.kernels.lsq.levenberg_marquardt import Rows

MAX_RIVALS = 24
RIVAL_MARGIN = 12.0  # nats, by which a rival's description may be longer than the best one's
NODE_WORTHS = np.log([0.01, 0.5])  # the range of the share of the error that a node must remove
COMPLETION = 4  # nodes that a required variable may add: a term or two
LEAST_GAIN = 0.01  # nats, that a step of a local search must save
LONG = 30  # nodes beyond the limit, at which a local search costs more than it can gain
REPAIR_STEPS = 6
# A shape must survive a change of the constants by this share, which leaves room to prove it, and
# to print them with these digits.
ROOM = ((1e-4, 6), (3e-3, 4), (3e-2, 3))

Member = TypeVar("Member", bound=Any)  # it has a tree, a size, a form, a misfit and a length


class Leaders(Generic[Member]):
    """What an archive holds, of formulas or of systems of equations."""

    def __init__(self) -> None:
        self.fits: dict[int, Member] = {}  # by size
        self.rivals: dict[str, Member] = {}  # by form

    @property
    def best(self) -> Member:
        """The most probable member, and of equals the shortest."""
        return min(self.fits.values(), key=lambda fit: (fit.length, fit.size))

    @property
    def front(self) -> list[Member]:
        """The members that no smaller one beats in both misfit and description length."""
        kept: list[Member] = []
        for size, fit in sorted(self.fits.items()):
            # Size 0 is the stand-in for an empty front.
            if size and not any(k.misfit <= fit.misfit and k.length <= fit.length for k in kept):
                kept.append(fit)
        return kept

    @property
    def members(self) -> list[Member]:
        """All that it holds, the most probable first."""
        every = {fit.tree: fit for fit in (*self.fits.values(), *self.rivals.values())}
        return sorted(every.values(), key=lambda fit: (fit.length, fit.size))

    def admits(self, fit: Member) -> bool:
        """Returns whether a fit may be held at all."""
        return True

    def take(self, fit: Member) -> None:
        """Keeps a fit if it is the best of its size, or the best of a probable form."""
        same_size, same_form = self.fits.get(fit.size), self.rivals.get(fit.form)
        on_front = fit.length < (same_size.length if same_size else math.inf)
        bar = self.best.length + RIVAL_MARGIN if self.fits else math.inf
        is_rival = fit.length < bar and (not same_form or fit.length < same_form.length)
        if not (on_front or is_rival) or not self.admits(fit):
            return
        if on_front:
            self.fits[fit.size] = fit
            self.fits.pop(0, None)  # the stand-in for an empty front
        if is_rival:
            self.rivals[fit.form] = fit
            ranked = sorted(self.rivals.values(), key=lambda rival: rival.length)[:MAX_RIVALS]
            self.rivals = {r.form: r for r in ranked if r.length < ranked[0].length + RIVAL_MARGIN}


class Archive(Leaders[Fit]):
    """The archive of a search on a table. It can also repair and simplify a formula."""

    def __init__(self, fitter: Fitter, refits: bool = True) -> None:
        """Without `refits`, as in the paper, a formula keeps the constants that it evolved."""
        super().__init__()
        self.fitter, self.space, self.refits = fitter, fitter.space, refits

    def draw(self, rng: np.random.Generator) -> Fit:
        """Draws a parent: the best formula, or a smaller one where the front bends."""
        # The misfit is n/2·log(error), so removing a small share w of the error gains w·n/2 nats.
        price = math.exp(rng.uniform(*NODE_WORTHS)) * self.fitter.count / 2
        fits = sorted(self.fits.values(), key=lambda fit: fit.size)
        # The smallest is a parent only if there is no other.
        parent = min(fits[1:] or fits, key=lambda fit: fit.length + price * fit.size)
        return self.best if rng.random() < TUNED.best_parent else parent

    def copy(self) -> Archive:
        """Returns an archive with the same members, which can change on its own."""
        archive = copy.copy(self)
        archive.fits, archive.rivals = dict(self.fits), dict(self.rivals)
        return archive

    def admits(self, fit: Fit) -> bool:
        """Returns whether a fit obeys all limits, and is tame or else all but exact."""
        if self.space.is_too_large(fit.tree, fit.size) or self.space.breach(fit.tree):
            return False
        if not fit.error < math.inf or self.space.is_aliased(fit.tree):
            return False
        return fit.error <= ALMOST_EXACT or self.space.is_tame(fit.tree)

    def offer(self, fit: Fit) -> None:
        """Takes a fit, and the same with any required variables that it lacks."""
        self.take(fit)
        if self.space.constraints.required and self.refits:
            peers = (held for size, held in self.fits.items() if size <= fit.size + COMPLETION)
            if all(fit.length < held.length for held in peers) and fit.length < math.inf:
                for tree in self.space.completions(fit.tree):
                    self.take(self.fitter.fit(tree, like=fit))

    def repaired(self, fit: Fit, fitter: Fitter | None = None) -> Fit:
        """Returns a fit that breaks only a limit on shape with constants that obey, if some do.

        It takes Gauss-Newton steps under the sampled checks, until the shape can be proved. They
        are on a typical group, and a step changes a constant alike in all groups.
        """
        checks = self.space.checks
        if checks is None or not (self.refits and fit.parameters) or fit.size > self.space.max_size:
            return fit
        if self.space.breach(fit.tree, shapes=False) or self.admits(fit):
            return fit

        fitter = fitter or self.fitter
        problem = fitter.problem(fit.tree)
        # Each round asks for more room in the checks, and keeps fewer digits.
        for room, digits in ROOM:
            for _ in range(REPAIR_STEPS):
                fitter.solve(problem, 0)  # moves nothing, but updates the Gram matrices
                margins, slopes = _margins(problem, checks)
                # The step must have margins + slopes·change >= room·|slopes| in each check.
                needed = room * np.linalg.norm(slopes, axis=0) - margins
                change = least_squares_above(problem.grams.sum(axis=0), slopes.T, needed)
                if change is None:
                    return fit
                problem.constants[problem.slots] += units_of(problem.table) * change
                # The steps have converged once they are small beside the room.
                if np.abs(change).max() < room / 3:
                    break
            problem.constants[:] = [float(f"{value:.{digits}g}") for value in problem.constants]
            if self.admits(trial := fitter.fit(problem.tree(), 0)):
                return trial
        return fit

    def misfit_at(self, size: int) -> float:
        """Returns the least misfit of a formula of this size or less."""
        return min((f.misfit for n, f in self.fits.items() if 0 < n <= size), default=math.inf)

    def local_search(self, fit: Fit, deadline: float = math.inf) -> Fit:
        """Takes the best simplifying step for as long as one pays, or a limit is broken."""
        is_long = fit.size > self.space.max_size + LONG
        if not self.refits or is_long or time.perf_counter() > deadline:
            return fit
        for _ in range(fit.size):
            best, admitted = None, self.admits(fit)
            for trial in neighbours(fit, self.fitter, deadline):
                self.offer(trial)
                # A fit within the limits must stay within them, and any other must shrink.
                better = best is None or trial.length < best.length
                if better and (self.admits(trial) if admitted else trial.size < fit.size):
                    best = trial
                if time.perf_counter() > deadline:
                    return fit
            if best is None:
                break
            best = round_constants(best, self.fitter)
            self.offer(best)
            if admitted and not best.length < fit.length - LEAST_GAIN:
                break
            fit = best
        return fit


def _margins(problem: LeastSquares, checks: Checks) -> tuple[np.ndarray, np.ndarray]:
    """Returns by how much the formula passes each check, and its slopes in the constants."""
    points = np.ascontiguousarray(checks.points.reshape(len(checks.points), -1))
    rows = Rows(points, points[0], points[0], problem.rows.box)  # only their inputs matter
    checked = LeastSquares(problem.tree(), problem.operators, rows)
    margins = checks.margins(checked.values().reshape(2, -1))  # each check has two points
    # A margin is linear in the two values, plus an offset c that has no slope.
    slopes = checks.margins(checked.slopes().reshape(-1, 2, len(margins))) - checks.c
    return margins, finite(slopes)
