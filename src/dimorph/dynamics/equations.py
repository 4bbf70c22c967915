"""From the user's template to the system: each state's equation, its start and its doses."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dimorph.constraints.parse import find_column, short_names, without_unit
from dimorph.dynamics.series import Series
from dimorph.errors import InputError
from dimorph.formula.system import System, sides_of
from dimorph.formula.template import Template, Unknown
from dimorph.formula.text import BARE_NAME, quoted
from dimorph.formula.tree import ZERO, call, columns_in, variable
from dimorph.model.regimen import Regimen
from dimorph.model.system import MAX_COLUMNS, SystemNames

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SQUARED = r"(?:\^?2|²)"
_STRAY = re.compile(
    r"(?:^|[;\n])[^;()=<>]*(?:\([^A-Za-z;()]*\)[\s+]*)?="
)  # a left side that was not understood


class Side(NamedTuple):
    """One equation, with what its left side says."""

    state: str
    order: int  # of the derivative
    time: float | None  # of a start or a dose
    is_dose: bool
    text: str


def read_system(
    text: str, series: Series, operators: Sequence[str]
) -> tuple[SystemNames, System, Regimen]:
    """A rate that has no equation is an unknown function of all variables, named as the rate is."""
    given, sides = series.names, _sides(text, series.names)
    rates = [side for side in sides if side.time is None and not side.is_dose]
    doses = [side for side in sides if side.is_dose]
    starts = [side for side in sides if side.time is not None and not side.is_dose]
    for kind in (rates, starts):
        if len({side.state for side in kind}) < len(kind):
            raise InputError("the template has two equations for one state")
    names, readings = _with_hidden(given, rates)
    for side in (side for side in doses + starts if side.state not in names.states):
        raise InputError(f"the template has no equation for the rate of {side.state}")

    def parsed(side: Side) -> Template:
        return Template.parse(side.text, names.variables, operators, short_names(names.variables))

    d, place = len(names.states), names.states.index
    written = {place(side.state): parsed(side) for side in rates}
    first = {place(side.state): parsed(side) for side in starts}
    amounts = [*map(parsed, doses)]
    if any(one.calls for one in (*first.values(), *amounts, *(written[j] for j in readings))):
        raise InputError("the template: only a rate may hold an unknown function")
    if any(min(columns_in(one.tree), default=d) < d for one in first.values()):
        raise InputError("the template: a start is made of numbers, constants and inputs")
    if {*readings} & {*first, *(place(side.state) for side in doses)}:
        raise InputError("the template: a reading that is a formula takes no start and no dose")
    dosed = set[int]()
    for side, amount in zip(doses, amounts, strict=True):
        inputs = columns_in(amount.tree) & {*range(d, len(names.variables))}
        if side.time is None and not inputs:
            raise InputError(f"a dose needs a time or an input: {side.state}(12) += 5, or += dose")
        dosed |= inputs if side.time is None else set()

    arguments = [variable(j) for j in range(len(names.variables)) if j not in {*dosed, *readings}]
    for j in range(d):
        if j not in written:
            unknown = Unknown(names.rates[j])
            unknown.name = names.rates[j]
            written[j] = Template(call(unknown, *arguments), names.variables, ())
    for j in _unread(names, series):
        if j not in first:  # it is fitted, unless nothing depends on it
            matters = any(j in columns_in(one.tree) for i, one in written.items() if i != j)
            fitted = Template(
                variable(len(names.variables)), names.variables, (f"{names.states[j]}(0)",)
            )
            first[j] = fitted if matters else Template(ZERO, names.variables, ())

    regimen = Regimen(
        readings=(*readings,),
        starts=(*first,),
        origin=_origin({side.time for side in starts}, series),
        doses=tuple((place(side.state), side.time) for side in doses),
        amounts=tuple(sorted(j - d for j in dosed)),
    )
    templates = {rate: written[j] for j, rate in enumerate(names.rates)}
    templates |= {f"{names.states[j]}(0)": start for j, start in first.items()}
    templates |= {f"dose {k}": amount for k, amount in enumerate(amounts, 1)}
    system = System.of(templates).with_numbers_held()
    if {"t", without_unit(names.time)} & {*system.constants}:
        raise InputError("the template uses the time: to do that, give the time as an input too")
    return names, system, regimen


def velocity_of(state: str) -> str:
    return f"d{without_unit(state) or state}/dt"


def _sides(text: str, names: SystemNames) -> list[Side]:
    """An equation of second order becomes two of the first. A lone state's needs no left side."""
    name = "|".join([*map(re.escape, sorted(names.states, key=len, reverse=True)), BARE_NAME])
    time = f"(?:{re.escape(without_unit(names.time))}|t)"
    left = (
        rf"(?:d(?P<second>{_SQUARED})?(?P<over>{name})/d{time}{_SQUARED}?|(?P<bare>{name})(?P<primes>'{{0,2}}))"
        rf"(?:\(\s*(?P<time>{_NUMBER})\s*\))?\s*(?P<dose>\+)?"
    )
    sides = []
    for written, right in sides_of(text, [re.sub(r"\?P<\w+>", "?:", left)]):
        if not written and len(names.states) == 1:
            written = names.rates[0]
        match = re.fullmatch(left, written)
        if not match or _STRAY.search(right):
            raise InputError(_how_to_start(names))
        state = match["over"] or match["bare"]
        column = find_column(state, names.variables)
        state = state if column is None else names.variables[column]
        order = 2 if match["second"] else 1 if match["over"] else len(match["primes"])
        side = Side(
            state,
            order,
            float(match["time"]) if match["time"] else None,
            bool(match["dose"]),
            right,
        )
        if order == 2 or (order and (match["time"] or side.is_dose)):
            side = side._replace(state=velocity_of(state))
        if order == 2:
            sides.append(Side(state, 1, None, False, quoted(side.state)))
        sides.append(side)
    for side in [side for side in sides if side.order == 2]:
        stem = re.escape(side.state[1:-3])
        spelled = re.compile(rf"(?<![\w`])(?:d{stem}/d{time}\b|{stem}')")
        sides = [one._replace(text=spelled.sub(quoted(side.state), one.text)) for one in sides]
    return sides


def _how_to_start(names: SystemNames) -> str:
    return (
        f"each equation of a template starts with one of {', '.join(names.rates)}, or with the "
        "rate of a state that is not measured, as in "
        f"'{names.rates[0]} = -k*f({quoted(names.states[0])})'"
    )


def _with_hidden(given: SystemNames, rates: list[Side]) -> tuple[SystemNames, list[int]]:
    """With the states that no column has; and the columns that are formulas of those."""

    def uses(side: Side, state: str) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(without_unit(state))}(?!\w)", side.text))

    hidden = [side for side in rates if side.state not in given.states]
    lacking = {state.casefold(): state for state in given.states}
    for side in rates:
        lacking.pop(side.state.casefold(), None) if side.state in given.states else None
    for side in hidden:
        if side.state in given.inputs:
            raise InputError(f"{side.state!r} is an input, so it has no equation")
        if alike := lacking.get(side.state.casefold()):
            raise InputError(f"the template: {side.state!r} is no column: did you mean {alike!r}?")
        if not (side.order or any(uses(other, side.state) for other in rates)):
            raise InputError(_how_to_start(given))
    if len(given.variables) + len(hidden) > MAX_COLUMNS:
        raise InputError(f"a system has 1 to {MAX_COLUMNS} states and inputs")

    lefts, readings = [*given.rates], []
    for side in rates if any(side.order == 1 for side in hidden) else ():
        if side.state in given.states and not (side.order or uses(side, side.state)):
            readings.append(given.states.index(side.state))
            lefts[readings[-1]] = side.state
    lefts += [f"d2{s.state[1:]}2" if s.order == 2 else velocity_of(s.state) for s in hidden]
    states = given.states + tuple(side.state for side in hidden)
    return replace(given, states=states, rates=(*lefts,)), readings


def _unread(names: SystemNames, series: Series) -> list[int]:
    """The states with no reading, but for the velocities of those that have some."""
    read = np.flatnonzero(np.isfinite(series.states).any(axis=0))
    known = {name for j in read for name in (names.states[j], names.rates[j])}
    return [j for j, state in enumerate(names.states) if state not in known]


def _origin(times: set[float | None], series: Series) -> float | None:
    """The time of the starts. A 0 long before the readings, as of years, means the first row."""
    if len(times) > 1:
        raise InputError("the template's starts must all be at one time")
    origin = times.pop() if times else None
    ends = np.array([series.times[run][[0, -1]] for run in series.runs]).T
    if origin is not None and ends[0].min() < origin:
        raise InputError(
            f"the template starts at {origin:g}, but a run starts at {ends[0].min():g}"
        )
    return None if origin == 0 and (2 * ends[0] >= ends[1]).any() else origin
