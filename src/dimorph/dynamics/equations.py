"""From the user's template to the system: each state's equation, its start and its doses."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dimorph.constraints.parse import find_column, short_names, without_unit
from dimorph.dynamics.series import Series, rate_name
from dimorph.errors import InputError
from dimorph.formula.evaluate import evaluate
from dimorph.formula.system import System, sides_of
from dimorph.formula.template import Template, Unknown
from dimorph.formula.text import BARE_NAME, quoted
from dimorph.formula.tree import ZERO, call, columns_in, variable
from dimorph.model.regimen import Regimen
from dimorph.model.system import MAX_COLUMNS, SystemNames

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SQUARED = r"(?:\^?2|²)"  # as in d2x, d^2x or d²x
# A left side that was not understood: an = near a line's start, after at most a number in brackets.
_STRAY = re.compile(r"(?:^|[;\n])[^;()=<>]*(?:\([^A-Za-z;()]*\)[\s+]*)?=")


class Statement(NamedTuple):
    """One equation of a template, with what its left side says."""

    kind: str  # rate, start or dose
    state: str
    order: int  # of the derivative
    text: str  # of the right side
    time: float | None = None  # of a start or a dose

    def uses(self, state: str) -> bool:
        """Returns whether the right side holds this state's name as a whole word."""
        return bool(re.search(rf"(?<!\w){re.escape(without_unit(state))}(?!\w)", self.text))

    def parsed(
        self, names: SystemNames, readings: list[int], operators: Sequence[str]
    ) -> tuple[int, Template]:
        """Returns the state's column and the right side, or refuses one that does not suit it."""
        kind, state, _, right, time = self
        if state not in names.states:
            raise InputError(f"the template has no equation for the rate of {state}")
        j = names.states.index(state)
        variables = names.variables
        template = Template.parse(right, variables, operators, short_names(variables))
        used = {name for k, name in enumerate(variables) if k in columns_in(template.tree)}
        if template.calls and (kind != "rate" or j in readings):
            raise InputError("the template: only a rate may hold an unknown function")
        if kind != "rate" and j in readings:
            raise InputError("the template: a reading that is a formula takes no start and no dose")
        if kind == "start" and used.intersection(names.states):
            raise InputError("the template: a start is made of numbers, constants and inputs")
        if kind == "dose" and time is None and used.isdisjoint(names.inputs):
            raise InputError(f"a dose needs a time or an input: {state}(12) += 5, or += dose")
        return j, template


def read_system(text: str, series: Series, operators: Sequence[str]) -> tuple[System, Series]:
    """Returns the template as a system, and the series with the columns and rows that it needs.

    A rate that has no equation is an unknown function of all variables, named as the rate is.
    """
    statements = _statements(text, series.names)
    names, readings = _with_hidden(series.names, [s for s in statements if s.kind == "rate"])
    d = len(names.states)
    rates: dict[int, Template] = {}  # by the state
    starts: dict[int, Template] = {}
    amounts: list[Template] = []  # of the doses
    doses = []  # the state and the time of each
    dosing: set[int] = set()  # the inputs that give doses
    for statement in statements:
        j, template = statement.parsed(names, readings, operators)
        if statement.kind == "dose":
            amounts.append(template)
            doses.append((j, statement.time))
            if statement.time is None:
                # The columns after the d states are the inputs.
                dosing |= columns_in(template.tree) & {*range(d, len(names.variables))}
        else:
            given = rates if statement.kind == "rate" else starts
            if j in given:
                raise InputError("the template has two equations for one state")
            given[j] = template
    _complete(rates, starts, names, series, {*dosing, *readings})

    templates = {rate: rates[j] for j, rate in enumerate(names.rates)}
    templates |= {f"{names.states[j]}(0)": start for j, start in starts.items()}
    templates |= {f"dose {k}": amount for k, amount in enumerate(amounts, 1)}
    system = System.of(templates).with_numbers_held()
    if {"t", without_unit(names.time)} & {*system.constants}:
        raise InputError("the template uses the time: to do that, give the time as an input too")
    # The regimen numbers the inputs from 0, and not after the d states.
    dose_inputs = tuple(j - d for j in sorted(dosing))
    origin = _origin(statements, series)
    regimen = Regimen(tuple(readings), tuple(starts), origin, tuple(doses), dose_inputs)
    fixed = {j: evaluate(s.tree, ()) for j, s in starts.items() if not columns_in(s.tree)}
    return system, series.arranged(names, regimen, fixed)


def _complete(
    rates: dict[int, Template],
    starts: dict[int, Template],
    names: SystemNames,
    series: Series,
    unused: set[int],
) -> None:
    """Adds the rates and starts that the template lacks. Those rates omit the `unused` columns."""
    variables = names.variables
    arguments = [variable(j) for j in range(len(variables)) if j not in unused]
    for j, rate in enumerate(names.rates):
        if j not in rates:
            series.require_readings(j)
            unknown = Unknown(rate)
            unknown.name = rate
            rates[j] = Template(call(unknown, *arguments), variables, ())

    # A state needs a start unless it is read, or is the velocity of one that is. That start is a
    # further constant, or 0 if no other rate depends on it.
    read = np.flatnonzero(series.is_read)
    velocities = [names.rates[j] for j in read]
    for j, state in enumerate(names.states):
        if j in starts or j in read or state in velocities:
            continue
        if any(j in columns_in(rates[other].tree) for other in rates if other != j):
            # A template's constants are the columns after its variables.
            starts[j] = Template(variable(len(variables)), variables, (f"{state}(0)",))
        else:
            starts[j] = Template(ZERO, variables, ())


def _statements(text: str, names: SystemNames) -> list[Statement]:
    """Splits a template into its equations. One of second order becomes two of the first."""
    # The longest names come first, so that none is taken for the start of another.
    name = "|".join([*map(re.escape, sorted(names.states, key=len, reverse=True)), BARE_NAME])
    time = f"(?:{re.escape(without_unit(names.time))}|t)"
    # dx/dt, d2x/dt2, x, x' or x''; then a time in brackets; then the + of +=.
    left = (
        rf"(?:d(?P<second>{_SQUARED})?(?P<over>{name})/d{time}{_SQUARED}?|(?P<bare>{name})(?P<primes>'{{0,2}}))"
        rf"(?:\(\s*(?P<time>{_NUMBER})\s*\))?\s*(?P<dose>\+)?"
    )
    statements = []
    # `sides_of` splits at a group of its own, so these groups must capture nothing there.
    for written, right in sides_of(text, [re.sub(r"\?P<\w+>", "?:", left)]):
        if not written and len(names.states) == 1:  # a lone state needs no left side
            written = names.rates[0]
        match = re.fullmatch(left, written)
        if not match or _STRAY.search(right):
            raise _wrong_left_side(names)
        state = match["over"] or match["bare"]
        if (column := find_column(state, names.variables)) is not None:
            state = names.variables[column]
        order = 2 if match["second"] else 1 if match["over"] else len(match["primes"])
        kind = "dose" if match["dose"] else "start" if match["time"] else "rate"
        if order == 2:
            statements.append(Statement("rate", state, 1, quoted(rate_name(state))))
        # Outside an equation for a rate, x' stands for the velocity, as in x'(0) = 1.
        if order == 2 or (order and kind != "rate"):  # it is about the velocity
            state = rate_name(state)
        when = float(match["time"]) if match["time"] else None
        statements.append(Statement(kind, state, order, right, when))

    # On a right side, dx/dt and x' both mean the state that is the velocity.
    for velocity in [s.state for s in statements if s.order == 2]:
        stem = re.escape(velocity[1:].removesuffix("/dt"))  # the x of dx/dt
        spelled = re.compile(rf"(?<![\w`])(?:d{stem}/d{time}\b|{stem}')")
        statements = [s._replace(text=spelled.sub(quoted(velocity), s.text)) for s in statements]
    return statements


def _wrong_left_side(names: SystemNames) -> InputError:
    """Returns the error that shows how an equation should start."""
    return InputError(
        f"each equation of a template starts with one of {', '.join(names.rates)}, or with the "
        "rate of a state that is not measured, as in "
        f"'{names.rates[0]} = -k*f({quoted(names.states[0])})'"
    )


def _with_hidden(given: SystemNames, rates: list[Statement]) -> tuple[SystemNames, list[int]]:
    """Returns the names with the hidden states added, and the states that are formulas of those.

    A hidden state has an equation, but no column in the table.
    """
    hidden = [rate for rate in rates if rate.state not in given.states]
    written = [rate.state for rate in rates]
    lacking = {state.casefold(): state for state in given.states if state not in written}
    left_sides = [*given.rates]
    for _, state, order, *_ in hidden:
        if state in given.inputs:
            raise InputError(f"{state!r} is an input, so it has no equation")
        if alike := lacking.get(state.casefold()):
            raise InputError(f"the template: {state!r} is no column: did you mean {alike!r}?")
        if not (order or any(rate.uses(state) for rate in rates)):
            raise _wrong_left_side(given)
        # The rate of the velocity dx/dt is named d2x/dt2.
        left_sides.append(f"d2{state[1:]}2" if order == 2 else rate_name(state))
    if len(given.variables) + len(hidden) > MAX_COLUMNS:
        raise InputError(f"a system has 1 to {MAX_COLUMNS} states and inputs")

    # Beside hidden states, `c = ...` gives a column as a formula of those, and not its rate.
    readings = []
    if any(rate.order == 1 for rate in hidden):
        for rate in rates:
            if rate.state in given.states and not (rate.order or rate.uses(rate.state)):
                readings.append(j := given.states.index(rate.state))
                left_sides[j] = rate.state
    states = given.states + tuple(rate.state for rate in hidden)
    return replace(given, states=states, rates=tuple(left_sides)), readings


def _origin(statements: list[Statement], series: Series) -> float | None:
    """Returns the time of the starts, or None for each run's first row.

    That is also what a 0 means if it is long before the readings, as it is for years.
    """
    times = {s.time for s in statements if s.kind == "start"}
    if len(times) > 1:
        raise InputError("the template's starts must all be at one time")
    origin = times.pop() if times else None
    firsts, lasts = np.transpose([series.times[run][[0, -1]] for run in series.runs])
    if origin is not None and min(firsts) < origin:
        raise InputError(f"the template starts at {origin:g}, but a run starts at {min(firsts):g}")
    # "Long before" is at least the run's own length: first >= last - first.
    return None if origin == 0 and any(2 * firsts >= lasts) else origin
