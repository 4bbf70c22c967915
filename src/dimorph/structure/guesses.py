"""Reads the user's guesses and template, and explains a mistake in one before a search starts."""

import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from dimorph.constraints.parse import find_column, short_names, without_unit
from dimorph.errors import InputError, in_quotes
from dimorph.formula.algebra.simplify import usable
from dimorph.formula.evaluate import evaluate
from dimorph.formula.laws import Law, law_named, laws
from dimorph.formula.linear import split
from dimorph.formula.operator_sets import resolve_operators
from dimorph.formula.operators import name_of
from dimorph.formula.parser import parse
from dimorph.formula.template import Template
from dimorph.formula.text import unquoted
from dimorph.formula.tree import (
    Node,
    columns_in,
    constant,
    definitions,
    operators_in,
    rewritten,
    substituted,
    variable,
)
from dimorph.options import Options
from dimorph.settings import resolve_settings
from dimorph.structure.problem import Problem


def read_guesses(problem: Problem, options: Options) -> tuple[list[Node], tuple[str, ...]]:
    """Returns the guesses and the search's operators.

    A guess brings the operators that it defines and, unless a set is given, all that it uses.
    """
    default = resolve_settings(options.settings).default_operators
    given = resolve_operators(options.operators, default)
    texts = enumerate(options.guesses or (), 1)
    trees = [_read_guess(str(text), number, problem, given) for number, text in texts]
    brought: list[str] = [op for tree in trees for op in definitions(tree)]
    if options.operators is None:
        brought += [op for tree in trees for op in operators_in(tree) - {"neg"}]
    operators = resolve_operators([*given, *brought])
    allowed = usable([*operators, "square", "cube"] if "*" in operators else operators)
    for number, tree in enumerate(trees, 1):
        for op in sorted(operators_in(tree) - allowed):
            raise InputError(f"guess {number} uses {name_of(op)}, which is not among the operators")
    return trees, operators


def read_template(problem: Problem, text: str, operators: Sequence[str]) -> Template:
    """Parses a template or the name of a law, and checks it against the table's columns."""
    if law := _law(problem, text):
        return replace(read_template(problem, law.formula, operators), law=law)
    text = _without_target(text, problem)
    aliases = short_names(problem.variables)
    if not problem.named and len(problem.variables) == 1:
        aliases["x"] = 0
    template = Template.parse(text, problem.columns, operators, aliases)
    for name in template.constants:
        if find_column(name, [problem.target, *problem.labels]) is not None:
            role = "names groups" if name in problem.labels else "is the target"
            raise InputError(f"the template: {name!r} {role}, so it cannot stand in a formula")
        if name in problem.source.get("columns", ()):
            raise InputError(
                f"the template: the column {name!r} is not among the inputs; make it one, or give "
                "the constant another name"
            )
    is_one_word = template.constants == (text.strip(),)
    if is_one_word and (near := get_close_matches(text, laws(), n=1, cutoff=0.75)):
        raise InputError(f"there is no law {text!r}: did you mean {near[0]}?")
    # A template's constants are the columns after the table's.
    if len(template.constants) > 1 and min(columns_in(template.tree)) >= len(problem.columns):
        known = in_quotes(problem.variables)
        raise InputError(f"the template uses no variable; the variables are {known}")
    elements = range(len(problem.variables), len(problem.columns))
    if problem.basis and not split(template.tree, elements):
        names = ", ".join(problem.basis.names)
        raise InputError(f"the template must be a sum of formulas times {names}")
    return template


def _law(problem: Problem, text: str) -> Law | None:
    """Reads "gompertz", or "gompertz in age" if there are several inputs. Else returns None."""
    name, _, variable = text.partition(" in ")
    if find_column(text, problem.variables) is not None or not (law := law_named(name)):
        return None
    column = find_column(unquoted(variable.strip()), problem.variables) if variable else 0
    if column is None or (not variable and len(problem.variables) != 1):
        known = in_quotes(problem.variables)
        raise InputError(f"write the law as '{name} in VARIABLE'; the variables are {known}")
    taken = *problem.variables, problem.target, *problem.labels, *problem.source.get("columns", ())
    return law.written(problem.variables[column], [*taken, *map(without_unit, taken)])


def _without_target(text: str, problem: Problem) -> str:
    """Blanks out the target at the start of a text, as in "y = "."""
    # This matches a name, perhaps in backticks, and then an equals sign.
    head = re.match(r"\s*`?([^=(`]*?)`?\s*=", text)
    if head and (head[1] == "y" or find_column(head[1], [problem.target]) is not None):
        return text[head.end() :].rjust(len(text))  # so that a message counts places as typed
    return text


def _read_guess(text: str, number: int, problem: Problem, operators: Sequence[str]) -> Node:
    """Parses one guess into a tree in the table's columns."""
    columns, short = problem.columns, short_names(problem.columns)
    try:
        tree, _ = parse(_without_target(text, problem), [*columns, *short], operators)
    except InputError as error:
        hint = f"; the variables are {in_quotes(columns)}" if "no variable" in str(error) else ""
        raise InputError(f"guess {number}: {error}{hint}") from None
    # The short names were parsed as further columns, and now become the ones they stand for.
    tree = substituted(tree, list(map(variable, [*range(len(columns)), *short.values()])))
    return rewritten(tree, _as_one_number)


def _as_one_number(node: Node) -> Node:
    """Evaluates a branch without variables, such as 1/1.3, which is one constant to fit."""
    return constant(evaluate(node, ()).item()) if node.args and not columns_in(node) else node
