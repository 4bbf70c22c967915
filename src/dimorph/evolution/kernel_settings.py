"""The settings as the record that the kernels read."""

import math
from collections.abc import Sequence

import numpy as np

from dimorph.formula.tree import Defined
from dimorph.hyperparameters import TUNED
from dimorph.kernels import rules as r
from dimorph.kernels.expr.alphabet import alphabet
from dimorph.settings import Settings

# How much likelier than the others an operator is drawn, where genes are edited.
_ODDS = {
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
_ODDS_OF_DEFINED = 3  # an operator of the user's
_GENDERS = {"none": r.NO_GENDER, "sign": r.BY_SIGN, "random": r.BY_CHANCE}


def make_rules(
    settings: Settings,
    operators: Sequence[str],
    variables: int,
    max_size: int,
) -> np.ndarray:
    """Returns the kernels' record of the settings, with the plain link."""
    rules = np.zeros(1, r.RULES)
    # Each field takes the number of that name in the settings, or else among the tuned ones.
    for name in r.RULES.names or ():
        if isinstance(value := getattr(settings, name, getattr(TUNED, name, None)), int | float):
            rules[name] = value
    female_share = settings.female_tournament_share
    if female_share is None:
        female_share = settings.tournament_share
    rules["tournament"] = max(1, round(settings.tournament_share * settings.population))
    rules["female_tournament"] = max(1, round(female_share * settings.population))

    # An operator stands in the list as often as its odds say.
    letters, codes = alphabet(operators), []
    for op in operators:
        odds = _ODDS_OF_DEFINED if isinstance(op, Defined) else _ODDS.get(op, 1)
        codes += [letters.codes[op]] * (odds if settings.edit else 1)
    rules["operators"][0, : len(codes)], rules["operator_count"] = codes, len(codes)
    rules["allowed"] = sum(1 << code for code in set(codes))  # a bit for each operator's code
    # A count of -1 allows any real number.
    rules["constant_count"] = -1 if settings.constants is None else len(settings.constants)
    rules["constants"][0, : len(settings.constants or ())] = settings.constants or ()
    # A gene is a head, and a tail of head + 1 terminals.
    rules["length"], rules["outputs"] = 2 * settings.head + 1, 1
    rules["variables"], rules["max_size"] = variables, max_size
    rules["gender"], rules["tolerance"] = _GENDERS[settings.gender], -math.inf
    if letters.definitions is not None:
        rules["definitions"] = letters.definitions
    return rules
