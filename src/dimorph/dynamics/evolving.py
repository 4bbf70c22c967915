"""Formulas for a system's functions, from the table search on what the weak form gives."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dimorph import api
from dimorph.dynamics.fitting import Fitter
from dimorph.dynamics.space import Candidate
from dimorph.dynamics.weak_form import WeakForm
from dimorph.formula.algebra.simplify import Inexpressible
from dimorph.formula.evaluate import evaluate
from dimorph.formula.text import expression, quoted
from dimorph.formula.tree import Node
from dimorph.model.model import Entry
from dimorph.structure.problem import Problem

LARGEST, MOST_TAKEN = 30, 10  # of the formulas


class Evolver:
    def __init__(self, fitter: Fitter, rng: np.random.Generator, jobs: int | None) -> None:
        self.fitter, self.space, self.rng, self.jobs = fitter, fitter.space, rng, jobs

    def function(self, base: Candidate, weak: WeakForm, k: int, budget: int) -> Iterator[Candidate]:
        """The base with other formulas for its kth function."""
        name, n, tables = [*self.space.calls][k], len(weak.now.path), []
        for args, slopes in weak.calls(k):
            values = evaluate(weak.fit.candidate.parts[k], args)
            tables.append(np.c_[args.T[:n], *weak.corrected(values, slopes, self.rng)])
        variables, limits = self.space.template.parameters(name), self.space.limit_texts[name]
        for entry in self._front(np.vstack(tables), variables, name, budget, constraints=limits):
            yield from self._versions(base, {k: entry.formula.tree})

    def template(self, base: Candidate, weak: WeakForm, budget: int) -> Iterator[Candidate]:
        """With all the template's gaps filled. In its one table, a column marks each equation."""
        space, names, n = self.space, self.space.names, len(weak.now.path)
        tables, terms, symbols = [], [], names.variables + space.template.constants
        for mark, j in zip(np.eye(len(space.texts)), space.texts, strict=True):
            slopes = np.eye(self.fitter.d)[[j] * 2 * n]
            rates = weak.corrected(weak.rates[:, j], slopes, self.rng)
            tables.append(np.c_[weak.points.T[:n], np.tile(mark, (n, 1)), *rates])
            side = expression(space.template.tree.args[j], symbols)
            terms.append(f"{quoted(names.rates[j])}*({side})")
        variables = names.variables + tuple(names.rates[j] for j in space.texts)
        given = {"template": " + ".join(terms), "operators": space.alphabet, "constraints": None}
        for entry in self._front(np.vstack(tables), variables, "the rates", budget, **given):
            assert entry.filling
            values, functions = {c.name: c.value for c in entry.parameters}, [*space.calls]
            named = tuple(values.get(name, 1.0) or 1e-9 for name in space.template.constants)
            parts = {functions.index(f): own.tree for f, own in entry.filling.parts.items()}
            yield from self._versions(base._replace(named=named), parts)

    def _versions(self, base: Candidate, parts: dict[int, Node]) -> Iterator[Candidate]:
        """As found, and multiplied out. What seemed round in the table is to be fitted again."""
        versions = {}
        for expand in (False, True):
            with suppress(Inexpressible):
                own = base
                for k, tree in parts.items():
                    own = own.with_part(k, self.space.loosened(tree, k, self.rng, expand))
                versions[self.space.prior(own)[1]] = own
        exact = base
        for k, tree in parts.items():  # a constant may lie right on a limit
            exact = exact.with_part(k, tree)
        return iter([*versions.values(), *[exact] * bool(self.space.options.constraints)])

    def _front(
        self, table: np.ndarray, variables: Sequence[str], target: str, budget: int, **given: Any
    ) -> list[Entry]:
        """The last two columns are the target and its weight."""
        *X, y, weights = table[np.isfinite(table).all(axis=1) & (table[:, -1] > 0)].T.copy()
        if len(y) < 3:
            return []
        left = self.fitter.deadline - time.perf_counter()
        options = replace(
            self.space.options,
            seed=int(self.rng.integers(2**31)),
            time_limit=None if left == math.inf else max(0.7 * left, 0.02),
            max_evaluations=budget,
            max_size=self.space.options.max_size or LARGEST,
            loss="mse",
            **{"template": None} | given,
        )
        problem = Problem(np.column_stack(X), y, weights, (*variables,), target, named=True)
        model = api.fit_target(problem, options, jobs=self.jobs)
        self.fitter.evaluations += model.run.evaluations
        if model.run.stop == "interrupt":
            raise KeyboardInterrupt
        others = sorted(model.front, key=lambda entry: abs(entry.size - model.entry().size + 3))
        return others[:MOST_TAKEN]
