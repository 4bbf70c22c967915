"""Several targets, searched one after the other within one time limit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dimorph.constraints.parse import constraints_for_each, find_column
from dimorph.errors import InputError
from dimorph.model.model import Model
from dimorph.model.result import MAX_OUTPUTS
from dimorph.options import Options

MOMENT = 0.02  # seconds, for a target that comes after the time limit or after Ctrl-C


def search_each(
    options: Options,
    variables: Sequence[str],
    targets: Sequence[str],
    previous: Sequence[Model],
    search: Callable[[int, Options], Model],
) -> tuple[Model, ...]:
    """`search` gives the kth target's model, going on from the kth of `previous` if there is one.

    Time that one search leaves over goes to the rest. Each has the whole count of evaluations.
    """
    if len(targets) > MAX_OUTPUTS:
        raise InputError(f"that takes {len(targets):,} formulas, and the limit is {MAX_OUTPUTS:,}")
    constraints = constraints_for_each(options.constraints or (), variables, targets)
    models, left, interrupted = [], options.time_limit, False
    for k in range(len(targets)):
        share = MOMENT if interrupted else left and max(left / (len(targets) - k), MOMENT)
        units = units_of_target(k, options.units, variables, targets)
        model = search(
            k, replace(options, time_limit=share, constraints=constraints[k], units=units)
        )
        models.append(model)
        interrupted |= model.run.stop == "interrupt"
        if left:
            before = previous[k].run.seconds if k < len(previous) else 0.0
            left = max(left - (model.run.seconds - before), MOMENT)
    return tuple(models)


def units_of_target(k: int, units: Any, variables: Sequence[str], targets: Sequence[str]) -> Any:
    """Without those of the other targets."""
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
