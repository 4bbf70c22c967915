"""An island's settings as the kernels read them: one record. See `Settings` and `TUNED`."""

import numpy as np

from dimorph.kernels.constraints import LIMITS
from dimorph.kernels.symbols import CONSTANT
from dimorph.kernels.workspace import DEFINITIONS

NO_GENDER, BY_SIGN, BY_CHANCE = range(3)
PLAIN, SUM, PRODUCT = range(3)  # genes added as they are, weighted, or raised to powers

MAX_CHOICES = 128
MAX_CONSTANTS = 16
_TUNED = """new_gene edit_copy edit_again new_constant centred_constant change_symbol wrap_subtree
join_subtree hoist_subtree copied_subtree renamed_subtree elite_parent near_miss"""

RULES = np.dtype(
    [
        # The genome.
        ("genes", "i8"),
        ("head", "i8"),
        ("length", "i8"),
        ("outputs", "i8"),  # gene j belongs to output j % outputs
        ("variables", "i8"),
        ("operators", "i8", MAX_CHOICES),  # a likelier operator is listed more often
        ("operator_count", "i8"),
        ("allowed", "i8"),  # a bit for each operator
        ("definitions", "f8", DEFINITIONS),
        ("constants", "f8", MAX_CONSTANTS),
        ("constant_count", "i8"),  # or -1 for any real number
        # Variation.
        ("mutation", "f8"),
        ("inversion", "f8"),
        ("is_transposition", "f8"),
        ("ris_transposition", "f8"),
        ("gene_transposition", "f8"),
        ("one_point", "f8"),
        ("two_point", "f8"),
        ("gene_recombination", "f8"),
        ("edit", "f8"),
        ("graft", "f8"),
        ("gene_sharing", "f8"),
        *((name, "f8") for name in _TUNED.split()),
        # Mating.
        ("population", "i8"),
        ("children", "i8"),
        ("tournament", "i8"),
        ("female_tournament", "i8"),
        ("gender", "i8"),
        ("sign_threshold", "f8"),
        ("sections", "i8"),
        ("genders", "i8"),
        ("separate_tournaments", "?"),
        ("cross_mating", "?"),
        ("mate_choice", "i8"),
        # Survival.
        ("balance_first", "?"),
        ("balance_replacement", "?"),
        ("contest", "?"),
        ("flood_threshold", "f8"),
        ("flood_share", "f8"),
        ("tolerance", "f8"),
        # Scoring.
        ("link", "i8"),
        ("parsimony", "f8"),
        ("surcharges", "i8", CONSTANT),  # for each operator, in nodes
        ("max_size", "i8"),
        ("tuning", "f8"),
        ("bounded", "?"),
        ("limits", LIMITS),
    ],
    align=True,
)
