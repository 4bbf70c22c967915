"""Several searches within one time limit: one for each target, or for each template."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from dimorph.constraints.parse import constraints_for_each, find_column
from dimorph.errors import InputError
from dimorph.io.files import about
from dimorph.model.model import MAX_RIVALS, Model
from dimorph.model.result import MAX_OUTPUTS
from dimorph.options import Options
from dimorph.structure.problem import Problem

MOMENT = 0.02  # seconds, for a target that comes after the time limit or after Ctrl-C


def search_each(
    options: Options,
    problems: Sequence[Problem],
    previous: Sequence[Model],
    search: Callable[[int, Problem, Options, Model | None], Model],
) -> list[Model]:
    """Searches for each target in turn, from its model in `previous` if it has one.

    Time that one search leaves over goes to the rest. Each has the whole count of evaluations.
    """
    variables, targets = problems[0].variables, [problem.target for problem in problems]
    if len(targets) > MAX_OUTPUTS:
        raise InputError(f"that takes {len(targets):,} formulas, and the limit is {MAX_OUTPUTS:,}")
    limits = constraints_for_each(options.constraints or (), variables, targets)
    models, left = [], options.time_limit
    for k, (problem, start) in enumerate(zip_longest(problems, previous)):
        units = units_of_target(k, options.units, variables, targets)
        # `left` is None without a time limit, and then stays so.
        seconds = left and max(left / (len(targets) - k), MOMENT)
        share = replace(options, time_limit=seconds, constraints=limits[k], units=units)
        models.append(model := search(k, problem, share, start))
        spent = model.run.seconds - (start.run.seconds if start else 0.0)
        left = MOMENT if model.run.stop == "interrupt" else left and max(left - spent, MOMENT)
    return models


def units_of_target(k: int, units: Any, variables: Sequence[str], targets: Sequence[str]) -> Any:
    """Returns the units of the variables and the kth target, without those of the other targets."""
    count = len(variables)
    if isinstance(units, Mapping):
        others = set(range(count, count + len(targets))) - {count + k}
        columns = [*variables, *targets]
        return {n: unit for n, unit in units.items() if find_column(n, columns) not in others}
    if not isinstance(units, Sequence):
        return units
    if len(units) != count + len(targets):
        raise InputError(
            f"units must be a list of {count + len(targets)}: one for each variable and then one "
            "for each target"
        )
    return [*units[:count], units[count + k]]


def compared(texts: Sequence[str], options: Options, fit: Callable[[Options], Model]) -> Model:
    """Fits each template, and returns the most probable one's model with all as its rivals.

    Beforehand all templates are equally likely.
    """
    models, rivals, seconds = list[Model](), [], 0.0
    # The templates share the budget. Where there is none, `and` passes the None on.
    evaluations = options.max_evaluations and options.max_evaluations // len(texts)
    for k, text in enumerate(texts):
        limit = options.time_limit and max(options.time_limit - seconds, MOMENT) / (len(texts) - k)
        share = replace(options, template=text, time_limit=limit, max_evaluations=evaluations)
        with about(f"with the template {text!r:.80}"):
            last = fit(share)
        models.append(last)
        rivals += [replace(r, template=text) for r in last.rivals[: MAX_RIVALS // len(texts)]]
        seconds += last.run.seconds
        if last.run.stop == "interrupt":
            break

    best = min(models, key=lambda model: model.rivals[0].description_length)
    # The best model's own choice comes first, and the others follow by their length.
    rivals.sort(key=lambda r: (r.formula is not best.rivals[0].formula, r.description_length))
    lengths = np.array([rival.description_length for rival in rivals])
    # The odds are exp(-length) relative to that choice, and at most 1. The forms that were not met
    # keep their share.
    odds = np.exp(np.fmin(lengths[0] - lengths, 0))
    shares = (odds / odds.sum() * (1 - best.unmet)).tolist()
    ranked = tuple(replace(r, probability=p) for r, p in zip(rivals, shares, strict=True))
    tried = sum(model.run.evaluations for model in models)
    stop = "interrupt" if last.run.stop == "interrupt" else best.run.stop
    run = replace(best.run, evaluations=tried, seconds=seconds, stop=stop)
    return replace(best, rivals=ranked, options=options.to_json(), run=run, state=None)
