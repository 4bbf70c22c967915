"""The systems that may be chosen: the user's template and limits, and the prior."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dimorph.constraints.parse import (
    constraints_for_each,
    find_column,
    read_constraints,
    without_unit,
)
from dimorph.dynamics.series import Series
from dimorph.errors import InputError
from dimorph.formula.algebra.normal_form import Algebra
from dimorph.formula.algebra.simplify import Inexpressible, Writer
from dimorph.formula.evaluate import evaluate
from dimorph.formula.operator_sets import resolve_operators
from dimorph.formula.parameter import ROUND
from dimorph.formula.template import Template, Unknown
from dimorph.formula.text import quoted
from dimorph.formula.tree import (
    CONSTANT,
    ONE,
    VARIABLE,
    ZERO,
    Node,
    call,
    chained,
    columns_in,
    constant,
    definitions,
    size,
    substituted,
    variable,
    with_leaves,
)
from dimorph.inference.prior.forms import coincidences, prior
from dimorph.inference.prior.grammar import unsigned_factors as factors
from dimorph.model.system import Names
from dimorph.options import Options
from dimorph.settings import DEFAULT_MAX_SIZE

# The prior, in nats.
ANY_CHANGE, TERM = 1.0, 0.7
DEGREES = (1.9, 0.9, 1.4, 2.3, 4.5, 4.5)  # of a term that is a product of variables
OTHER_FACTOR = -0.8  # beyond what the prior of formulas asks for it alone
POWER = 1.0  # and for a fractional power of a variable
ROUND_FACTOR = 3.0
ROUND_WITHIN = 1.0  # for each constant inside a term that is round only in these units
TIE = 1.0  # two factors are one
SHARED_TERM = 0.3  # what leaves one state often enters another
LIKE_TERM = 1.5  # that of an earlier equation, in other variables
BEYOND = (1.0, 2.5)  # once for a system that passes degree 1, and 2, where many end


class Candidate(NamedTuple):
    parts: tuple[Node, ...]  # each unknown function, in its own arguments
    named: tuple[float, ...] = ()  # the template's constants

    def with_part(self, k: int, part: Node) -> Candidate:
        return self._replace(parts=(*self.parts[:k], part, *self.parts[k + 1 :]))


class TermCost(NamedTuple):
    nats: float
    form: str  # the same for terms that differ only in their fitted constants
    degree: float  # infinite unless it is a product of variables


class Space:
    """An equation with no template is an unknown function of all variables."""

    def __init__(self, series: Series, options: Options) -> None:
        self.names = names = series.names
        self.options, self.operators = options, resolve_operators(options.operators)
        self.max_size, count = options.max_size or DEFAULT_MAX_SIZE, len(names.variables)
        self.texts = _by_state(options.template or "", names)
        trees, named = [], list[str]()
        for j, rate in enumerate(names.rates):
            whole = Unknown(rate)
            whole.name = rate
            own = Template(call(whole, *map(variable, range(count))), names.variables, ())
            if j in self.texts:
                own = _read_template(self.texts[j], names, self.operators)
            named += [name for name in own.constants if name not in named]
            places = [*range(count), *(count + named.index(name) for name in own.constants)]
            trees.append(substituted(own.tree, [*map(variable, places)]))
        self.template = Template(call("+", *trees), names.variables, (*named,))
        self.calls = {f: [*dict.fromkeys(own)] for f, own in self.template.calls.items()}
        for f, (first, *others) in self.calls.items():
            if f in named or any(len(other.args) != len(first.args) for other in others):
                raise InputError(f"the templates use {f} in different ways")
        plain = self.template.filled(dict.fromkeys(self.calls, ONE))
        self.alphabet = (*dict.fromkeys([*self.operators, *definitions(plain)]),)
        self._read_limits(series)
        self.written = lru_cache(256)(self._written)
        self.terms, self.term_cost = lru_cache(4096)(self._terms), lru_cache(16384)(self._term_cost)

    def _read_limits(self, series: Series) -> None:
        """They bind each unknown function, and an equation with a template if they name it."""
        names, functions, count = self.names, [*self.calls], len(self.names.variables)
        subjects = functions + [names.rates[j] for j in self.texts]
        texts = constraints_for_each(self.options.constraints or (), names.variables, subjects)
        self.limit_texts, self.limits, self.positive = {}, {}, []
        for subject, own in zip(subjects, texts, strict=True):
            variables, box = names.variables, series.box
            if subject in functions:
                args, variables = self.calls[subject][0].args, self.template.parameters(subject)
                values = np.array([evaluate(a, [*series.filled.T, *[1.0] * 999]) for a in args])
                box = np.c_[values.min(axis=1), values.max(axis=1)]
                fixed = [max(columns_in(arg)) < count for arg in args]
                alone = len(self.calls[subject]) == 1
                self.positive.append({*np.flatnonzero((box[:, 0] >= 0) & fixed & alone).tolist()})
            else:
                own = [text for text in own or () if subject in text]
            self.limit_texts[subject] = own or []
            limits = own or (), variables, subject, box, self.operators, self.max_size
            self.limits[subject] = read_constraints(*limits)

    def rates(self, parts: Sequence[Node], named: Sequence[Node]) -> tuple[Node, ...]:
        return self.template.filled(dict(zip(self.calls, parts, strict=True)), named).args

    def equations(self, candidate: Candidate) -> tuple[Node, ...]:
        return self.rates(candidate.parts, [*map(constant, candidate.named)])

    def opened(self, candidate: Candidate) -> tuple[tuple[Node, ...], np.ndarray]:
        """The rates with the fitted constants as further variables, and those constants.

        Round ones are held, and those of equal size are one.
        """
        first, places = len(self.names.variables) + len(candidate.named), dict[float, int]()

        def leaf(node: Node) -> Node:
            if node.op != CONSTANT or node.value in ROUND:
                return node
            own = Node("parameter", column=places.setdefault(abs(node.value), first + len(places)))
            return own if node.value > 0 else call("neg", own)

        rates = self.rates([with_leaves(part, leaf) for part in candidate.parts], ())
        rates = tuple(
            with_leaves(rate, lambda n: variable(n.column) if n.op == "parameter" else n)
            for rate in rates
        )
        return rates, np.array([*candidate.named, *places], float)

    def closed(self, candidate: Candidate, old: np.ndarray, new: np.ndarray) -> Candidate:
        """With new values for the constants that `opened` gave."""
        count = len(candidate.named)
        values = dict(zip(old[count:].tolist(), new[count:].tolist(), strict=True))
        values |= {-before: -after for before, after in values.items()}

        def leaf(node: Node) -> Node:
            return constant(values.get(node.value, node.value)) if node.op == CONSTANT else node

        parts = tuple(with_leaves(part, leaf) for part in candidate.parts)
        return Candidate(parts, tuple(new[:count].tolist()))

    def _terms(self, part: Node, k: int, expand: bool = False) -> dict[Node, float]:
        """Of the kth function, each with its factor."""
        writer, total = Writer(self.operators), Algebra(self.positive[k], expand).normal(part)
        return {writer.tree(((own, 1.0),)): factor for own, factor in total}

    def loosened(self, part: Node, k: int, rng: np.random.Generator, expand: bool = False) -> Node:
        """As a sum of terms that all have a factor to fit."""
        terms = self.terms(part, k, expand).items()
        return loosened(sum_of({term: factor * (1 + 1e-9) for term, factor in terms}), rng.random)

    def simplified(
        self, candidate: Candidate, factor: bool = False, only: int | None = None
    ) -> Candidate | None:
        """None if it needs another operator, or breaks a limit (of `only` that function)."""
        parts = (self.written(part, k, factor) for k, part in enumerate(candidate.parts))
        try:
            simple = candidate._replace(parts=(*parts,))
        except Inexpressible:
            return None
        obeys = not self.breach(simple, only) or (
            not factor and self.simplified(simple, True, only)
        )
        return simple if obeys else None

    def _written(self, part: Node, k: int, factor: bool) -> Node:
        return Writer(self.operators, factor).tree(Algebra(self.positive[k]).normal(part))

    def breach(self, candidate: Candidate, only: int | None = None) -> bool:
        pairs = [*zip(self.calls, candidate.parts, strict=True)]
        pairs = pairs if only is None else [pairs[only]]
        if any(size(part) > self.max_size for _, part in pairs):
            return True
        if only is None and self.texts and self.options.constraints:
            equations = self.equations(candidate)
            pairs += [(self.names.rates[j], equations[j]) for j in self.texts]
        return any(self.limits[name].breach(tree) for name, tree in pairs)

    def _term_cost(self, term: Node, arguments: int) -> TermCost:
        """That of its product of variables, and what the prior of formulas asks for the rest."""
        degree, nats = 0, 0.0
        for base, e in factors(term):
            if base.op == VARIABLE and e % 1 == 0 and 0 < e < len(DEGREES) - degree:
                degree += int(e)
            elif base.op != CONSTANT:
                own, count = (
                    call("*", constant(1.0123), call("pow", base, constant(e))),
                    len(columns_in(base)),
                )
                nats += prior(own, count, True)[0] + ROUND_WITHIN * coincidences(own) + OTHER_FACTOR
                nats += count * math.log(arguments) + POWER * (base.op == VARIABLE and e % 1 != 0)
        product = DEGREES[degree or bool(nats)] + math.log(
            math.comb(arguments + degree - 1, degree)
        )
        return TermCost(nats + product, form_of(term), math.inf if nats else degree)

    def prior(self, candidate: Candidate) -> tuple[float, tuple]:
        """The cost of its form, and a key for that."""
        cost, key, met, earlier = 0.0, [], set[float](), list[TermCost]()
        for k, (part, calls) in enumerate(zip(candidate.parts, self.calls.values(), strict=True)):
            terms, forms, count = self.terms(part, k), [], len(calls[0].args)
            fluxes = {own.form for own in earlier if own.degree > 1}
            shapes = {_shape(own.form) for own in earlier if own.degree > 3}
            cost += ANY_CHANGE * bool(terms) + TERM * len(terms) - math.lgamma(len(terms) + 1)
            for term, factor in terms.items():
                earlier.append(own := self.term_cost(term, count))
                ways = [own.nats]
                ways += [SHARED_TERM + math.log(len(fluxes))] if own.form in fluxes else []
                if shapes and _shape(own.form) in shapes:
                    ways.append(LIKE_TERM + len(columns_in(term)) * math.log(count))
                price = ROUND_FACTOR + ROUND[factor] if factor in ROUND else 0.0
                is_tied = abs(factor) in met and abs(factor) != 1
                cost += min(ways) + (TIE + math.log(len(met)) if is_tied else price)
                forms.append((own.form, factor if factor in ROUND else math.inf, is_tied))
                met.add(abs(factor))
            key.append(tuple(sorted(forms)))
        degree = max((own.degree for own in earlier), default=0)
        return cost + BEYOND[0] * (degree > 1) + BEYOND[1] * (degree > 2), (*key,)


def sum_of(terms: dict[Node, float]) -> Node:
    return chained("+", [ZERO, *(call("*", constant(c), term) for term, c in terms.items())])


def form_of(term: Node) -> str:
    return repr(with_leaves(term, _blank))


def _shape(form: str) -> str:
    return re.sub(r"column=\d+", "", form)


def loosened(tree: Node, jitter: Callable[[], float]) -> Node:
    """With its round constants to be fitted again, but for whole exponents and ones.

    Equal ones part, unless the `jitter`, from 0 to 1, is the same each time.
    """
    if tree.op == "pow" and tree.args[1].op == CONSTANT and tree.args[1].value % 1 == 0:
        return call("pow", loosened(tree.args[0], jitter), tree.args[1])
    if tree.op == CONSTANT and abs(tree.value) != 1:
        return constant(tree.value * (1 + 1e-9 * jitter()))
    return tree._replace(args=tuple(loosened(arg, jitter) for arg in tree.args))


def _blank(node: Node) -> Node:
    return constant(math.inf) if node.op == CONSTANT and node.value not in ROUND else node


def _read_template(text: str, names: Names, operators: Sequence[str]) -> Template:
    stems = {without_unit(name) for name in names.variables}
    aliases = {s: j for s in stems if (j := find_column(s, names.variables)) is not None}
    template = Template.parse(text, names.variables, operators, aliases)
    if {"t", without_unit(names.time)} & {*template.constants}:
        raise InputError("the template uses the time: to do that, give the time as an input too")
    return template


def _by_state(text: str, names: Names) -> dict[int, str]:
    """From equations such as "dA/dt = -r(A); B = 2*r(A)". A lone state's needs no left side."""
    sides = {
        side: j
        for j, (state, rate) in enumerate(zip(names.states, names.rates, strict=True))
        for name in (rate[1:-3], state)
        for side in (name, f"{name}'", f"d{name}/dt")
    }
    head = rf"(?:^|[;\n])\s*`?({'|'.join(map(re.escape, sides))})`?\s*=(?!=)"
    bare, *rest = (piece.strip("; \n") for piece in re.split(head, text))
    texts = {sides[side]: own for side, own in zip(rest[::2], rest[1::2], strict=True)}
    stray = re.compile(r"(?:^|[;\n])[^;()=<>]*=")
    if (bare and names.states[1:]) or any(map(stray.search, [bare, *texts.values()])):
        raise InputError(
            f"each equation of a template starts with one of {', '.join(names.rates)}, as in "
            f"'{names.rates[0]} = -k*f({quoted(names.states[0])})'"
        )
    if 2 * len(texts) < len(rest) or (bare and rest):
        raise InputError("the template has two equations for one state")
    return {0: bare} if bare else dict(sorted(texts.items()))
