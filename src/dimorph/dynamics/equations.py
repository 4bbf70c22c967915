"""From the user's template to the system: each state's equation, its start and its doses."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dimorph.constraints.parse import find_column, short_names, without_unit
from dimorph.dynamics.series import Series
from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.system import System, sides_of
from dimorph.formula.template import Template, Unknown
from dimorph.formula.text import BARE_NAME, quoted
from dimorph.formula.tree import ZERO, call, columns_in, variable
from dimorph.model.regimen import Regimen
from dimorph.model.system import MAX_COLUMNS, SystemNames

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SQUARED = r"(?:\^?2|²)"
# A left side that was not understood.
_STRAY = re.compile(r"(?:^|[;\n])[^;()=<>]*(?:\([^A-Za-z;()]*\)[\s+]*)?=")


class Side(NamedTuple):
    """One equation, with what its left side says."""

    kind: str  # rate, start or dose
    state: str
    order: int  # of the derivative
    text: str
    time: float | None = None  # of a start or a dose


def read_system(text: str, series: Series, operators: Sequence[str]) -> tuple[System, Series]:
    """With the series arranged for it.

    A rate that has no equation is an unknown function of all variables, named as the rate is.
    """
    sides = _sides(text, series.names)
    rates, starts, doses = ([s for s in sides if s.kind == k] for k in ("rate", "start", "dose"))
    if len({side[:2] for side in rates + starts}) < len(rates + starts):
        raise InputError("the template has two equations for one state")
    names, readings = _with_hidden(series.names, rates)
    variables, d = names.variables, len(names.states)

    def parsed(side: Side) -> tuple[int, Template]:
        if side.state not in names.states:
            raise InputError(f"the template has no equation for the rate of {side.state}")
        j = names.states.index(side.state)
        template = Template.parse(side.text, variables, operators, short_names(variables))
        if template.calls and (side.kind != "rate" or j in readings):
            raise InputError("the template: only a rate may hold an unknown function")
        if side.kind != "rate" and j in readings:
            raise InputError("the template: a reading that is a formula takes no start and no dose")
        if side.kind == "start" and min(columns_in(template.tree), default=d) < d:
            raise InputError("the template: a start is made of numbers, constants and inputs")
        return j, template

    written, first, amounts = dict(map(parsed, rates)), dict(map(parsed, starts)), []
    dosed, events = set[int](), []  # the inputs that give doses; and each dose's state and time
    for side in doses:
        j, amount = parsed(side)
        amounts.append(amount)
        events.append((j, side.time))
        if side.time is None:
            if not (used := columns_in(amount.tree) & {*range(d, len(variables))}):
                raise InputError(
                    f"a dose needs a time or an input: {side.state}(12) += 5, or += dose"
                )
            dosed |= used

    arguments = [variable(j) for j in range(len(variables)) if j not in {*dosed, *readings}]
    for j in {*range(d)} - {*written}:
        series.require_readings(j)
        unknown = Unknown(names.rates[j])
        unknown.name = names.rates[j]
        written[j] = Template(call(unknown, *arguments), variables, ())
    # A state needs a start unless it is read, or is the velocity of one that is.
    known = {n for j in np.flatnonzero(series.is_read) for n in (names.states[j], names.rates[j])}
    for j, state in enumerate(names.states):
        if state not in known and j not in first:  # it is fitted, unless nothing depends on it
            first[j] = Template(ZERO, variables, ())
            if any(j in columns_in(one.tree) for i, one in written.items() if i != j):
                first[j] = Template(variable(len(variables)), variables, (f"{state}(0)",))

    templates = {rate: written[j] for j, rate in enumerate(names.rates)}
    templates |= {f"{names.states[j]}(0)": start for j, start in first.items()}
    templates |= {f"dose {k}": amount for k, amount in enumerate(amounts, 1)}
    system = System.of(templates).with_numbers_held()
    if {"t", without_unit(names.time)} & {*system.constants}:
        raise InputError("the template uses the time: to do that, give the time as an input too")
    origin, inputs = _origin({side.time for side in starts}, series), sorted(j - d for j in dosed)
    regimen = Regimen((*readings,), (*first,), origin, (*events,), (*inputs,))
    fixed = {
        j: evaluate(one.tree, ()).item() for j, one in first.items() if not columns_in(one.tree)
    }
    return system, series.arranged(names, regimen, fixed)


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
        kind = "dose" if match["dose"] else "start" if match["time"] else "rate"
        if order == 2:
            sides.append(Side("rate", state, 1, quoted(velocity_of(state))))
        if order == 2 or (order and kind != "rate"):
            state = velocity_of(state)
        sides.append(
            Side(kind, state, order, right, float(match["time"]) if match["time"] else None)
        )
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
    written = [side.state for side in rates]
    lacking = {state.casefold(): state for state in given.states if state not in written}
    for side in hidden:
        if side.state in given.inputs:
            raise InputError(f"{side.state!r} is an input, so it has no equation")
        if alike := lacking.get(side.state.casefold()):
            raise InputError(f"the template: {side.state!r} is no column: did you mean {alike!r}?")
        if not (side.order or any(uses(other, side.state) for other in rates)):
            raise InputError(_how_to_start(given))
    if len(given.variables) + len(hidden) > MAX_COLUMNS:
        raise InputError(f"a system has 1 to {MAX_COLUMNS} states and inputs")

    # Beside hidden states, `c = ...` gives a column as a formula of those, and not its rate.
    lefts, readings = [*given.rates], []
    for side in rates if any(side.order == 1 for side in hidden) else ():
        if side.state in given.states and not (side.order or uses(side, side.state)):
            readings.append(given.states.index(side.state))
            lefts[readings[-1]] = side.state
    lefts += [f"d2{s.state[1:]}2" if s.order == 2 else velocity_of(s.state) for s in hidden]
    states = given.states + tuple(side.state for side in hidden)
    return replace(given, states=states, rates=(*lefts,)), readings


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
