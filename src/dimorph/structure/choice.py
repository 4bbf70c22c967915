"""Which structure a problem has. Nothing else asks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dimorph.errors import InputError
from dimorph.options import Options
from dimorph.settings import resolve_settings
from dimorph.structure.basis import BasisSum
from dimorph.structure.dimensionless import Dimensionless
from dimorph.structure.grouped import Grouped, partitions_of
from dimorph.structure.guesses import read_template
from dimorph.structure.problem import Problem
from dimorph.structure.scalar import Structure
from dimorph.structure.templated import Templated
from dimorph.units.reading import read_units


class _GroupedDimensionless(Grouped, Dimensionless):
    pass


class _GroupedTemplate(Grouped, Templated):
    simplified, simplest = Templated.simplified, Templated.simplest


_WITH_GROUPS = {
    Structure: Grouped,
    Dimensionless: _GroupedDimensionless,
    Templated: _GroupedTemplate,
}


def structure_for(
    problem: Problem, options: Options, operators: Sequence[str]
) -> Callable[..., Structure]:
    """It still needs the constraints and the count of threads."""
    if problem.basis:
        if options.units is not None:
            raise InputError("a basis fit takes no units: make its columns dimensionless first")
        if options.template:
            raise InputError("a basis fit takes no template")
        return partial(BasisSum, problem, options, operators)
    kind: Any = Structure
    given: list[Any] = []
    units = (
        None
        if options.units is None
        else read_units(options.units, problem.variables, problem.target)
    )
    if options.template:
        kind, given = Templated, [read_template(problem, options.template, operators), units]
    elif units:
        kind, given = Dimensionless, [units]
    # The paper's search, which the presets are, fits no constants.
    if resolve_settings(options.settings).links and (partitions := partitions_of(problem)):
        kind, given = _WITH_GROUPS[kind], [partitions, *given]
    return partial(kind, *given, problem, options, operators)
