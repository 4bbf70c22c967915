"""Several outputs under one template, whose names they share. They are fitted as one table.

That table holds the rows of each output in turn, in units of the output's noise. A further column
for each output is 1 over that unit in its rows, and else 0.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dimorph.constraints.parse import constraints_for_each, find_column, short_names
from dimorph.errors import InputError
from dimorph.formula.formula import Formula
from dimorph.formula.operator_sets import resolve_operators
from dimorph.formula.system import System, sides_of
from dimorph.formula.text import expression
from dimorph.formula.tree import leaves, substituted, terms, variable
from dimorph.model.model import Entry, Model, Rival, root_mean_square
from dimorph.model.model_file import dumps, loads
from dimorph.options import Options
from dimorph.structure.entries import first_names
from dimorph.structure.guesses import read_template
from dimorph.structure.outputs import units_of_target
from dimorph.structure.problem import Problem
from dimorph.units.reading import read_units

FIRST_SHARE = 0.2  # of the budget, for the fit that tells each output's noise
FIRST_EVALUATIONS = 50_000  # at most
LEAST_NOISE = 1e-6  # of an output's spread

TargetSearch = Callable[[Problem, Options, Model | None], Model]


def shared_system(problems: Sequence[Problem], options: Options) -> System | None:
    """Reads a template with an equation for each output, as "u = k*x; v = k*f(x)".

    It returns None for any other template, or a single output.
    """
    targets = [problem.target for problem in problems]
    lefts = map(re.escape, [*targets, *short_names(targets)])
    sides = sides_of(options.template, lefts) if isinstance(options.template, str) else []
    if len(problems) < 2 or not any(left for left, _ in sides):
        return None
    texts = {find_column(left, targets): right for left, right in sides}
    if len(sides) != len(targets) or {*texts} != {*range(len(targets))}:
        raise InputError(f"the template needs one equation for each of {', '.join(targets)}")
    limits = constraints_for_each(options.constraints or (), problems[0].variables, targets)
    if options.guesses or any(each != limits[0] for each in limits):
        raise InputError("outputs that share a template take no guesses, and no limit on just one")
    operators = resolve_operators(options.operators)
    templates = (read_template(problem, texts[k], operators) for k, problem in enumerate(problems))
    # These names become those of the columns that mark each output's rows.
    return System.of({f"is {name}": one for name, one in zip(targets, templates, strict=True)})


class JointFit:
    """Fits the outputs as one stacked table, and gives each its own model again."""

    def __init__(self, system: System, problems: Sequence[Problem], options: Options) -> None:
        self.problems, self.template = problems, system.stacked()
        variables, targets = system.variables, [problem.target for problem in problems]
        text = expression(self.template.tree, self.template.variables + system.constants)
        self.options = replace(options, template=text)
        self.units = []  # for each output: those of the variables, and its own
        if options.units is not None:
            for k, target in enumerate(targets):
                given = units_of_target(k, options.units, variables, targets)
                self.units.append(read_units(given, variables, target).names)
            # A marking column has the inverse of its output's unit, so the stacked target has none.
            marks = [f"({names[-1]})**-1" if names[-1] else "" for names in self.units]
            self.options.units = [*self.units[0][:-1], *marks, ""]
        self.scales = [problem.summary.spread or 1.0 for problem in problems]

    def run(self, search: TargetSearch, previous: Model | None) -> Model:
        """Returns the model of the stacked table. `previous` is the first output's.

        A brief first fit tells each output's noise, unless the user has stated it.
        """
        options, before = self.options, None
        if previous:
            try:
                joint, self.scales = (previous.state or {})["joint"]
                before = loads(joint).models[0]
            except (KeyError, TypeError, ValueError):
                raise InputError("cannot resume: the model's outputs share no template") from None
        elif "sigma" in self.problems[0].source:
            self.scales = [1.0] * len(self.problems)
        else:
            limit = options.time_limit
            most = options.max_evaluations or FIRST_EVALUATIONS
            evaluations = min(int(FIRST_SHARE * most), FIRST_EVALUATIONS)
            brief = replace(
                options, time_limit=limit and FIRST_SHARE * limit, max_evaluations=evaluations
            )
            first = search(self._stacked(), brief, None)
            if first.run.stop == "interrupt":
                return first
            errors = [model.entry().rms for model in self.models(first)]
            self.scales = np.maximum(errors, LEAST_NOISE * np.array(self.scales)).tolist()
            options = replace(options, time_limit=limit and (1 - FIRST_SHARE) * limit)
        return search(self._stacked(), options, before)

    def _stacked(self) -> Problem:
        """Puts the rows of all outputs in one table, each in units of its scale."""
        problems, first = self.problems, self.problems[0]
        # A column for each output, which is 1/scale in its own rows and else 0.
        marks = np.repeat(np.diag(np.reciprocal(self.scales)), [len(p.y) for p in problems], axis=0)
        sides = [0 * p.y if p.censored is None else p.censored for p in problems]  # 0 is no limit
        stacked = replace(
            first,
            X=np.c_[np.vstack([p.X for p in problems]), marks],
            y=np.concatenate([p.y for p in problems]) * marks.sum(axis=1),
            weights=None if first.weights is None else np.r_[*(p.weights for p in problems)],
            variables=self.template.variables,
            labels={name: np.hstack([p.labels[name] for p in problems]) for name in first.labels},
            x_sigma={x: np.hstack([p.x_sigma[x] for p in problems]) for x in first.x_sigma},
        )
        return stacked.with_censored(np.hstack(sides))

    def models(self, joint: Model) -> tuple[Model, ...]:
        """Returns each output's model. The first holds the state of the search."""
        first, *others = (self._model(joint, k) for k in range(len(self.problems)))
        return replace(first, state={"joint": [dumps(joint), self.scales]}), *others

    def _model(self, joint: Model, k: int) -> Model:
        """Cuts the kth output's model out of the joint one."""
        problem = self.problems[k]
        entry = self._entry(joint.entry(), k)
        rivals = tuple(self._rival(rival, k) for rival in joint.rivals)
        training = replace(problem.summary, units=self.units[k] if self.units else ())
        run = replace(joint.run, evaluations=0 if k else joint.run.evaluations, unseen_rows=0)
        options = joint.options | {"template": None, "units": None}
        return Model(training, (entry,), 0, options, run, rivals=rivals)

    def _entry(self, entry: Entry, k: int) -> Entry:
        """Keeps the kth equation of an entry, with the figures of its constants."""
        problem = self.problems[k]
        formula, places = self._equation(entry.formula, k)
        rms = root_mean_square(formula.at(problem.X, problem.labels) - problem.y, problem.weights)

        # A name that an earlier equation has too is no repeat in this one.
        assert entry.filling
        names = [*filter(None, entry.filling.names)]
        labels = first_names(leaves(formula.tree))
        kept = [names.index(name) for name in labels if name]
        correlations = [[entry.filling.correlations[i][j] for j in kept] for i in kept]
        return replace(
            entry,
            formulas=(formula,),
            loss=rms * rms,
            squared_error=rms * rms,
            rms=rms,
            unseen_loss=None,
            standard_errors=picked(entry.standard_errors, places),
            units=picked(entry.units, places),
            intervals=picked(entry.intervals, places),
            modes=tuple(picked(mode, places) for mode in entry.modes),
            filling=replace(entry.filling, names=labels, form="", correlations=correlations),
        )

    def _rival(self, rival: Rival, k: int) -> Rival:
        """Keeps the kth equation of a rival, with its noise in that output's own unit."""
        first = sum(len(other.y) for other in self.problems[:k])
        rows = range(first, first + len(self.problems[k].y))
        outliers = [row - first for row in rival.noise.outliers if row in rows]
        absolute = rival.noise.absolute * self.scales[k]
        opened, places = self._equation(rival.opened, k)
        return replace(
            rival,
            formula=self._equation(rival.formula, k)[0],
            opened=opened,
            modes=[[*picked(mode, places)] for mode in rival.modes],
            noise=replace(rival.noise, absolute=absolute, outliers=outliers),
            rms=None,
        )

    def _equation(self, joint: Formula, k: int) -> tuple[Formula, list[int]]:
        """Returns the joint formula's kth equation, and the places of its constants among all."""
        variables, marks = self.problems[0].variables, len(self.problems)
        # Each term of the joint formula is a marking column times an equation.
        trees = [term.args[1] for term, _ in terms(joint.tree)]
        names = variables + joint.form.variables[len(variables) + marks :]
        columns = [*map(variable, range(len(names)))]
        # The marking columns drop out. No equation uses them, so any variable may fill their
        # places.
        columns[len(variables) : len(variables)] = columns[:1] * marks
        formula = Formula(substituted(trees[k], columns), names)
        first = sum(len(leaves(tree)) for tree in trees[:k])
        places = [*range(first, first + len(leaves(trees[k])))]
        formula = formula.with_groups(joint.by_group)
        if formula.by_group:
            # The values by group follow all shared constants.
            places += range(len(leaves(joint.tree)), len(joint.constants))
        return formula, places


def picked(values: Sequence[Any], places: list[int]) -> tuple[Any, ...]:
    """Picks from a list that has a value for each constant, unless that list is empty."""
    return tuple(values[place] for place in places) if values else ()
