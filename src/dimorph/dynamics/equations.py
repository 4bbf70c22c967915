"""From the user's template to the system: an equation for the rate of every state."""

from __future__ import annotations

import re
from collections.abc import Sequence

from dimorph.constraints.parse import short_names, without_unit
from dimorph.errors import InputError
from dimorph.formula.system import System, sides_of
from dimorph.formula.template import Template, Unknown
from dimorph.formula.text import quoted
from dimorph.formula.tree import call, variable
from dimorph.model.system import SystemNames


def read_system(text: str, names: SystemNames, operators: Sequence[str]) -> System:
    """A rate that has no equation is an unknown function of all variables, named as the rate is."""
    texts, templates = _by_rate(text, names), {}
    for rate in names.rates:
        if rate in texts:
            aliases = short_names(names.variables)
            templates[rate] = Template.parse(texts[rate], names.variables, operators, aliases)
        else:
            unknown = Unknown(rate)
            unknown.name = rate
            whole = call(unknown, *map(variable, range(len(names.variables))))
            templates[rate] = Template(whole, names.variables, ())
    system = System.of(templates).with_numbers_held()
    if {"t", without_unit(names.time)} & {*system.constants}:
        raise InputError("the template uses the time: to do that, give the time as an input too")
    return system


def _by_rate(text: str, names: SystemNames) -> dict[str, str]:
    """From equations such as "dA/dt = -r(A); B = 2*r(A)". A lone state's needs no left side."""
    rates = {"": names.rates[0]} if len(names.states) == 1 else {}
    for state, rate in zip(names.states, names.rates, strict=True):
        for name in (state, without_unit(state)):
            rates |= dict.fromkeys((name, f"{name}'", f"d{name}/dt"), rate)
    texts = {}
    for left, right in sides_of(text, map(re.escape, filter(None, rates))):
        if left not in rates or re.search(r"(?:^|[;\n])[^;()=<>]*=", right):
            raise InputError(
                f"each equation of a template starts with one of {', '.join(names.rates)}, as in "
                f"'{names.rates[0]} = -k*f({quoted(names.states[0])})'"
            )
        if rates[left] in texts:
            raise InputError("the template has two equations for one state")
        texts[rates[left]] = right
    return texts
