"""The settings as the record that the kernels read."""

import math
from collections.abc import Sequence

import numpy as np

from dimorph.formula.tree import Defined
from dimorph.hyperparameters import TUNED
from dimorph.inference.prior.forms import surcharge
from dimorph.kernels import rules as r
from dimorph.kernels import symbols as s
from dimorph.kernels.expr.alphabet import alphabet
from dimorph.settings import Settings

# How much likelier than the others an operator is drawn, where genes are edited.
_LIKELIHOOD = {
    "*": 12,
    "/": 9,
    "+": 7,
    "-": 7,
    "square": 4,
    "sqrt": 2,
    "sin": 2,
    "cos": 2,
    "exp": 2,
    "pow": 2,
}
_OWN = 3  # an operator of the user's
_GENDERS = {"none": r.NO_GENDER, "sign": r.BY_SIGN, "random": r.BY_CHANCE}


def make_rules(
    settings: Settings,
    operators: Sequence[str],
    variables: int,
    max_size: int,
) -> np.ndarray:
    """The kernels' record of the settings, with the plain link."""
    rules = np.zeros(1, r.RULES)
    for name in r.RULES.names or ():
        if isinstance(value := getattr(settings, name, getattr(TUNED, name, None)), int | float):
            rules[name] = value
    female = settings.female_tournament_share
    for name, share in [
        ("tournament", settings.tournament_share),
        ("female_tournament", settings.tournament_share if female is None else female),
    ]:
        rules[name] = max(1, round(share * settings.population))
    likelihood = _LIKELIHOOD if settings.edit else {}
    letters = alphabet(operators)
    repeats = {op: _OWN if isinstance(op, Defined) and settings.edit else 1 for op in operators}
    codes = [letters.codes[op] for op in operators for _ in range(likelihood.get(op, repeats[op]))]
    rules["operators"][0, : len(codes)], rules["operator_count"] = codes, len(codes)
    rules["allowed"] = sum(1 << code for code in set(codes))
    rules["constant_count"] = -1 if settings.constants is None else len(settings.constants)
    rules["constants"][0, : len(settings.constants or ())] = settings.constants or ()
    rules["length"], rules["outputs"] = 2 * settings.head + 1, 1
    rules["variables"], rules["max_size"] = variables, max_size
    rules["gender"], rules["tolerance"] = _GENDERS[settings.gender], -math.inf
    if letters.definitions is not None:
        rules["definitions"] = letters.definitions
    return rules


def add_operators(rules: np.ndarray, operators: Sequence[str]) -> None:
    """Built-in ones, for one island."""
    for op in operators:
        code = s.CODES[op]
        rules["operators"][0, rules["operator_count"]] = code
        rules["operator_count"] += 1
        rules["allowed"] |= 1 << code
        rules["surcharges"][0, code] = round(TUNED.function_price * surcharge(op))
