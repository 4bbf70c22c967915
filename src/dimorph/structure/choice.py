"""Which structure a problem has. Nothing else asks."""

from collections.abc import Callable, Sequence
from functools import partial

from dimorph.errors import InputError
from dimorph.options import Options
from dimorph.structure.basis import BasisSum
from dimorph.structure.dimensionless import Dimensionless
from dimorph.structure.guesses import read_template
from dimorph.structure.problem import Problem
from dimorph.structure.scalar import Structure
from dimorph.structure.templated import Templated
from dimorph.units.reading import read_units


def structure_for(
    problem: Problem, options: Options, operators: Sequence[str]
) -> Callable[..., Structure]:
    """Returns what builds the structure, once it is given the constraints and the threads."""
    units = None
    if options.units is not None:
        if problem.basis:
            raise InputError(
                "a basis fit takes no units: its elements come with none, so those of their "
                "coefficients are unknown. Make the columns dimensionless first"
            )
        units = read_units(options.units, problem.variables, problem.target)
    if isinstance(options.template, str):
        template = read_template(problem, options.template, operators)
        return partial(Templated, template, units, problem, options, operators)
    if units:
        return partial(Dimensionless, units, problem, options, operators)
    return partial(BasisSum if problem.basis else Structure, problem, options, operators)
