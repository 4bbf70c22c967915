"""The global optimum of a form's parameters: many cheap starts, of which few are followed up."""

from __future__ import annotations

import math
from itertools import combinations, cycle

import numpy as np

from dimorph.formula.tree import Node, columns_in, walk
from dimorph.inference.fitting.least_squares import LeastSquares
from dimorph.parameters.starts import Starts

STARTS = 400
STAGES = ((1, 1 / 6), (6, 1 / 6), (40, 1 / 3), (200, 1))  # iterations, and the share that goes on
SAME = 1e-7  # two sums of squares that differ by less are one optimum's


class Multistart:
    """After a round of fresh starts, each round draws some of the best one's parameters anew."""

    def __init__(
        self,
        problem: LeastSquares,
        factors: np.ndarray,
        rng: np.random.Generator,
        effort: float = 1.0,
    ) -> None:
        """The problem has one group."""
        self.problem, self.factors, self.rng = problem, factors, rng
        self.real, self.starts = factors != 0, max(20, round(STARTS * effort))
        inputs, y = problem.rows.inputs[:, self.real], problem.rows.target[self.real]
        form = problem.form(len(inputs))
        self.sampler, self.count = Starts(form, inputs, y, rng), len(problem.free)
        self.bent = [k for k in range(self.count) if not problem.linear >> k & 1]
        self.subsets = self._subsets(form, len(inputs))
        self.floor = float(np.sum((1e-15 * y * factors[self.real]) ** 2))
        self.optima: list[tuple[float, np.ndarray]] = []  # the best first
        self.patience = round(effort * min(4 + 3 * len(self.bent), 24))

    def _subsets(self, form: Node, columns: int) -> list[tuple[int, ...]]:
        """The parameters of each branch, such as one peak's, unless all of them are linear."""
        found = ({j - columns for j in columns_in(node) if j >= columns} for node in walk(form))
        by_bent = {frozenset(own & {*self.bent}): (*sorted(own),) for own in reversed([*found])}
        return [own for bent, own in by_bent.items() if 0 < len(bent) < len(self.bent)][::-1]

    def run(self, known: np.ndarray | None = None) -> list[np.ndarray]:
        """The optima that it met, the best first. `known` are starts to try in any case."""
        everything, y = tuple(range(self.count)), self.problem.rows.target[self.real]
        if known is not None:
            self._follow(known)
        self._round(everything, y - np.median(y), 2 if self.bent else 0.05)
        turns = cycle([everything, *self.subsets])
        idle, fresh = 0, cycle([False, False, True])
        for _ in range(4 * self.patience if self.bent else 0):
            best = self.optima[0][0] if self.optima else math.inf
            if idle >= self.patience or best <= self.floor:
                break
            if not self.optima or next(fresh):
                self._round(everything, y - np.median(y), 1)
            else:
                self.problem.assign(self.optima[0][1][None])
                residuals = (self.problem.rows.target - self.problem.values()) * self.factors
                self._round(next(turns), residuals[self.real], 0.4)
            idle = 0 if self.optima and self.optima[0][0] < (1 - 1e-5) * best else idle + 1
        return (
            [self._plainest(*self.optima[0]), *(o for _, o in self.optima[1:])]
            if self.optima
            else []
        )

    def _round(self, subset: tuple[int, ...], residuals: np.ndarray, share: float) -> None:
        table = np.full((max(round(self.starts * share), 8), self.count), np.nan)
        if len(subset) < self.count:
            table[:] = self.optima[0][1]
            table[:, subset] = np.nan
        self._follow(self.sampler.draw(table, residuals))

    def _follow(self, starts: np.ndarray) -> None:
        tables = starts[:, None]
        for iterations, share in STAGES:
            tables, errors = self.problem.descend(tables, iterations, self.factors)
            order = np.argsort(errors)[: np.isfinite(errors).sum()]
            if not len(order):
                return
            order = order[np.r_[True, np.diff(errors[order]) > 1e-4 * errors[order][1:]]]
            count = math.ceil(len(tables) * share)
            if iterations == 1:  # a poor start may lie in the best basin
                order = np.r_[order[: count // 2], self.rng.permutation(order[count // 2 :])]
            tables, errors = tables[order[:count]], errors[order[:count]]
        for error, table in zip(errors.tolist(), tables[:, 0], strict=True):
            twins = [k for k, (e, _) in enumerate(self.optima) if abs(e - error) <= SAME * e]
            if not twins:
                self.optima.append((error, table))
            elif _oddness(table) < _oddness(self.optima[twins[0]][1]):
                self.optima[twins[0]] = error, table
        self.optima = sorted(self.optima, key=lambda optimum: optimum[0])[:8]

    def _plainest(self, error: float, values: np.ndarray) -> np.ndarray:
        """Of the optima that symmetry makes equal: positive widths, and phases within a turn."""
        for _ in range(self.count):
            trials = []
            for flipped in (*combinations(self.bent, 1), *combinations(self.bent, 2)):
                trials.append(np.where(np.isin(range(self.count), flipped), -values, values))
            for k in self.bent:
                for turns in (np.round(values[k] / np.pi) + np.array([-1, 0, 1])).tolist():
                    trials.append(values - np.pi * turns * (np.arange(self.count) == k))
            tables, errors = self.problem.descend(
                np.array([values, *trials])[:, None], 1, self.factors
            )
            best = min(
                tables[errors <= error * (1 + SAME) + self.floor, 0], key=_oddness, default=values
            )
            if _oddness(best) >= _oddness(values):
                break
            values = best
        return values


def _oddness(values: np.ndarray) -> float:
    return round(float(3 * np.sum(values < 0) + np.log1p(np.abs(values)).sum()), 2)
